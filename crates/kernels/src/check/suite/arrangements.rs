//! Ways to run the same sequence, none of which may change a bit of its results.
//!
//! The rows of the sequence have their positions as ids. All other rows have much higher ids.

use std::ops::Range;

use super::pass::Pass;
use crate::layout::Parent;

const FIRST_OTHER_ID: usize = 1000;

pub(super) fn is_in_sequence(id: usize) -> bool {
    id < FIRST_OTHER_ID
}

/// The ids of `count` rows that are not the sequence's.
fn other_rows(count: usize) -> Range<usize> {
    FIRST_OTHER_ID + count..FIRST_OTHER_ID + 2 * count
}

/// The sequence alone, in one pass.
pub(super) fn whole(len: usize) -> Vec<Pass> {
    vec![Pass::new(&[(Parent::Root(0), 0..len)], 0, 0)]
}

/// One pass that also has another sequence, and branches that leave this one at two forks.
pub(super) fn in_batch(len: usize) -> Vec<Pass> {
    let first_fork = len / 2;
    let second_fork = len - 2;
    let spans = [
        (Parent::Root(0), other_rows(9)),
        (Parent::Root(1), 0..first_fork),
        (Parent::Span(1), other_rows(5)),
        (Parent::Span(1), first_fork..second_fork),
        (Parent::Span(3), other_rows(2)),
        (Parent::Span(3), second_fork..len),
        (Parent::Span(1), other_rows(1)),
    ];
    vec![Pass::new(&spans, 0, 0)]
}

/// A pass from each cut to the next. Every other pass has a second root with the same past.
pub(super) fn cut_into_passes(cuts: &[usize]) -> Vec<Pass> {
    let mut passes = Vec::new();
    for (index, (&start, &end)) in cuts.iter().zip(&cuts[1..]).enumerate() {
        let mut spans = vec![(Parent::Root(0), start..end)];
        if index % 2 == 1 {
            spans.push((Parent::Root(1), other_rows(1)));
        }
        passes.push(Pass::new(&spans, 0, start));
    }
    passes
}

/// A prefill, and then rounds of speculative decoding. Each round verifies a chain of drafts whose
/// last ones are rejected, and the next round goes on from the last accepted one.
pub(super) fn among_drafts(len: usize) -> Vec<Pass> {
    const ROUNDS: usize = 3;
    const ACCEPTED: usize = 7;
    const REJECTED: usize = 2;

    let prefill_len = len - ROUNDS * ACCEPTED;
    let mut passes = whole(prefill_len);
    for round in 0..ROUNDS {
        let start = prefill_len + round * ACCEPTED;
        let mut chain = Vec::new();
        let mut parent = Parent::Root(0);
        for id in (start..start + ACCEPTED).chain(other_rows(REJECTED)) {
            chain.push((parent, id..id + 1));
            parent = Parent::Span(chain.len() - 1);
        }
        let root_state = if round == 0 { 0 } else { ACCEPTED - 1 };
        passes.push(Pass::new(&chain, root_state, start));
    }
    passes
}
