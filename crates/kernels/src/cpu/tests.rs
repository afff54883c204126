//! Each operation against its plain version, and against itself under other conditions.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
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

/// Runs a computation in plain Burn, in the widest vectors, and in the narrowest on other threads.
macro_rules! check {
    ($compute:ident($($argument:expr),*)) => {{
        let (widest, narrowest) = (Cpu::new(3).unwrap(), Cpu::at_level(1, Level::baseline()).unwrap());
        let fast = widest.enter(|| $compute(&widest, $($argument),*));
        let portable = narrowest.enter(|| $compute(&narrowest, $($argument),*));
        let plain = $compute(&Plain::<Flex>::default(), $($argument),*);
        assert_eq!(bits(&fast), bits(&portable));
        assert_eq!(fast.len(), plain.len());
        for (fast, plain) in fast.iter().zip(&plain) {
            assert!((fast - plain).abs() <= 2e-5 * (1.0 + plain.abs()), "{fast} is {plain} in plain Burn");
        }
        fast
    }};
}

fn linear<K: Kernels>(
    kernels: &K,
    [count, outputs, inputs]: [usize; 3],
    precision: Precision,
) -> Vec<f32> {
    let mut values = noise(1, outputs * inputs);
    values[0] = 3e-6; // Subnormal in f16.
    let matrix = Matrix::new(&values, [outputs, inputs], precision);
    let biased = kernels.pack(&matrix, Some(noise(2, outputs))).unwrap();
    let bare = kernels.pack(&matrix, None).unwrap();
    let (x, table) =
        (rows(kernels, 3, [count, inputs]), kernels.embed(&bare, &[outputs as u32 - 1, 0]));
    let products = kernels.linear(&[(&x, &biased), (&x, &bare), (&table, &bare)]);
    products.into_iter().chain([table]).flat_map(to_host).collect()
}

fn elementwise<K: Kernels>(kernels: &K, count: usize, pairs: usize, extra: usize) -> Vec<f32> {
    let (size, x) = (2 * pairs + extra, |seed, width| rows(kernels, seed, [count, width]));
    let (logits, totals) = kernels.read_logits(x(1, 3 * size) * 60.0);
    let routes = kernels.route(x(2, 5), 2, extra.is_multiple_of(2));
    let experts = routes.iter().map(|route| kernels.select(&x(route.expert, size), &route.rows));
    let results = [
        kernels.rms_norm(x(1, 3 * size), &rows(kernels, 2, [1, size]), 1e-6),
        kernels.rope(x(1, 3 * size), size, &x(2, pairs), &x(3, pairs)),
        kernels.gate(Activation::Silu, x(1, size) * 100.0, x(2, size)),
        kernels.gate(Activation::Sigmoid, x(1, size) * 10.0, x(2, size)),
        kernels.gate(Activation::Sigmoid, x(1, 1), x(2, size)),
        kernels.combine(&routes, experts.collect(), count),
    ];
    results.into_iter().flat_map(to_host).chain(logits).chain(totals).collect()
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

/// Two passes of every token mixer, the second from the states that the first kept.
fn mixers<K: Kernels>(kernels: &K, shape: &[(usize, usize)], size: usize) -> Vec<f32> {
    let heads = Heads { query: 6, key_value: 2, size };
    let rule = DeltaRule {
        key_heads: 2,
        key_size: 10,
        value_heads: 6,
        value_size: size,
        decay_rate: vec![0.01, 0.05, 0.1, 0.2, 0.3, 2.0],
        step_bias: noise(9, 6),
    };
    let (mut lens, mut seen, mut windows, mut states) =
        (vec![0], vec![Default::default()], vec![None], vec![Default::default()]);
    let mut results = Vec::new();
    for pass in 0..2 {
        let layout = forest(shape, &lens);
        let x = |seed: usize, width| rows(kernels, seed + 10 * pass, [layout.rows(), width]);
        let asked: Vec<usize> =
            (0..layout.rows()).filter(|row| pass == 0 || row % 3 == 0).collect();
        let (queries, fresh) =
            (kernels.select(&(x(1, 6 * size) * 4.0), &asked), [&x(2, 2 * size), &x(3, 2 * size)]);
        results.push(kernels.attention(&queries, &asked, fresh, heads, &layout, &seen));
        seen = kernels.remember(fresh, heads, &layout, seen);

        let width = 40 + 6 * size;
        let (mixed, kept) =
            kernels.convolve(x(4, width), &rows(kernels, 5, [4, width]), &layout, &windows);
        windows = kept.into_iter().map(Some).collect();
        let output;
        (output, states) =
            kernels.delta_rule(mixed.clone(), [&x(6, 6), &x(7, 6)], &rule, &layout, &states);
        results.extend([mixed, output]);
        lens = layout.kept().map(|(_, span)| span.position + span.rows.len()).collect();
    }
    results.into_iter().flat_map(to_host).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn linear_matches_plain(count in 1..20usize, outputs in 1..140usize, inputs in 1..70usize) {
        for precision in [Precision::Bf16, Precision::F16, Precision::F32] {
            check!(linear([count, outputs, inputs], precision));
        }
    }

    #[test]
    fn elementwise_operations_match_plain(count in 1..9usize, pairs in 1..20usize, extra in 0..5usize) {
        check!(elementwise(count, pairs, extra));
    }

    #[test]
    fn mixers_match_plain(
        shape in vec((prop_oneof![1..4usize, 1..45usize], 0..3usize), 1..6),
        size in prop_oneof![Just(32usize), 3..40usize],
    ) {
        check!(mixers(&shape, size));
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

    let heads = Heads { query: 1, key_value: 1, size: 32 };
    let kept = cpu.remember([&x(32), &x(32)], heads, &layout, vec![KeyValues::default()]);
    assert_eq!(distinct_bytes(&kept), 2 * 32 * 32 * 4);

    let (decay_rate, step_bias) = (vec![0.1], vec![0.0]);
    let rule = DeltaRule {
        key_heads: 1,
        key_size: 128,
        value_heads: 1,
        value_size: 128,
        decay_rate,
        step_bias,
    };
    let (_, kept) = cpu.delta_rule(x(384), [&x(1), &x(1)], &rule, &layout, &[Recurrent::default()]);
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
