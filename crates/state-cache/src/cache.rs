use std::collections::{BTreeMap, HashMap, hash_map};
use std::fmt;
use std::ops::Bound::{Included, Unbounded};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use furcate_core::{Lookup, Prediction, State, StateStore, Token};

use crate::predicted::{Predicted, nearest};

/// Keeps one model's states under a byte budget, and evicts the least recently used.
///
/// Memory that several states share is counted once.
pub struct StateCache<S> {
    inner: Mutex<Inner<S>>,
    budget: usize,
}

/// What a [`StateCache`] holds, and how well it has served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// How often it was asked.
    pub lookups: usize,
    /// How often it had a state.
    pub hits: usize,
    /// The tokens that those states had read.
    pub reused_tokens: usize,
    /// The states that it gave up for room.
    pub evictions: usize,
    /// The states that it holds.
    pub states: usize,
    /// Their size.
    pub bytes: usize,
}

struct Inner<S> {
    /// Sorted sequences serve as a trie: the one that shares most with a query is next to it.
    entries: BTreeMap<Arc<[Token]>, Entry<S>>,
    by_last_use: BTreeMap<u64, Arc<[Token]>>,
    /// For some of the entries.
    predicted: Predicted,
    clock: u64,
    /// How many entries hold each allocation.
    holders: HashMap<usize, usize>,
    stats: CacheStats,
}

struct Entry<S> {
    state: S,
    last_use: u64,
}

impl<S: State> StateCache<S> {
    /// An empty cache that holds at most `budget` bytes.
    pub fn new(budget: usize) -> Self {
        let inner = Inner {
            entries: BTreeMap::new(),
            by_last_use: BTreeMap::new(),
            predicted: Predicted::default(),
            clock: 0,
            holders: HashMap::new(),
            stats: CacheStats::default(),
        };
        Self {
            inner: Mutex::new(inner),
            budget,
        }
    }

    /// Its counters.
    pub fn stats(&self) -> CacheStats {
        let inner = self.lock();
        CacheStats {
            states: inner.entries.len(),
            ..inner.stats
        }
    }

    /// How many of `tokens` a lookup would serve. This counts as no use.
    pub fn reusable(&self, tokens: &[Token]) -> usize {
        self.lock()
            .find(tokens)
            .1
            .map_or(0, |(state, _)| state.len())
    }

    /// Drops every state.
    pub fn clear(&self) {
        let mut inner = self.lock();
        while inner.remove_oldest() {}
    }

    fn lock(&self) -> MutexGuard<'_, Inner<S>> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<S: State> StateStore<S> for StateCache<S> {
    fn lookup(&self, tokens: &[Token]) -> Lookup<S> {
        let mut inner = self.lock();
        let (shared, found) = inner.find(tokens);
        inner.stats.lookups += 1;
        let state = found.map(|(state, key)| {
            inner.stats.hits += 1;
            inner.stats.reused_tokens += state.len();
            // Every prompt starts alike, and that must not keep a long state alive.
            if 2 * state.len() >= key.len() {
                inner.touch(&key);
            }
            state
        });
        Lookup::new(state, shared)
    }

    fn insert(&self, tokens: &[Token], state: &S) {
        let mut alone = size_of_val(tokens);
        state.allocations(&mut |allocation| alone += allocation.bytes);
        if tokens.is_empty() || state.len() != tokens.len() || alone > self.budget {
            return;
        }
        let mut inner = self.lock();
        if !inner.entries.contains_key(tokens) {
            inner.add(tokens, state);
        }
        inner.touch(tokens);
        inner.shrink(self.budget);
    }

    fn predictions(&self, tokens: &[Token], top: usize) -> Vec<Prediction> {
        self.lock().predicted.get(tokens, top)
    }

    fn insert_predictions(&self, tokens: &[Token], predictions: &[Prediction]) {
        let inner = &mut *self.lock();
        if let Some((key, _)) = inner.entries.get_key_value(tokens) {
            inner.stats.bytes += inner.predicted.insert(key, predictions);
            inner.shrink(self.budget);
        }
    }
}

/// A state, and the sequence of the entry that it came from.
type Found<S> = (S, Arc<[Token]>);

impl<S: State> Inner<S> {
    /// How many of `tokens` begin some sequence, and the state that has read the most of them.
    fn find(&self, tokens: &[Token]) -> (usize, Option<Found<S>>) {
        let nearest = nearest(&self.entries, tokens);
        let shared = nearest.map_or(0, |(.., shared)| shared);
        let whole = self
            .longest_prefix(&tokens[..shared])
            .map(|key| (self.entries[&key].state.clone(), key));
        // A state that ends at the right place is better than a cut one, which cannot be read.
        let cut = nearest.filter(|_| shared > whole.as_ref().map_or(0, |(state, _)| state.len()));
        (
            shared,
            cut.and_then(|(key, entry, _)| Some((entry.state.prefix(shared)?, key.clone())))
                .or(whole),
        )
    }

    fn shrink(&mut self, budget: usize) {
        while self.stats.bytes > budget && self.remove_oldest() {
            self.stats.evictions += 1;
        }
    }

    fn up_to(&self, tokens: &[Token]) -> Option<&Arc<[Token]>> {
        Some(
            self.entries
                .range::<[Token], _>((Unbounded, Included(tokens)))
                .next_back()?
                .0,
        )
    }

