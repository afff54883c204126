//! Tests of lookups, of the byte budget and of eviction.

use furcate_core::{Allocation, State, StateStore, Token, common_length};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::cache::StateCache;

const BYTES_PER_TOKEN: usize = 96;

/// Holds an allocation for each token, shared by all states that start alike.
#[derive(Clone, Debug)]
struct FakeState {
    tokens: Vec<Token>,
    cuttable: bool,
}

impl State for FakeState {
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
            visit(Allocation::new(id, BYTES_PER_TOKEN));
        }
    }
}

/// Inserts a state that cannot be cut back.
fn insert(cache: &StateCache<FakeState>, tokens: &[Token]) {
    let state = FakeState {
        tokens: tokens.to_vec(),
        cuttable: false,
    };
    cache.insert(tokens, &state);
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
        for tokens in &stored {
            let state = FakeState { tokens: tokens.clone(), cuttable };
            cache.insert(tokens, &state);
        }
        let shared = stored.iter().map(|tokens| common_length(tokens, &query)).max().unwrap_or(0);
        let whole = stored.iter().filter(|tokens| query.starts_with(tokens)).map(Vec::len).max();
        let found = cache.lookup(&query);
        prop_assert_eq!(found.shared, shared);
        let usable = if cuttable { shared } else { whole.unwrap_or(0) };
        prop_assert_eq!(&found.state.map_or(Vec::new(), |state| state.tokens), &query[..usable]);
    }

    #[test]
    fn the_budget_holds_and_nothing_leaks(
        stored in vec(vec(0..3u32, 1..7), 0..30),
        budget in 0..2000usize,
    ) {
        let cache = StateCache::new(budget);
        for (index, tokens) in stored.iter().enumerate() {
            insert(&cache.with_salt(["", "a"][index % 2]), tokens);
            prop_assert!(cache.stats().bytes <= budget);
        }
        cache.clear();
        prop_assert_eq!(cache.stats().bytes, 0);
        prop_assert_eq!(cache.stats().states, 0);
    }
}

#[test]
fn shared_memory_counts_once() {
    let cache = StateCache::new(usize::MAX);
    insert(&cache, &[1, 2, 3]);
    insert(&cache, &[1, 2, 4]);
    assert_eq!(
        cache.stats().bytes,
        4 * BYTES_PER_TOKEN + 6 * size_of::<Token>()
    );
}

#[test]
fn the_least_recently_used_goes_first_and_a_giant_evicts_nothing() {
    let cache = StateCache::new(200);
    let has = |token| cache.lookup(&[token]).state.is_some();
    insert(&cache, &[1]);
    insert(&cache, &[2]);
    assert!(has(1));
    insert(&cache, &[3]);
    insert(&cache, &[4, 5, 6]);
    assert_eq!([has(1), has(2), has(3), has(4)], [true, false, true, false]);
    let stats = cache.stats();
    assert_eq!(stats.lookups, 5);
    assert_eq!(stats.hits, 3);
    assert_eq!(stats.reused_tokens, 3);
    assert_eq!(stats.evictions, 1);
}

#[test]
fn a_held_state_is_outside_the_budget_until_its_last_hold_ends() {
    let cache = StateCache::new(250);
    let has = |tokens: &[Token]| cache.reusable(tokens) == tokens.len();
    let giant = FakeState {
        tokens: vec![1, 2, 3],
        cuttable: false,
    };
    let first_hold = cache.hold(&giant.tokens, &giant);
    let second_hold = cache.hold(&giant.tokens, &giant);
    for token in 4..9 {
        insert(&cache, &[token]);
    }
    drop(first_hold);
    assert!(has(&giant.tokens) && has(&[7]) && has(&[8]) && !has(&[6]));
    drop(second_hold);
    assert!(!has(&giant.tokens) && has(&[7]) && has(&[8]));
    assert_eq!(cache.stats().held_bytes, 0);
}
