//! Each operation against its plain version, and against itself under other conditions.

mod attention;
mod matmuls;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use smallvec::smallvec;

use super::isa::with_simd;
use super::*;
use crate::check::{self, Pass, Sizes, difference, evaluate};
use crate::{HeadShape, Held, KvFormat, Parent, Plain, Span};

const PRECISIONS: [Precision; 3] = [Precision::F32, Precision::F32Int8, Precision::Int16Int8];

const KV_FORMATS: [KvFormat; 4] = [
    KvFormat::F32,
    KvFormat::F16,
    KvFormat::Int16,
    KvFormat::Int8,
];

fn cpu(threads: usize, instructions: InstructionSet, precision: Precision) -> Cpu {
    Cpu::new(threads)
        .unwrap()
        .with_instructions(instructions)
        .with_precision(precision)
}

/// The portable code, and then all that must give its bits.
fn instruction_sets() -> Vec<InstructionSet> {
    let mut all = InstructionSet::all();
    all.sort_by_key(|set| set.id() != "portable");
    all
}

/// How far a result may be from plain Burn's.
fn tolerance(name: &str, precision: Precision) -> f32 {
    let is_16_bit = ["linear, bf16", "linear, f16", "embedding", "experts"].contains(&name)
        || name.ends_with("then linear");
    match name {
        _ if name.ends_with("8-bit cache") => 3e-2,
        _ if name.ends_with("int16 cache") => 3e-4,
        _ if is_16_bit && precision == Precision::Int16Int8 => 1e-3,
        _ => 2e-5,
    }
}

fn noise(seed: usize, len: usize) -> Vec<f32> {
    let hash = |at: usize| {
        ((seed * 7919 + at) as u32)
            .wrapping_mul(0x9e37_79b9)
            .rotate_left(13)
            .wrapping_mul(0x85eb_ca6b)
    };
    (0..len)
        .map(|at| (hash(at) >> 8) as f32 / (1 << 23) as f32 - 1.0)
        .collect()
}

fn rows<K: Kernels>(kernels: &K, seed: usize, shape: [usize; 2]) -> Rows<K> {
    kernels.upload(noise(seed, shape[0] * shape[1]), shape)
}

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

/// Spans of the given lengths. Each hangs `up` levels above the one before, or from the next root.
fn forest(shape: &[(usize, usize)], root_lens: &[usize]) -> RowLayout {
    let (mut spans, mut open, mut root) = (Vec::<Span>::new(), Vec::<usize>::new(), 0);
    for &(len, up) in shape {
        if up > open.len() {
            root = (root + 1).min(root_lens.len() - 1);
        }
        open.truncate(open.len().saturating_sub(up));
        let (parent, position) = match open.last() {
            Some(&above) => (
                Parent::Span(above),
                spans[above].position + spans[above].rows.len(),
            ),
            None => (Parent::Root(root), root_lens[root]),
        };
        let start = spans.last().map_or(0, |span| span.rows.end);
        open.push(spans.len());
        spans.push(Span {
            parent,
            rows: start..start + len,
            position,
            keep: spans.len() % 3 != 1,
        });
    }
    RowLayout::new(spans)
}

/// Two passes, the second from the states that the first kept.
fn passes(shape: &[(usize, usize)]) -> [Pass; 2] {
    let first = forest(shape, &[0]);
    let lens: Vec<usize> = first
        .kept()
        .map(|(_, span)| span.position + span.rows.len())
        .collect();
    [(first, 0), (forest(shape, &lens), 300)].map(|(layout, start)| Pass {
        ids: (start..start + layout.rows()).collect(),
        roots: (0..lens.len()).collect(),
        layout,
    })
}