    /// The longest sequence that `tokens` starts with.
    fn longest_prefix(&self, mut tokens: &[Token]) -> Option<Arc<[Token]>> {
        loop {
            let key = self.up_to(tokens)?;
            match furcate_core::common_length(key, tokens) {
                shared if shared == key.len() => return Some(key.clone()),
                shared => tokens = &tokens[..shared],
            }
        }
    }

    fn add(&mut self, tokens: &[Token], state: &S) {
        self.stats.bytes += size_of_val(tokens);
        state.allocations(&mut |allocation| {
            let holders = self.holders.entry(allocation.id).or_insert_with(|| {
                self.stats.bytes += allocation.bytes;
                0
            });
            *holders += 1;
        });
        self.entries.insert(
            tokens.into(),
            Entry {
                state: state.clone(),
                last_use: 0,
            },
        );
    }

    fn touch(&mut self, tokens: &[Token]) {
        let mut found = self
            .entries
            .range_mut::<[Token], _>((Included(tokens), Included(tokens)));
        if let Some((key, entry)) = found.next() {
            self.clock += 1;
            self.by_last_use
                .remove(&std::mem::replace(&mut entry.last_use, self.clock));
            self.by_last_use.insert(self.clock, key.clone());
        }
    }

    fn remove_oldest(&mut self) -> bool {
        let oldest = self.by_last_use.pop_first();
        let Some((key, entry)) = oldest.and_then(|(_, key)| self.entries.remove_entry(&key)) else {
            return false;
        };
        self.stats.bytes -= size_of_val(&*key) + self.predicted.remove(&key);
        entry.state.allocations(&mut |allocation| {
            if let hash_map::Entry::Occupied(mut holders) = self.holders.entry(allocation.id) {
                *holders.get_mut() -= 1;
                if *holders.get() == 0 {
                    holders.remove();
                    self.stats.bytes -= allocation.bytes;
                }
            }
        });
        true
    }
}

impl<S: State> fmt::Debug for StateCache<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StateCache")
            .field("budget", &self.budget)
            .field("stats", &self.stats())
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use furcate_core::{Allocation, common_length};
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Holds 96 bytes for each token, shared by all states that start alike.
    #[derive(Clone, Debug)]
    struct Fake {
        tokens: Vec<Token>,
        cuttable: bool,
    }

    impl State for Fake {
        fn len(&self) -> usize {
            self.tokens.len()
        }

        fn prefix(&self, len: usize) -> Option<Self> {
            (self.cuttable || len == self.len()).then(|| Self {
                tokens: self.tokens[..len].to_vec(),
                ..*self
            })
        }

        fn allocations(&self, visit: &mut dyn FnMut(Allocation)) {
            let mut id = 0;
            for &token in &self.tokens {
                id = id * 10 + token as usize + 1;
                visit(Allocation::new(id, 96));
            }
        }
    }

    fn insert(cache: &StateCache<Fake>, tokens: &[Token], cuttable: bool) {
        cache.insert(
            tokens,
            &Fake {
                tokens: tokens.to_vec(),
                cuttable,
            },
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_lookup_finds_the_longest_usable_prefix(
            stored in vec(vec(0..2u32, 1..7), 0..12),
            query in vec(0..2u32, 0..8),
            cuttable: bool,
        ) {
            let cache = StateCache::new(usize::MAX);
            stored.iter().for_each(|tokens| insert(&cache, tokens, cuttable));
            let shared = stored.iter().map(|tokens| common_length(tokens, &query)).max().unwrap_or(0);
            let whole = stored.iter().filter(|tokens| query.starts_with(tokens)).map(Vec::len).max();
            let found = cache.lookup(&query);
            prop_assert_eq!(found.shared, shared);
            let usable = if cuttable { shared } else { whole.unwrap_or(0) };
            prop_assert_eq!(&found.state.map_or(Vec::new(), |state| state.tokens), &query[..usable]);
        }

        #[test]
        fn the_budget_holds_and_nothing_leaks(stored in vec(vec(0..3u32, 1..7), 0..30), budget in 0..2000usize) {
            let cache = StateCache::new(budget);
            for tokens in &stored {
                insert(&cache, tokens, false);
                prop_assert!(cache.stats().bytes <= budget);
            }
            cache.clear();
            prop_assert_eq!((cache.stats().bytes, cache.stats().states), (0, 0));
        }
    }

    #[test]
    fn shared_memory_counts_once() {
        let cache = StateCache::new(usize::MAX);
        insert(&cache, &[1, 2, 3], false);
        insert(&cache, &[1, 2, 4], false);
        assert_eq!(cache.stats().bytes, 4 * 96 + 6 * 4);
    }

    #[test]
    fn the_least_recently_used_goes_first_and_a_giant_evicts_nothing() {
        let cache = StateCache::new(200);
        let has = |token| cache.lookup(&[token]).state.is_some();
        insert(&cache, &[1], false);
        insert(&cache, &[2], false);
        assert!(has(1));
        insert(&cache, &[3], false);
        insert(&cache, &[4, 5, 6], false);
        assert_eq!([has(1), has(2), has(3), has(4)], [true, false, true, false]);
        let stats = cache.stats();
        assert_eq!(
            (
                stats.lookups,
                stats.hits,
                stats.reused_tokens,
                stats.evictions
            ),
            (5, 3, 3, 1)
        );
    }
}
