//! Runs every operation on seeded inputs: against its plain version, and against itself with the
//! same sequence arranged in other ways.

mod mixers;
mod operations;
mod products;

use std::ops::Range;

pub(crate) use self::operations::{Pass, Sizes, evaluate};
pub use self::products::seeded_codes;
#[cfg(test)]
pub(crate) use self::products::{FORMS, OTHER_FORMS};
use crate::{Flex, Kernels, KvFormat, Matrix, Parent, Plain, RowLayout, Span, WeightType};

/// Odd, and past a tile or a block in every direction.
const SIZES: Sizes = Sizes {
    inputs: 277,
    outputs: 75,
    head: 70,
    forms: usize::MAX,
    only_attention: false,
    kv_formats: FLOAT_KV,
};
/// Integers are further from plain Burn than a check allows, so the CPU's own tests have those.
pub(crate) const FLOAT_KV: &[KvFormat] = &[KvFormat::F32, KvFormat::F16];
/// Rows that are not the sequence's get ids from here on.
const OTHERS: usize = 1000;

/// How one operation fared.
#[derive(Clone, Debug)]
pub struct Verdict {
    /// Its name.
    pub name: &'static str,
    /// The largest difference from plain Burn, relative for values above one.
    pub difference: f32,
    /// Whether the sequence kept its bits in a batch, in several passes, and among rejected drafts.
    pub exact: [bool; 3],
}

/// Whether one small product comes out right: the least that a device must do to be chosen.
pub fn multiplies<K: Kernels>(kernels: &K) -> bool {
    const SIDE: usize = 64;
    // Small whole numbers, which no precision rounds.
    let values = Vec::from_iter((0..SIDE * SIDE).map(|at| (at * at % 7) as f32 - 3.0));
    let x = &values[..SIDE];
    let expected = values
        .chunks(SIDE)
        .map(|row| row.iter().zip(x).map(|(a, b)| a * b).sum::<f32>());
    let found = kernels.enter(|| {
        let weights = kernels
            .pack(&Matrix::new(&values, [SIDE; 2], WeightType::Bf16), None)
            .ok()?;
        let x = kernels.upload(x.to_vec(), [1, SIDE]);
        Some(kernels.download(kernels.linear(&[(&x, &weights)]).remove(0)))
    });
    found.is_some_and(|found| found.into_iter().eq(expected))
}

/// Checks each operation, with every form of weights or with only the commonest.
pub fn operations<K: Kernels>(kernels: &K, every_form: bool) -> Vec<Verdict> {
    let kv_formats = if kernels.has_kv_format(KvFormat::F16) {
        FLOAT_KV
    } else {
        &[KvFormat::F32]
    };
    operations_with(kernels, if every_form { usize::MAX } else { 2 }, kv_formats)
}

/// The same with the first `forms` quantized forms, and these formats of the KV cache.
pub(crate) fn operations_with<K: Kernels>(
    kernels: &K,
    forms: usize,
    kv_formats: &'static [KvFormat],
) -> Vec<Verdict> {
    let short = Sizes {
        forms,
        kv_formats,
        ..SIZES
    };
    let long = Sizes {
        only_attention: true,
        ..SIZES
    };
    let cuts = [0, 7, 255, 256, 257, 260, 500, 511, 515, 516, 530];
    [
        arranged(kernels, short, &[0, 1, 3, 36, 77]),
        arranged(kernels, long, &cuts),
    ]
    .concat()
}

/// Runs a sequence whole, among branches, in passes that end at `cuts`, and among drafts.
fn arranged<K: Kernels>(kernels: &K, sizes: Sizes, cuts: &[usize]) -> Vec<Verdict> {
    let length = cuts[cuts.len() - 1];
    let (fork, last_fork) = (length / 2, length - 2);
    let others = |count| OTHERS + count..OTHERS + 2 * count;
    let whole = [pass(&[(Parent::Root(0), 0..length)], 0, 0)];
    let batch = [pass(
        &[
            (Parent::Root(0), others(9)),
            (Parent::Root(1), 0..fork),
            (Parent::Span(1), others(5)),
            (Parent::Span(1), fork..last_fork),
            (Parent::Span(3), others(2)),
            (Parent::Span(3), last_fork..length),
            (Parent::Span(1), others(1)),
        ],
        0,
        0,
    )];
    // Every other pass has a second root with the same past.
    let cached = cuts.windows(2).enumerate().map(|(index, cut)| {
        let spans = [
            (Parent::Root(0), cut[0]..cut[1]),
            (Parent::Root(1), others(1)),
        ];
        pass(&spans[..=index % 2], 0, cut[0])
    });
    let start = length - 21;
    let rounds = (start..length).step_by(7).map(|first| {
        let ids = (first..first + 7).chain(others(2)).zip(0usize..);
        let chain = ids.map(|(id, at)| {
            (
                at.checked_sub(1).map_or(Parent::Root(0), Parent::Span),
                id..id + 1,
            )
        });
        pass(
            &chain.collect::<Vec<_>>(),
            if first == start { 0 } else { 6 },
            first,
        )
    });
    let drafted = [pass(&[(Parent::Root(0), 0..start)], 0, 0)]
        .into_iter()
        .chain(rounds);

    let is_own = |id| id < OTHERS;
    let plain = evaluate(&Plain::<Flex>::default(), sizes, &whole, is_own);
    let others = [batch.into(), cached.collect(), Vec::from_iter(drafted)]
        .map(|passes| evaluate(kernels, sizes, &passes, is_own));
    let found = evaluate(kernels, sizes, &whole, is_own);
    let verdicts = found
        .into_iter()
        .enumerate()
        .map(|(index, (name, values))| {
            let bits = |values: &[f32]| {
                values
                    .iter()
                    .map(|value| value.to_bits())
                    .collect::<Vec<_>>()
            };
            let exact = others
                .each_ref()
                .map(|other| bits(&other[index].1) == bits(&values));
            Verdict {
                name,
                difference: difference(&values, &plain[index].1),
                exact,
            }
        });
    verdicts.collect()
}

/// The largest difference, relative for values above one. It is infinite if any is not a number.
pub fn difference(found: &[f32], expected: &[f32]) -> f32 {
    let each = found
        .iter()
        .zip(expected)
        .map(|(a, b)| (a - b).abs() / b.abs().max(1.0));
    let start = if found.len() == expected.len() {
        0.0
    } else {
        f32::INFINITY
    };
    each.map(|difference| {
        if difference.is_nan() {
            f32::INFINITY
        } else {
            difference
        }
    })
    .fold(start, f32::max)
}

/// A pass of kept spans, whose roots are kept state number `from` of the pass before, with `len` tokens.
pub(crate) fn pass(spans: &[(Parent, Range<usize>)], from: usize, len: usize) -> Pass {
    let (mut laid, mut ids) = (Vec::<Span>::new(), Vec::new());
    for (parent, own) in spans {
        let position = match *parent {
            Parent::Root(_) => len,
            Parent::Span(above) => laid[above].position + laid[above].rows.len(),
        };
        laid.push(Span {
            parent: *parent,
            rows: ids.len()..ids.len() + own.len(),
            position,
            keep: true,
        });
        ids.extend(own.clone());
    }
    Pass {
        layout: RowLayout::new(laid),
        ids,
        roots: vec![from; 2],
    }
}