/// Each instruction set gives the portable code's bits, and those are near plain Burn's values.
fn assert_agree(sizes: Sizes, passes: &[Pass], precision: Precision) {
    let plain = evaluate(&Plain::<Flex>::default(), sizes, passes, |_| true);
    let portable = evaluate(
        &cpu(1, instruction_sets()[0], precision),
        sizes,
        passes,
        |_| true,
    );
    for ((name, found), (_, plain)) in portable.iter().zip(&plain) {
        let difference = difference(found, plain);
        assert!(
            difference <= tolerance(name, precision),
            "{name}, {precision:?}: {difference}"
        );
    }
    for isa in instruction_sets().into_iter().skip(1) {
        let found = evaluate(&cpu(3, isa, precision), sizes, passes, |_| true);
        for ((name, found), (_, portable)) in found.iter().zip(&portable) {
            assert!(
                bits(found) == bits(portable),
                "{name}, {precision:?}, {}",
                isa.name()
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_operation_matches_plain_burn_and_has_the_same_bits_in_any_instructions(
        shape in vec((prop_oneof![1..4usize, 1..45usize], 0..3usize), 1..6),
        (inputs, outputs, head) in (prop_oneof![1..70usize, 250..300usize], 1..140usize, prop_oneof![Just(32usize), 3..40usize]),
        precision in proptest::sample::select(&PRECISIONS[..]),
    ) {
        assert_agree(Sizes { inputs, outputs, head, forms: usize::MAX, only_attention: false, kv_formats: &KV_FORMATS }, &passes(&shape), precision);
    }
}

/// What Linux says of the processor is the witness. An emulator shows its host's, so there CI
/// names what is expected.
#[test]
#[cfg(target_os = "linux")]
fn the_fastest_instruction_set_is_chosen() {
    let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    let has = |flags: &str| {
        flags
            .split(' ')
            .all(|flag| cpuinfo.split_whitespace().any(|word| word == flag))
    };
    let fastest_first = [
        ("amx", "amx_tile amx_int8"),
        (
            "avx512-vnni",
            "avx512f avx512bw avx512dq avx512vl avx512_vnni",
        ),
        ("avx512", "avx512f avx512bw avx512dq avx512vl"),
        ("avx-vnni", "avx2 fma avx_vnni"),
        ("avx2", "avx2 fma"),
        ("i8mm", "asimddp i8mm"),
        ("sdot", "asimddp"),
    ];
    let listed = fastest_first
        .iter()
        .find(|(_, flags)| has(flags))
        .map_or("portable", |set| set.0);
    let expected = std::env::var("FURCATE_EXPECTED_ISA").unwrap_or_else(|_| listed.to_owned());
    assert_eq!(Cpu::new(1).unwrap().instructions.id(), expected);
}

#[test]
fn no_arrangement_of_a_sequence_changes_a_bit() {
    for precision in PRECISIONS {
        for verdict in check::operations_with(
            &cpu(2, InstructionSet::fastest(), precision),
            usize::MAX,
            &KV_FORMATS,
        ) {
            let is_near = verdict.difference < tolerance(verdict.name, precision);
            assert!(
                verdict.exact == [true; 3] && is_near,
                "{precision:?}: {verdict:?}"
            );
        }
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
        Span {
            parent,
            rows: at..at + 1,
            position: at,
            keep: true,
        }
    });
    let (layout, x) = (RowLayout::new(links.collect()), |width| {
        rows(&cpu, 1, [9, width])
    });

    let heads = HeadShape {
        query: 1,
        key_value: 1,
        size: 32,
        kv: KvFormat::F32,
    };
    let kept = cpu.append_kv(
        [&x(32), &x(32)],
        (heads, None),
        &layout,
        smallvec![KeyValues::default()],
    );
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
    let (_, kept) = cpu.delta_rule(
        &(),
        x(384),
        [&x(1), &x(1)],
        &rule,
        &layout,
        &[Recurrent::default()],
    );
    assert!(distinct_bytes(&kept) < 2 * 128 * 128 * 4);
}

#[test]
fn exp_is_accurate_and_keeps_nan() {
    let isa = Isa::fastest();
    let exp = |x: f32| with_simd!(isa, simd => lanes::exp(simd, simd.splat(x)).to_array()[0]);
    for x in (-8000..8800).map(|hundredths| hundredths as f32 / 100.0) {
        let error = f64::from(exp(x)) / f64::from(x).exp() - 1.0;
        assert!(error.abs() < 2.4e-7, "exp({x}) is off by {error}");
    }
    assert_eq!(
        [exp(0.0), exp(-81.0), exp(f32::NEG_INFINITY)],
        [1.0, 0.0, 0.0]
    );
    assert!(exp(f32::NAN).is_nan());
}

#[test]
fn exp2_is_accurate_and_keeps_nan() {
    for isa in Isa::all() {
        let exp2 = |x: f32| with_simd!(isa, simd => super::attention::integer::exp2(simd, simd.splat(x)).to_array()[0]);
        for x in (-4000..=0).map(|hundredths| hundredths as f32 / 100.0) {
            let error = f64::from(exp2(x)) / f64::from(x).exp2() - 1.0;
            assert!(error.abs() < 4e-6, "exp2({x}) is off by {error}");
        }
        assert_eq!([exp2(0.0), exp2(f32::NEG_INFINITY)], [1.0, exp2(-40.0)]);
        assert!(exp2(f32::NAN).is_nan());
    }
}

#[test]
fn every_finite_half_widens_exactly() {
    for isa in Isa::all() {
        for half in (0..=u16::MAX).map(half::f16::from_bits) {
            let [from_word, from_half] = with_simd!(isa, simd => [
                simd.splat_word(0xabcd_0000 | u32::from(half.to_bits())).widen_f16().to_array()[0],
                simd.halves([half.to_bits(); 16]).to_array()[0],
            ]);
            match half.is_finite() {
                true => assert_eq!(bits(&[from_word, from_half]), [half.to_f32().to_bits(); 2]),
                false => assert!(!from_half.is_finite()),
            }
        }
    }
}
