//! Prefix searches in a sorted map of token sequences.
//!
//! The sorted order serves as a trie: the sequence that shares the longest prefix with a query is
//! one of the query's two neighbours.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use furcate_core::{Token, common_length};

pub(crate) type Sequence = Arc<[Token]>;
pub(crate) type SequenceMap<V> = BTreeMap<Sequence, V>;

/// An entry of a map, and the length of the prefix that it shares with a query.
pub(crate) struct Match<'a, V> {
    pub sequence: &'a Sequence,
    pub value: &'a V,
    pub shared: usize,
}

impl<'a, V> Match<'a, V> {
    fn new((sequence, value): (&'a Sequence, &'a V), query: &[Token]) -> Self {
        Self {
            sequence,
            value,
            shared: common_length(sequence, query),
        }
    }
}

/// The entry that shares the longest prefix with `query`.
pub(crate) fn nearest<'a, V>(map: &'a SequenceMap<V>, query: &[Token]) -> Option<Match<'a, V>> {
    let neighbours = [successor(map, query), predecessor(map, query)];
    let neighbours = neighbours.into_iter().flatten();
    neighbours.max_by_key(|neighbour| neighbour.shared)
}

/// The longest entry that is itself a prefix of `query`.
pub(crate) fn longest_prefix<'a, V>(
    map: &'a SequenceMap<V>,
    mut query: &[Token],
) -> Option<Match<'a, V>> {
    loop {
        let candidate = predecessor(map, query)?;
        if candidate.shared == candidate.sequence.len() {
            return Some(candidate);
        }
        // A longer prefix than the shared one would have sorted between the two.
        query = &query[..candidate.shared];
    }
}

/// The last entry that sorts before `query`, or equals it.
fn predecessor<'a, V>(map: &'a SequenceMap<V>, query: &[Token]) -> Option<Match<'a, V>> {
    let mut before = map.range::<[Token], _>((Unbounded, Included(query)));
    Some(Match::new(before.next_back()?, query))
}

/// The first entry that sorts after `query`.
fn successor<'a, V>(map: &'a SequenceMap<V>, query: &[Token]) -> Option<Match<'a, V>> {
    let mut after = map.range::<[Token], _>((Excluded(query), Unbounded));
    Some(Match::new(after.next()?, query))
}
