//! The tier in memory: its lock, its budget, its counters, and the holds that suspend eviction.

use std::fmt;
use std::sync::{Arc, Mutex};

use furcate_core::{Lookup, Prediction, State, Token};

use crate::entries::{Entries, Key, Salt};
use crate::footprint::bytes_alone;
use crate::stats::CacheStats;
use crate::sync::lock;

pub(crate) struct MemoryTier<S> {
    inner: Mutex<Inner<S>>,
    pub budget_bytes: usize,
}

struct Inner<S> {
    entries: Entries<S>,
    /// Only the counts of lookups and evictions are kept up to date.
    counters: CacheStats,
}

/// Keeps a state in a [`StateCache`](crate::StateCache) until it is dropped. Meanwhile the state is
/// never evicted, and its memory is outside the budget.
#[must_use = "dropping a hold lets its state be evicted"]
pub struct Hold<S: State> {
    memory: Arc<MemoryTier<S>>,
    key: Key,
    state: S,
}

impl<S: State> MemoryTier<S> {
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

    pub fn add_counters(&self, stats: &mut CacheStats) {
        let inner = lock(&self.inner);
        stats.states += inner.entries.len();
        stats.bytes += inner.entries.bytes();
        stats.held_bytes += inner.entries.held_bytes();
        stats.lookups += inner.counters.lookups;
        stats.hits += inner.counters.hits;
        stats.reused_tokens += inner.counters.reused_tokens;
        stats.evictions += inner.counters.evictions;
    }

    pub fn reusable(&self, salt: &Salt, tokens: &[Token]) -> usize {
        let search = lock(&self.inner).entries.search(salt, tokens);
        search.hit.map_or(0, |hit| hit.state.len())
    }

    pub fn clear(&self) {
        let mut inner = lock(&self.inner);
        while inner.entries.remove_oldest() {}
    }

    pub fn lookup(&self, salt: &Salt, tokens: &[Token]) -> Lookup<S> {
        let mut inner = lock(&self.inner);
        inner.counters.lookups += 1;
        let search = inner.entries.search(salt, tokens);
        let Some(hit) = search.hit else {
            return Lookup::new(None, search.shared);
        };
        inner.counters.hits += 1;
        inner.counters.reused_tokens += hit.state.len();
        // All prompts share their first few tokens, and that must not keep a long entry alive.
        let uses_half_of_entry = 2 * hit.state.len() >= hit.entry.tokens.len();
        if uses_half_of_entry {
            inner.entries.mark_used(&hit.entry);
        }
        Lookup::new(Some(hit.state), search.shared)
    }

    pub fn insert(&self, salt: &Salt, tokens: &[Token], state: &S) {
        if self.fits_alone(tokens, state) {
            let mut inner = lock(&self.inner);
            inner.entries.insert(salt, tokens, state);
            inner.evict_down_to(self.budget_bytes);
        }
    }

    /// A state that would not fit even alone must not evict the others.
    fn fits_alone(&self, tokens: &[Token], state: &S) -> bool {
        size_of_val(tokens) + bytes_alone(state) <= self.budget_bytes
    }

    pub fn predictions(&self, salt: &Salt, tokens: &[Token], top: usize) -> Vec<Prediction> {
        lock(&self.inner).entries.predictions(salt, tokens, top)
    }

    pub fn insert_predictions(&self, salt: &Salt, tokens: &[Token], predictions: &[Prediction]) {
        let mut inner = lock(&self.inner);
        inner.entries.insert_predictions(salt, tokens, predictions);
        inner.evict_down_to(self.budget_bytes);
    }

    pub fn hold(self: &Arc<Self>, salt: &Salt, tokens: &[Token], state: &S) -> Hold<S> {
        let entries = &mut lock(&self.inner).entries;
        let key = entries.insert(salt, tokens, state);
        self.hold_entry(entries, key)
    }

    /// Holds the entry that a lookup of `tokens` would use.
    pub fn hold_longest(self: &Arc<Self>, salt: &Salt, tokens: &[Token]) -> Option<Hold<S>> {
        let entries = &mut lock(&self.inner).entries;
        let key = entries.search(salt, tokens).hit?.entry;
        Some(self.hold_entry(entries, key))
    }

    fn hold_entry(self: &Arc<Self>, entries: &mut Entries<S>, key: Key) -> Hold<S> {
        Hold {
            memory: self.clone(),
            state: entries.hold(&key),
            key,
        }
    }
}

impl<S: State> Inner<S> {
    fn evict_down_to(&mut self, budget_bytes: usize) {
        while self.entries.bytes() - self.entries.held_bytes() > budget_bytes
            && self.entries.remove_oldest()
        {
            self.counters.evictions += 1;
        }
    }
}

impl<S: State> Hold<S> {
    /// The state that is held.
    pub fn state(&self) -> &S {
        &self.state
    }

    /// The tokens that it has read.
    pub fn tokens(&self) -> &[Token] {
        &self.key.tokens
    }
}

impl<S: State> Drop for Hold<S> {
    fn drop(&mut self) {
        let is_kept = self.memory.fits_alone(&self.key.tokens, &self.state);
        let mut inner = lock(&self.memory.inner);
        inner.entries.release(&self.key, is_kept);
        inner.evict_down_to(self.memory.budget_bytes);
    }
}

impl<S: State> fmt::Debug for Hold<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hold")
            .field("tokens", &self.tokens().len())
            .finish_non_exhaustive()
    }
}
