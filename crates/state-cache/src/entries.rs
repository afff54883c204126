//! The cached states, indexed by their tokens and by their last use.

use std::collections::BTreeMap;
use std::ops::Bound::Included;

use furcate_core::{Prediction, State, Token};

use crate::memory::ReferenceCounts;
use crate::predictions::PredictionCache;
use crate::sequences::{Sequence, SequenceMap, longest_prefix, nearest};

pub(crate) struct Entries<S> {
    by_tokens: SequenceMap<Entry<S>>,
    by_last_use: BTreeMap<u64, Sequence>,
    /// Counts the uses. It starts from one, so a new entry's `last_use` of zero is no other's.
    clock: u64,
    /// Only some entries have predictions, which are evicted with them.
    predictions: PredictionCache,
    allocations: ReferenceCounts,
    bytes: usize,
}

struct Entry<S> {
    state: S,
    last_use: u64,
}

/// What the cache can do for a sequence.
pub(crate) struct Search<S> {
    /// The longest prefix that the sequence shares with any entry.
    pub shared: usize,
    pub hit: Option<Hit<S>>,
}

pub(crate) struct Hit<S> {
    pub state: S,
    /// The tokens of the entry that the state comes from. It may have been cut back from them.
    pub entry: Sequence,
}

impl<S: State> Entries<S> {
    pub fn new() -> Self {
        Self {
            by_tokens: BTreeMap::new(),
            by_last_use: BTreeMap::new(),
            clock: 0,
            predictions: PredictionCache::default(),
            allocations: ReferenceCounts::default(),
            bytes: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.by_tokens.len()
    }

    /// The memory of the states, their tokens and their predictions.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Finds the state that has read the longest prefix of `tokens`.
    pub fn search(&self, tokens: &[Token]) -> Search<S> {
        let Some(nearest) = nearest(&self.by_tokens, tokens) else {
            return Search {
                shared: 0,
                hit: None,
            };
        };
        let shared = nearest.shared;
        let whole = longest_prefix(&self.by_tokens, &tokens[..shared]);
        let whole_length = whole.as_ref().map_or(0, |found| found.sequence.len());

        // A state that was cut back cannot be read as a root, so it is used only if it is longer.
        let hit = if shared > whole_length
            && let Some(state) = nearest.value.state.prefix(shared)
        {
            let entry = nearest.sequence.clone();
            Some(Hit { state, entry })
        } else {
            whole.map(|found| Hit {
                state: found.value.state.clone(),
                entry: found.sequence.clone(),
            })
        };
        Search { shared, hit }
    }

    /// Adds a state, unless it has one for `tokens`. Either way, that entry counts as used.
    pub fn insert(&mut self, tokens: &[Token], state: &S) {
        if !self.by_tokens.contains_key(tokens) {
            self.bytes += size_of_val(tokens) + self.allocations.add(state);
            let entry = Entry {
                state: state.clone(),
                last_use: 0,
            };
            self.by_tokens.insert(tokens.into(), entry);
        }
        self.mark_used(tokens);
    }

    pub fn mark_used(&mut self, tokens: &[Token]) {
        // A range is the only way to get both the map's own key and a mutable value.
        let exactly = (Included(tokens), Included(tokens));
        if let Some((sequence, entry)) = self.by_tokens.range_mut::<[Token], _>(exactly).next() {
            self.clock += 1;
            self.by_last_use.remove(&entry.last_use);
            self.by_last_use.insert(self.clock, sequence.clone());
            entry.last_use = self.clock;
        }
    }

    /// Removes the least recently used entry, and says whether there was one.
    pub fn remove_oldest(&mut self) -> bool {
        let Some((_, sequence)) = self.by_last_use.pop_first() else {
            return false;
        };
        let Some(entry) = self.by_tokens.remove(&sequence) else {
            return false;
        };
        self.bytes -= size_of_val::<[Token]>(&sequence);
        self.bytes -= self.predictions.remove(&sequence);
        self.bytes -= self.allocations.remove(&entry.state);
        true
    }

    pub fn predictions(&self, tokens: &[Token], top_count: usize) -> Vec<Prediction> {
        self.predictions.get(tokens, top_count)
    }

    /// Adds predictions to the entry for `tokens`, if there is one.
    pub fn insert_predictions(&mut self, tokens: &[Token], predictions: &[Prediction]) {
        if let Some((sequence, _)) = self.by_tokens.get_key_value(tokens) {
            self.bytes += self.predictions.insert(sequence, predictions);
        }
    }
}
