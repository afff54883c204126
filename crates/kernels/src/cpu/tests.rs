//! Each operation against its plain version, and against itself under other conditions.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::isa::with_simd;
use super::*;
use crate::check::{self, Pass, Sizes, difference, evaluate};
use crate::{HeadShape, Held, Matrix, Parent, Plain, Quantized, Scales, Span, WeightType, to_host};

const PRECISIONS: [Precision; 3] = [Precision::F32, Precision::F32Int8, Precision::Int16Int8];

fn all_forms() -> impl Iterator<Item = Quantized> {
    check::FORMS.map(|(_, form)| form).into_iter().chain(check::OTHER_FORMS)
}

fn cpu(threads: usize, isa: Isa, precision: Precision) -> Cpu {
    Cpu { isa, precision, ..Cpu::new(threads).unwrap() }
}

/// How far a result may be from plain Burn's.
fn tolerance(name: &str, precision: Precision) -> f32 {
    let is_16_bit = ["linear, bf16", "linear, f16", "embedding", "experts"].contains(&name)
        || name.ends_with("then linear");
    if is_16_bit && precision == Precision::Int16Int8 { 1e-3 } else { 2e-5 }
}

fn product(cpu: &Cpu, matrix: &Matrix, x: &[f32]) -> Vec<f32> {
    let x = cpu.upload(x.to_vec(), [x.len() / matrix.shape[1], matrix.shape[1]]);
    to_host(cpu.enter(|| cpu.linear(&[(&x, &cpu.pack(matrix, None).unwrap())])).remove(0))
}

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
fn forest(shape: &[(usize, usize)], root_lens: &[usize]) -> RowLayout {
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
    RowLayout::new(spans)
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

/// Each instruction set gives the portable code's bits, and those are near plain Burn's values.
fn assert_agree(sizes: Sizes, passes: &[Pass], precision: Precision) {
    let plain = evaluate(&Plain::<Flex>::default(), sizes, passes, |_| true);
    let portable = evaluate(&cpu(1, Isa::all()[0], precision), sizes, passes, |_| true);
    for ((name, found), (_, plain)) in portable.iter().zip(&plain) {
        let difference = difference(found, plain);
        assert!(difference <= tolerance(name, precision), "{name}, {precision:?}: {difference}");
    }
    for isa in Isa::all().into_iter().skip(1) {
        let found = evaluate(&cpu(3, isa, precision), sizes, passes, |_| true);
        for ((name, found), (_, portable)) in found.iter().zip(&portable) {
            assert!(bits(found) == bits(portable), "{name}, {precision:?}, {}", isa.name());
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
        assert_agree(Sizes { inputs, outputs, head, forms: usize::MAX, only_attention: false }, &passes(&shape), precision);
    }
}

/// CI names the instruction sets that its emulator has, so that none is skipped unseen.
#[test]
fn the_fastest_instruction_set_is_chosen() {
    let expected = std::env::var("FURCATE_EXPECTED_ISA").ok();
    let last = Isa::all().last().map(|isa| isa.name().to_owned());
    assert_eq!(Some(Cpu::new(1).unwrap().isa.name().to_owned()), expected.or(last));
}

#[test]
fn no_arrangement_of_a_sequence_changes_a_bit() {
    for precision in PRECISIONS {
        for verdict in check::operations(&cpu(2, Isa::fastest(), precision), true) {
            let is_near = verdict.difference < tolerance(verdict.name, precision);
            assert!(verdict.exact == [true; 3] && is_near, "{precision:?}: {verdict:?}");
        }
    }
}

#[test]
fn a_row_has_the_same_bits_in_a_product_of_any_height_on_any_threads() {
    let shape = [530, 512];
    let nested = Quantized::linear(4, Scales::Superblock);
    let matrices = [
        Matrix::new(&noise(1, 530 * 512), shape, WeightType::Bf16),
        check::seeded_codes(Quantized::centred(4), shape),
        check::seeded_codes(nested, shape),
    ];
    let x = noise(2, 140 * 512);
    for precision in [Precision::F32, Precision::Int16Int8] {
        let cpus = [1, 2, 3, 64].map(|threads| cpu(threads, Isa::fastest(), precision));
        for matrix in &matrices {
            let tallest = bits(&product(&cpus[0], matrix, &x));
            for (count, cpu) in (1..20).chain([65, 133]).zip(cpus.iter().cycle()) {
                let found = bits(&product(cpu, matrix, &x[..count * 512]));
                assert!(found == tallest[..count * 530], "{count} rows, {precision:?}");
            }
        }
    }
}

/// Rows that are aligned with the weights give the largest sums that the rounding allows.
#[test]
fn no_integer_sum_overflows_at_the_extremes() {
    const INPUTS: usize = 512;
    let patterns: [&dyn Fn(usize) -> f32; 6] = [
        &|_| 1.0,
        &|_| -1.0,
        &|at| if at % 2 == 0 { 1.0 } else { -1.0 },
        &|at| f32::from(at % 256 == 0),
        &|at| f32::from(at % 256 < 4),
        &|at| if at % 256 < 2 { -1.0 } else { 1e-4 },
    ];
    let rows = |sizes: &[f32]| {
        let rows = sizes.iter().flat_map(|size| patterns.map(|pattern| (size, pattern)));
        Vec::from_iter(
            rows.flat_map(|(size, pattern)| (0..INPUTS).map(move |at| size * pattern(at))),
        )
    };
    // Sizes all through one octave, as the weights' scales are powers of two.
    let sizes = Vec::from_iter((128..256).step_by(9).chain([255]).map(|size| size as f32 / 128.0));
    let floats = [(WeightType::Bf16, [1e-15, 1e15]), (WeightType::F16, [6e-8, 65_504.0])];
    let mut matrices = Vec::from(floats.map(|(weight_type, ends)| {
        let values = rows(&[&sizes[..], &ends, &[0.0]].concat());
        Matrix::new(&values, [values.len() / INPUTS, INPUTS], weight_type)
    }));
    for form in all_forms() {
        // The highest and the lowest codes, under the highest and the lowest integer scales.
        let (bits, mut bytes) = (form.bits, Vec::new());
        for (code, scale) in [(0xff, 0x3f), (0, 0x3f), (0xff, 0x80), (0, 0x80)] {
            let mut row = vec![0; WeightType::Quantized(form).row_bytes(INPUTS)];
            let is_integer =
                |at| form.scales.superblock_words().is_some_and(|words| at % (4 * words) >= 4);
            let len = 4 * form.scale_words(INPUTS / 32);
            let scales =
                Vec::from_iter((0..len).map(|at| if is_integer(at) { scale } else { 0x3c }));
            form.write_row(&mut row, &scales, &[code >> (8 - bits); INPUTS]);
            bytes.extend(row);
        }
        matrices.push(Matrix {
            shape: [4, INPUTS],
            weight_type: WeightType::Quantized(form),
            bytes,
        });
    }

    let x = rows(&[1.0, 1e-12, 1e20, 0.0]);
    for matrix in &matrices {
        let weights = matrix.read_f32(0..matrix.shape[0]).unwrap();
        let all = Isa::all()
            .into_iter()
            .map(|isa| product(&cpu(1, isa, Precision::Int16Int8), matrix, &x));
        let all = Vec::from_iter(all);
        let pairs =
            x.chunks(INPUTS).flat_map(|x| weights.chunks(INPUTS).map(move |weights| (x, weights)));
        for ((x, weights), &found) in pairs.zip(&all[0]) {
            let dot = |a: &[f32], b: &[f32]| {
                a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>()
            };
            let most_error = 2e-3 * (dot(x, x) * dot(weights, weights)).sqrt();
            assert!(
                (f64::from(found) - dot(x, weights)).abs() <= most_error,
                "{:?}: {found}",
                matrix.weight_type
            );
        }
        assert!(all.iter().all(|found| bits(found) == bits(&all[0])), "{:?}", matrix.weight_type);
    }
}

#[test]
fn rounding_does_not_hide_what_is_not_finite() {
    let floats = |values: &[f32]| Matrix::new(values, [1, 256], WeightType::Bf16);
    let codes = Vec::from_iter(all_forms().map(|form| check::seeded_codes(form, [1, 256])));
    for (isa, bad) in Isa::all().into_iter().flat_map(|isa| [(isa, f32::NAN), (isa, f32::INFINITY)])
    {
        let (cpu, sound, mut broken) =
            (cpu(1, isa, Precision::Int16Int8), noise(1, 256), noise(2, 256));
        broken[77] = bad;
        assert!(!product(&cpu, &floats(&broken), &sound)[0].is_finite());
        for matrix in codes.iter().chain([&floats(&sound)]) {
            assert!(!product(&cpu, matrix, &broken)[0].is_finite(), "{:?}", matrix.weight_type);
        }
    }
}

#[test]
fn attention_past_a_chunk_has_the_same_bits_however_it_is_cut_and_shared() {
    const LEN: usize = 530;
    fn attend<K: AttentionSteps>(kernels: &K, heads: HeadShape, cuts: &[usize]) -> Vec<f32> {
        let [queries, keys, values] =
            [(1, heads.query), (2, heads.key_value), (3, heads.key_value)]
                .map(|(seed, count)| rows(kernels, seed, [LEN, count * heads.size]));
        let (mut past, mut all) = (vec![K::KeyValues::default()], Vec::new());
        for cut in cuts.windows(2) {
            let (own, layout) =
                (Vec::from_iter(cut[0]..cut[1]), forest(&[(cut[1] - cut[0], 0)], &[cut[0]]));
            let [queries, keys, values] =
                [&queries, &keys, &values].map(|x| kernels.select(x, &own));
            let asked = (&(queries * 6.0), &Vec::from_iter(0..own.len())[..]);
            past = kernels.enter(|| {
                all.extend(to_host(kernels.attend(
                    asked,
                    [&keys, &values],
                    (heads, None),
                    &layout,
                    &past,
                )));
                kernels.append_kv(
                    [&keys, &values],
                    (heads, None),
                    &layout,
                    std::mem::take(&mut past),
                )
            });
        }
        all
    }
    for (query, size, half) in [(3, 24, false), (2, 40, true), (1, 272, false)] {
        let heads = HeadShape { query, key_value: 1, size, half };
        let whole = attend(&Cpu::new(1).unwrap(), heads, &[0, LEN]);
        assert!(difference(&whole, &attend(&Plain::<Flex>::default(), heads, &[0, LEN])) < 2e-5);
        let cuts = [0, 7, 250, 255, 256, 257, 260, 500, 511, 515, 516, LEN];
        for (threads, isa) in [2, 3, 64].into_iter().zip(Isa::all().into_iter().rev().cycle()) {
            let found = attend(&cpu(threads, isa, Precision::F32), heads, &cuts);
            assert!(bits(&found) == bits(&whole), "{heads:?} on {threads} threads");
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
        Span { parent, rows: at..at + 1, position: at, keep: true }
    });
    let (layout, x) = (RowLayout::new(links.collect()), |width| rows(&cpu, 1, [9, width]));

    let heads = HeadShape { query: 1, key_value: 1, size: 32, half: false };
    let kept = cpu.append_kv([&x(32), &x(32)], (heads, None), &layout, vec![KeyValues::default()]);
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
    let isa = Isa::fastest();
    let exp = |x: f32| with_simd!(isa, simd => lanes::exp(simd, simd.splat(x)).to_array()[0]);
    for x in (-8000..8800).map(|hundredths| hundredths as f32 / 100.0) {
        let error = f64::from(exp(x)) / f64::from(x).exp() - 1.0;
        assert!(error.abs() < 2.4e-7, "exp({x}) is off by {error}");
    }
    assert_eq!([exp(0.0), exp(-81.0), exp(f32::NEG_INFINITY)], [1.0, 0.0, 0.0]);
    assert!(exp(f32::NAN).is_nan());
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
