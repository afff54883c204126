//! Every operation, on random forests and in every instruction set.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::support::{cpu, instruction_sets};
use crate::check::{Pass, Sizes, difference, evaluate, operations_with};
use crate::{Flex, InstructionSet, KvFormat, Parent, Plain, Precision, RowLayout, Span};

const PRECISIONS: [Precision; 3] = [Precision::F32, Precision::F32Int8, Precision::Int16Int8];
const KV_FORMATS: [KvFormat; 4] = [
    KvFormat::F32,
    KvFormat::F16,
    KvFormat::Int16,
    KvFormat::Int8,
];

/// How far the operation `name` may be from the plain reference.
fn tolerance(name: &str, precision: Precision) -> f32 {
    let has_16_bit_weights = name.ends_with("then linear")
        || name.ends_with("large activations")
        || ["linear, bf16", "linear, f16", "embedding", "experts"].contains(&name);
    if name.ends_with("8-bit cache") {
        3e-2
    } else if name.ends_with("int16 cache") {
        3e-4
    } else if has_16_bit_weights && precision == Precision::Int16Int8 {
        1e-3
    } else {
        2e-5
    }
}

#[derive(Clone, Copy, Debug)]
struct SpanShape {
    len: usize,
    /// At zero the span continues the one before, at one that span's parent, and so on. Past the
    /// root, it starts the next tree.
    levels_up: usize,
}

/// Lays out spans below roots of the given lengths. Two of every three spans are kept.
fn forest(shapes: &[SpanShape], root_lens: &[usize]) -> RowLayout {
    let mut spans: Vec<Span> = Vec::new();
    let mut ancestors: Vec<usize> = Vec::new();
    let mut root = 0;
    for (index, shape) in shapes.iter().enumerate() {
        if shape.levels_up > ancestors.len() {
            root = (root + 1).min(root_lens.len() - 1);
        }
        ancestors.truncate(ancestors.len().saturating_sub(shape.levels_up));
        let (parent, position) = match ancestors.last() {
            Some(&parent) => (Parent::Span(parent), end_position(&spans[parent])),
            None => (Parent::Root(root), root_lens[root]),
        };
        let start = spans.last().map_or(0, |span| span.rows.end);
        ancestors.push(index);
        spans.push(Span {
            parent,
            rows: start..start + shape.len,
            position,
            keep: index % 3 != 1,
        });
    }
    RowLayout::new(spans)
}

fn end_position(span: &Span) -> usize {
    span.position + span.rows.len()
}

/// Two passes of the same shape, the second from the states that the first kept.
fn two_passes(shapes: &[SpanShape]) -> [Pass; 2] {
    let first = forest(shapes, &[0]);
    let kept_lens: Vec<usize> = first.kept().map(|(_, span)| end_position(span)).collect();
    let second = forest(shapes, &kept_lens);
    let pass = |layout: RowLayout, first_id: usize| Pass {
        ids: (first_id..first_id + layout.rows()).collect(),
        roots: (0..kept_lens.len()).collect(),
        layout,
    };
    [pass(first, 0), pass(second, 300)]
}

/// Each instruction set gives the portable code's bits, and those are near the reference's values.
fn assert_agree(sizes: Sizes, passes: &[Pass], precision: Precision) {
    let every_row = |_| true;
    let sets = instruction_sets();
    let reference = evaluate(&Plain::<Flex>::default(), sizes, passes, every_row);
    let portable = evaluate(&cpu(1, sets[0], precision), sizes, passes, every_row);
    for (found, expected) in portable.iter().zip(&reference) {
        let name = found.name;
        let error = difference(&found.values, &expected.values);
        assert!(
            error <= tolerance(name, precision),
            "{name}, {precision:?}: {error}"
        );
    }
    for &set in &sets[1..] {
        let outputs = evaluate(&cpu(3, set, precision), sizes, passes, every_row);
        for (found, expected) in outputs.iter().zip(&portable) {
            let name = found.name;
            assert!(
                found.has_same_bits(expected),
                "{name}, {precision:?}, {}",
                set.name()
            );
        }
    }
}

fn span_shapes() -> impl Strategy<Value = Vec<SpanShape>> {
    let len = prop_oneof![1..4usize, 1..45usize];
    let shape = (len, 0..3usize).prop_map(|(len, levels_up)| SpanShape { len, levels_up });
    vec(shape, 1..6)
}

fn sizes() -> impl Strategy<Value = Sizes> {
    let inputs = prop_oneof![1..70usize, 250..300usize];
    let outputs = 1..140usize;
    let head_size = prop_oneof![Just(32usize), 3..40usize];
    (inputs, outputs, head_size).prop_map(|(inputs, outputs, head_size)| Sizes {
        inputs,
        outputs,
        head_size,
        quantized_formats: usize::MAX,
        only_attention: false,
        kv_formats: &KV_FORMATS,
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 12,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn every_operation_matches_plain_burn_and_has_the_same_bits_in_any_instructions(
        shapes in span_shapes(),
        sizes in sizes(),
        precision in proptest::sample::select(&PRECISIONS[..]),
    ) {
        assert_agree(sizes, &two_passes(&shapes), precision);
    }
}

#[test]
fn no_arrangement_of_a_sequence_changes_a_bit() {
    for precision in PRECISIONS {
        let cpu = cpu(2, InstructionSet::fastest(), precision);
        for verdict in operations_with(&cpu, usize::MAX, &KV_FORMATS) {
            let is_near = verdict.difference < tolerance(verdict.name, precision);
            let is_exact =
                verdict.exact_in_batch && verdict.exact_from_cache && verdict.exact_in_speculation;
            assert!(is_near && is_exact, "{precision:?}: {verdict:?}");
        }
    }
}
