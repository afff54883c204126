//! The prefix cache as jobs share it: a tier in memory, perhaps one on disk, and a salt.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use furcate_core::{Lookup, Model, Prediction, Result, State, StateStore, Token};

use crate::disk::{DiskOptions, DiskTier};
use crate::entries::Salt;
use crate::memory::{Hold, MemoryTier};
use crate::stats::CacheStats;

/// Numbers the models that share a cache's memory with its first.
static NEXT_MODEL: AtomicU64 = AtomicU64::new(1);

/// Keeps a model's states under a byte budget, and evicts the least recently used.
///
/// Memory that several states share is counted once. Clones share their states.
#[derive(Clone)]
pub struct StateCache<S> {
    memory: Arc<MemoryTier<S>>,
    disk: Option<Arc<DiskTier<S>>>,
    model: u64,
    salt: Salt,
    /// The model and the salt together. On disk, the model has a key instead.
    scope: Salt,
}

impl<S: State> StateCache<S> {
    /// An empty cache that holds at most `budget_bytes`.
    pub fn new(budget_bytes: usize) -> Self {
        Self {
            memory: Arc::new(MemoryTier::new(budget_bytes)),
            disk: None,
            model: 0,
            salt: Salt::default(),
            scope: scope(0, ""),
        }
    }

    /// The same cache as one tenant sees it. A state serves only the salt that it was offered
    /// under, so no tenant can tell from timings what another has sent. The default salt is empty.
    #[must_use]
    pub fn with_salt(&self, salt: &str) -> Self {
        Self {
            salt: salt.into(),
            scope: scope(self.model, salt),
            ..self.clone()
        }
    }

    /// A cache for another model or adapter. It has the same memory, budget and counters, but none
    /// of this one's states, and no tier on disk.
    #[must_use]
    #[doc(hidden)]
    pub fn for_another_model(&self) -> Self {
        let model = NEXT_MODEL.fetch_add(1, Ordering::Relaxed);
        Self {
            disk: None,
            model,
            scope: scope(model, &self.salt),
            ..self.clone()
        }
    }

    /// Whether a state that is offered to `other` can be found here.
    #[doc(hidden)]
    pub fn shares_states_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.memory, &other.memory) && self.scope == other.scope
    }

    /// Its counters.
    pub fn stats(&self) -> CacheStats {
        Self::total_stats([self].into_iter())
    }

    /// The counters of several caches together. A tier that they share counts once.
    #[doc(hidden)]
    pub fn total_stats<'a>(caches: impl Iterator<Item = &'a Self>) -> CacheStats {
        let mut memories = HashSet::new();
        let mut disks = HashSet::new();
        let mut total = CacheStats::default();
        for cache in caches {
            if memories.insert(Arc::as_ptr(&cache.memory)) {
                cache.memory.add_counters(&mut total);
            }
            if let Some(disk) = &cache.disk
                && disks.insert(Arc::as_ptr(disk))
            {
                disk.add_counters(&mut total);
            }
        }
        total
    }

    /// How many of `tokens` a lookup would serve. This does not count as a use.
    pub fn reusable(&self, tokens: &[Token]) -> usize {
        self.memory.reusable(&self.scope, tokens)
    }

    /// Drops every state in memory that is not held, under all salts and of all models.
    pub fn clear(&self) {
        self.memory.clear();
    }

    /// Adds the state that has read `tokens`, whatever its size, and keeps it until the hold ends.
    ///
    /// # Panics
    ///
    /// If the state has not read as many tokens.
    pub fn hold(&self, tokens: &[Token], state: &S) -> Hold<S> {
        assert_eq!(state.len(), tokens.len(), "the state has read other tokens");
        self.offer_to_disk(tokens, state);
        self.memory.hold(&self.scope, tokens, state)
    }

    fn offer_to_disk(&self, tokens: &[Token], state: &S) {
        if let Some(disk) = &self.disk {
            disk.offer(&self.salt, tokens, state, self.memory.budget_bytes);
        }
    }
}

/// The number ends at the slash, so no salt can stand for another model.
fn scope(model: u64, salt: &str) -> Salt {
    format!("{model}/{salt}").into()
}

/// The tier on disk. A lookup runs within a pass, so it never reads the disk: `load` does.
impl<S: State> StateCache<S> {
    /// The same cache, which also writes the states that it is offered into a folder.
    ///
    /// It fails only if `model` has no [codec](Model::codec), or no key. A folder that cannot be
    /// used gives a warning. Dropping the last clone waits until all states are written.
    pub fn with_disk(
        &self,
        model: impl Model<State = S> + 'static,
        options: &DiskOptions,
    ) -> Result<Self> {
        Ok(Self {
            disk: DiskTier::open(Box::new(model), options)?.map(Arc::new),
            ..self.clone()
        })
    }

    /// The same cache, in memory alone.
    #[must_use]
    #[doc(hidden)]
    pub fn without_disk(&self) -> Self {
        Self {
            disk: None,
            ..self.clone()
        }
    }

    /// Whether it has a tier on disk.
    #[doc(hidden)]
    pub fn has_disk(&self) -> bool {
        self.disk.is_some()
    }

    /// Whether [`load`](Self::load) would read a state. This only looks for files.
    #[doc(hidden)]
    pub fn would_load(&self, tokens: &[Token]) -> bool {
        let disk = self.disk.as_ref();
        disk.is_some_and(|disk| disk.would_load(&self.salt, tokens, self.reusable(tokens)))
    }

    /// Brings the longest stored prefix of `tokens` into memory, unless computing it would be faster.
    ///
    /// It holds the state that a lookup then finds. Keep that until your job has started from it.
    pub fn load(&self, tokens: &[Token]) -> Option<Hold<S>> {
        let disk = self.disk.as_ref();
        match disk.and_then(|disk| disk.load(&self.salt, tokens, self.reusable(tokens))) {
            Some(state) => Some(
                self.memory
                    .hold(&self.scope, &tokens[..state.len()], &state),
            ),
            None => self.memory.hold_longest(&self.scope, tokens),
        }
    }

    /// Says how long a pass took, from which it learns when computing is faster than loading.
    #[doc(hidden)]
    pub fn note_pass(&self, tokens: usize, elapsed: Duration) {
        if let Some(disk) = &self.disk {
            disk.note_pass(tokens, elapsed);
        }
    }

    /// Waits until the states that were offered so far are written.
    pub fn flush(&self) {
        if let Some(disk) = &self.disk {
            disk.flush();
        }
    }
}

impl<S: State> StateStore<S> for StateCache<S> {
    fn lookup(&self, tokens: &[Token]) -> Lookup<S> {
        self.memory.lookup(&self.scope, tokens)
    }

    fn insert(&self, tokens: &[Token], state: &S) {
        if !tokens.is_empty() && state.len() == tokens.len() {
            self.memory.insert(&self.scope, tokens, state);
            self.offer_to_disk(tokens, state);
        }
    }

    fn predictions(&self, tokens: &[Token], top: usize) -> Vec<Prediction> {
        self.memory.predictions(&self.scope, tokens, top)
    }

    fn insert_predictions(&self, tokens: &[Token], predictions: &[Prediction]) {
        self.memory
            .insert_predictions(&self.scope, tokens, predictions);
    }
}

impl<S: State> fmt::Debug for StateCache<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StateCache")
            .field("budget", &self.memory.budget_bytes)
            .field("stats", &self.stats())
            .finish()
    }
}
