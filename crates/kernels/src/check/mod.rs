//! Runs every operation on seeded inputs: against its plain version, and against itself with the
//! same sequence arranged in other ways.

mod operations;

#[cfg(test)]
pub(crate) use self::operations::FORMS;
pub use self::operations::seeded_codes;
pub(crate) use self::operations::{Pass, Sizes, evaluate};
use crate::{Flex, Kernels, Parent, Plain, RowLayout, Span};

/// Odd, and past a tile or a chunk in every direction.
const SIZES: Sizes = Sizes { inputs: 277, outputs: 75, head: 70 };
const LENGTH: usize = 77;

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

/// Checks each operation.
pub fn operations<K: Kernels>(kernels: &K) -> Vec<Verdict> {
    let whole = [pass(&[(Parent::Root(0), 0..LENGTH)], 0)];
    // Rows that are not the sequence's get ids past its end.
    let batch = [pass(
        &[
            (Parent::Root(0), 100..109),
            (Parent::Root(1), 0..30),
            (Parent::Span(1), 130..135),
            (Parent::Span(1), 30..LENGTH),
            (Parent::Span(1), 140..141),
        ],
        0,
    )];
    let cached = [0..1, 1..3, 3..36, 36..LENGTH].map(|ids| pass(&[(Parent::Root(0), ids)], 0));
    let rounds = (0..LENGTH).step_by(7).map(|first| {
        let ids = (first..first + 7).chain([200, 201]).zip(0usize..);
        let chain = ids
            .map(|(id, at)| (at.checked_sub(1).map_or(Parent::Root(0), Parent::Span), id..id + 1));
        pass(&chain.collect::<Vec<_>>(), 6)
    });

    let plain = sequence(&Plain::<Flex>::default(), &whole);
    let others =
        [&batch[..], &cached, &rounds.collect::<Vec<_>>()].map(|passes| sequence(kernels, passes));
    let verdicts =
        sequence(kernels, &whole).into_iter().enumerate().map(|(index, (name, values))| {
            let bits =
                |values: &[f32]| values.iter().map(|value| value.to_bits()).collect::<Vec<_>>();
            let exact = others.each_ref().map(|other| bits(&other[index].1) == bits(&values));
            Verdict { name, difference: difference(&values, &plain[index].1), exact }
        });
    verdicts.collect()
}

/// The largest difference, relative for values above one. It is infinite if any is not a number.
pub fn difference(found: &[f32], expected: &[f32]) -> f32 {
    let each = found.iter().zip(expected).map(|(a, b)| (a - b).abs() / b.abs().max(1.0));
    let start = if found.len() == expected.len() { 0.0 } else { f32::INFINITY };
    each.map(|difference| if difference.is_nan() { f32::INFINITY } else { difference })
        .fold(start, f32::max)
}

/// A pass of kept spans, whose roots are kept state number `from` of the pass before.
fn pass(spans: &[(Parent, std::ops::Range<usize>)], from: usize) -> Pass {
    let (mut laid, mut ids) = (Vec::<Span>::new(), Vec::new());
    for (parent, own) in spans {
        let position = match *parent {
            Parent::Root(_) => {
                if own.start < LENGTH {
                    own.start
                } else {
                    0
                }
            }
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
    Pass { layout: RowLayout::new(laid), ids, roots: vec![from; 2] }
}

fn sequence<K: Kernels>(kernels: &K, passes: &[Pass]) -> Vec<(&'static str, Vec<f32>)> {
    evaluate(kernels, SIZES, passes, |id| id < LENGTH)
}
