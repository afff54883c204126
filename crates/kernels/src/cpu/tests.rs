//! Each operation against its plain version, and against itself under other conditions.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::check::{self, Pass, Sizes, difference, evaluate};
use crate::{Held, Matrix, Parent, Plain, Precision, Span};

fn noise(seed: usize, len: usize) -> Vec<f32> {
    let hash = |at: usize| {
        ((seed * 7919 + at) as u32)
            .wrapping_mul(0x9e37_79b9)
            .rotate_left(13)
            .wrapping_mul(0x85eb_ca6b)
    };
    (0..len).map(|at| (hash(at) >> 8) as f32 / (1 << 23) as f32 - 1.0).collect()
}

fn rows<K: Kernels>(kernels: &K, seed: usize, shape: [usize; 2]) -> Rows<K> {
    kernels.upload(noise(seed, shape[0] * shape[1]), shape)
}

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

/// Spans of the given lengths. Each hangs `up` levels above the one before, or from the next root.
fn forest(shape: &[(usize, usize)], root_lens: &[usize]) -> Layout {
    let (mut spans, mut open, mut root) = (Vec::<Span>::new(), Vec::<usize>::new(), 0);
    for &(len, up) in shape {
        if up > open.len() {
            root = (root + 1).min(root_lens.len() - 1);
        }
        open.truncate(open.len().saturating_sub(up));
        let (parent, position) = match open.last() {
            Some(&above) => (Parent::Span(above), spans[above].position + spans[above].rows.len()),
            None => (Parent::Root(root), root_lens[root]),
        };
        let start = spans.last().map_or(0, |span| span.rows.end);
        open.push(spans.len());
        spans.push(Span { parent, rows: start..start + len, position, keep: spans.len() % 3 != 1 });
    }
    Layout::new(spans)
}

/// Two passes, the second from the states that the first kept.
fn passes(shape: &[(usize, usize)]) -> [Pass; 2] {
    let first = forest(shape, &[0]);
    let lens: Vec<usize> = first.kept().map(|(_, span)| span.position + span.rows.len()).collect();
    [(first, 0), (forest(shape, &lens), 300)].map(|(layout, start)| Pass {
        ids: (start..start + layout.rows()).collect(),
        roots: (0..lens.len()).collect(),
        layout,
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn every_operation_matches_plain_burn_and_has_the_same_bits_in_any_vectors(
        shape in vec((prop_oneof![1..4usize, 1..45usize], 0..3usize), 1..6),
        (inputs, outputs, head) in (1..70usize, 1..140usize, prop_oneof![Just(32usize), 3..40usize]),
    ) {
        let (sizes, passes) = (Sizes { inputs, outputs, head }, passes(&shape));
        let [widest, narrowest] = [Cpu::new(3), Cpu::at_level(1, Level::baseline())]
            .map(|cpu| evaluate(&cpu.unwrap(), sizes, &passes, |_| true));
        let plain = evaluate(&Plain::<Flex>::default(), sizes, &passes, |_| true);
        for (((name, fast), (_, portable)), (_, plain)) in widest.iter().zip(&narrowest).zip(&plain) {
            prop_assert!(bits(fast) == bits(portable), "{}", name);
            prop_assert!(difference(fast, plain) <= 2e-5, "{}: {}", name, difference(fast, plain));
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn avx2_has_the_bits_of_the_widest_vectors() {
    let levels = [Level::new().as_avx2().map_or(Level::baseline(), Level::Avx2), Level::new()];
    let (sizes, passes) =
        (Sizes { inputs: 33, outputs: 70, head: 20 }, passes(&[(40, 0), (3, 0), (2, 1)]));
    let [narrow, wide] =
        levels.map(|level| evaluate(&Cpu::at_level(2, level).unwrap(), sizes, &passes, |_| true));
    narrow
        .iter()
        .zip(wide)
        .for_each(|((name, narrow), (_, wide))| assert_eq!(bits(narrow), bits(&wide), "{name}"));
}

#[test]
fn no_arrangement_of_a_sequence_changes_a_bit() {
    for verdict in check::operations(&Cpu::new(2).unwrap()) {
        assert!(verdict.exact == [true; 3] && verdict.difference < 2e-5, "{verdict:?}");
    }
}

#[test]
fn a_row_has_the_same_bits_in_a_product_of_any_height() {
    let cpu = Cpu::new(2).unwrap();
    let weights =
        cpu.pack(&Matrix::new(&noise(1, 77 * 53), [77, 53], Precision::Bf16), None).unwrap();
    let product = |count| to_host(cpu.linear(&[(&rows(&cpu, 2, [count, 53]), &weights)]).remove(0));
    let tallest = product(200);
    for count in 1..200 {
        assert_eq!(bits(&product(count)), bits(&tallest[..count * 77]), "{count} rows");
    }
}

#[test]
fn keeping_every_link_of_a_chain_shares_memory() {
    fn distinct_bytes(states: &[impl Held]) -> usize {
        let mut sizes = std::collections::HashMap::new();
        states
            .iter()
            .for_each(|state| state.allocations(&mut |id, bytes| _ = sizes.insert(id, bytes)));
        sizes.values().sum()
    }
    let cpu = Cpu::new(1).unwrap();
    let links = (0..9usize).map(|at| {
        let parent = at.checked_sub(1).map_or(Parent::Root(0), Parent::Span);
        Span { parent, rows: at..at + 1, position: at, keep: true }
    });
    let (layout, x) = (Layout::new(links.collect()), |width| rows(&cpu, 1, [9, width]));

    let heads = Heads { query: 1, key_value: 1, size: 32, half: false };
    let kept = cpu.remember(&(), [&x(32), &x(32)], heads, &layout, vec![KeyValues::default()]);
    assert_eq!(distinct_bytes(&kept), 2 * 32 * 32 * 4);

    let decay = cpu.upload(vec![0.1, 0.0], [2, 1]);
    let rule = DeltaRule {
        key_heads: 1,
        key_size: 128,
        value_heads: 1,
        value_size: 128,
        tiled: false,
        decay,
    };
    let (_, kept) =
        cpu.delta_rule(&(), x(384), [&x(1), &x(1)], &rule, &layout, &[Recurrent::default()]);
    assert!(distinct_bytes(&kept) < 2 * 128 * 128 * 4);
}

#[test]
fn exp_is_accurate_and_keeps_nan() {
    let exp = |x: f32| dispatch!(Level::new(), simd => lanes::exp(simd, f32x16::splat(simd, x))[0]);
    for x in (-8000..8800).map(|hundredths| hundredths as f32 / 100.0) {
        let error = f64::from(exp(x)) / f64::from(x).exp() - 1.0;
        assert!(error.abs() < 2.4e-7, "exp({x}) is off by {error}");
    }
    assert_eq!([exp(0.0), exp(-81.0), exp(f32::NEG_INFINITY)], [1.0, 0.0, 0.0]);
    assert!(exp(f32::NAN).is_nan());
}

#[test]
fn every_finite_half_widens_exactly() {
    fn widen<S: Simd>(simd: S, bits: u16) -> f32 {
        packed::widen_f16::<S>(S::u32s::splat(simd, 0xabcd_0000 | u32::from(bits)))[0]
    }
    for half in (0..=u16::MAX).map(half::f16::from_bits).filter(|half| half.is_finite()) {
        for level in [Level::baseline(), Level::new()] {
            let found = dispatch!(level, simd => widen(simd, half.to_bits()));
            assert_eq!(found.to_bits(), half.to_f32().to_bits(), "{half}");
        }
    }
}
