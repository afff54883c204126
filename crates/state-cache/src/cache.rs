//! The prefix cache as jobs share it: its lock, its budget and its counters.

use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use furcate_core::{Lookup, Prediction, State, StateStore, Token};

use crate::entries::Entries;

/// Keeps one model's states under a byte budget, and evicts the least recently used.
///
/// Memory that several states share is counted once.
pub struct StateCache<S> {
    inner: Mutex<Inner<S>>,
    budget_bytes: usize,
}

/// What a [`StateCache`] holds, and how well it has served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// How often it was asked for a state.
    pub lookups: usize,
    /// How often it had one.
    pub hits: usize,
    /// The tokens that those states had read, and that were therefore not computed again.
    pub reused_tokens: usize,
    /// The states that it evicted to stay within its budget.
    pub evictions: usize,
    /// The states that it holds.
    pub states: usize,
    /// Their size.
    pub bytes: usize,
}

struct Inner<S> {
    entries: Entries<S>,
    /// Its `states` and `bytes` are not kept up to date, because `entries` has them.
    counters: CacheStats,
}

impl<S: State> StateCache<S> {
    /// An empty cache that holds at most `budget_bytes`.
    pub fn new(budget_bytes: usize) -> Self {
        let inner = Inner {
            entries: Entries::new(),
            counters: CacheStats::default(),
        };
        Self {
            inner: Mutex::new(inner),
            budget_bytes,
        }
    }

    /// Its counters.
    pub fn stats(&self) -> CacheStats {
        let inner = self.lock();
        CacheStats {
            states: inner.entries.len(),
            bytes: inner.entries.bytes(),
            ..inner.counters
        }
    }

    /// How many of `tokens` a lookup would serve. This does not count as a use.
    pub fn reusable(&self, tokens: &[Token]) -> usize {
        let search = self.lock().entries.search(tokens);
        search.hit.map_or(0, |hit| hit.state.len())
    }

    /// Drops every state.
    pub fn clear(&self) {
        let mut inner = self.lock();
        while inner.entries.remove_oldest() {}
    }

    fn lock(&self) -> MutexGuard<'_, Inner<S>> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<S: State> Inner<S> {
    fn evict_down_to(&mut self, budget_bytes: usize) {
        while self.entries.bytes() > budget_bytes && self.entries.remove_oldest() {
            self.counters.evictions += 1;
        }
    }
}

impl<S: State> StateStore<S> for StateCache<S> {
    fn lookup(&self, tokens: &[Token]) -> Lookup<S> {
        let mut inner = self.lock();
        inner.counters.lookups += 1;
        let search = inner.entries.search(tokens);
        let Some(hit) = search.hit else {
            return Lookup::new(None, search.shared);
        };
        inner.counters.hits += 1;
        inner.counters.reused_tokens += hit.state.len();
        // All prompts share their first few tokens, and that must not keep a long entry alive.
        let uses_half_of_entry = 2 * hit.state.len() >= hit.entry.len();
        if uses_half_of_entry {
            inner.entries.mark_used(&hit.entry);
        }
        Lookup::new(Some(hit.state), search.shared)
    }

    fn insert(&self, tokens: &[Token], state: &S) {
        if tokens.is_empty() || state.len() != tokens.len() {
            return;
        }
        // A state that would not fit even alone must not evict the others.
        let mut bytes_alone = size_of_val(tokens);
        state.allocations(&mut |allocation| bytes_alone += allocation.bytes);
        if bytes_alone > self.budget_bytes {
            return;
        }
        let mut inner = self.lock();
        inner.entries.insert(tokens, state);
        inner.evict_down_to(self.budget_bytes);
    }

    fn predictions(&self, tokens: &[Token], top: usize) -> Vec<Prediction> {
        self.lock().entries.predictions(tokens, top)
    }

    fn insert_predictions(&self, tokens: &[Token], predictions: &[Prediction]) {
        let mut inner = self.lock();
        inner.entries.insert_predictions(tokens, predictions);
        inner.evict_down_to(self.budget_bytes);
    }
}

impl<S: State> fmt::Debug for StateCache<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StateCache")
            .field("budget", &self.budget_bytes)
            .field("stats", &self.stats())
            .finish()
    }
}
