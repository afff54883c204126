//! The states in memory, indexed by their salt and tokens, and by their last use.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use furcate_core::{Prediction, State, Token};

use crate::footprint::Footprint;
use crate::predictions::PredictionCache;
use crate::sequences::{Sequence, SequenceMap, longest_prefix, nearest};

/// Entries with different salts never serve each other. The default is empty.
pub(crate) type Salt = Arc<str>;

/// Names an entry.
#[derive(Clone)]
pub(crate) struct Key {
    pub salt: Salt,
    pub tokens: Sequence,
}

pub(crate) struct Entries<S> {
    tenants: HashMap<Salt, Tenant<S>>,
    /// The entries that may be evicted, which are those without a hold.
    by_last_use: BTreeMap<u64, Key>,
    /// Counts the uses. It starts from one, so a new entry's `last_use` of zero is no other's.
    clock: u64,
    count: usize,
    all_states: Footprint,
    held_states: Footprint,
    /// The memory of the tokens and the predictions.
    other_bytes: usize,
}

/// The entries of one salt.
struct Tenant<S> {
    by_tokens: SequenceMap<Entry<S>>,
    /// Only some entries have predictions, which are evicted with them.
    predictions: PredictionCache,
}

struct Entry<S> {
    state: S,
    last_use: u64,
    holds: usize,
}

/// What the cache can do for a sequence.
pub(crate) struct Search<S> {
    /// The longest prefix that the sequence shares with any entry.
    pub shared: usize,
    pub hit: Option<Hit<S>>,
}

pub(crate) struct Hit<S> {
    pub state: S,
    /// The entry that the state comes from. It may have been cut back from that.
    pub entry: Key,
}

impl<S: State> Entries<S> {
    pub fn new() -> Self {
        Self {
            tenants: HashMap::new(),
            by_last_use: BTreeMap::new(),
            clock: 0,
            count: 0,
            all_states: Footprint::default(),
            held_states: Footprint::default(),
            other_bytes: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.count
    }

    /// The memory of the states, their tokens and their predictions.
    pub fn bytes(&self) -> usize {
        self.all_states.bytes() + self.other_bytes
    }

    pub fn held_bytes(&self) -> usize {
        self.held_states.bytes()
    }

    /// Finds the state that has read the longest prefix of `tokens`.
    pub fn search(&self, salt: &Salt, tokens: &[Token]) -> Search<S> {
        let miss = Search {
            shared: 0,
            hit: None,
        };
        let Some(Tenant { by_tokens, .. }) = self.tenants.get(salt) else {
            return miss;
        };
        let Some(nearest) = nearest(by_tokens, tokens) else {
            return miss;
        };
        let shared = nearest.shared;
        let whole = longest_prefix(by_tokens, &tokens[..shared]);
        let whole_length = whole.as_ref().map_or(0, |found| found.sequence.len());
        let hit_in = |sequence: &Sequence, state| Hit {
            state,
            entry: Key {
                salt: salt.clone(),
                tokens: sequence.clone(),
            },
        };

        // A state that was cut back cannot be read as a root, so it is used only if it is longer.
        let hit = if shared > whole_length
            && let Some(state) = nearest.value.state.prefix(shared)
        {
            Some(hit_in(nearest.sequence, state))
        } else {
            whole.map(|found| hit_in(found.sequence, found.value.state.clone()))
        };
        Search { shared, hit }
    }

    /// Adds a state, unless it has one for `tokens`. Either way, that entry counts as used.
    pub fn insert(&mut self, salt: &Salt, tokens: &[Token], state: &S) -> Key {
        let tenant = self.tenants.entry(salt.clone()).or_insert_with(|| Tenant {
            by_tokens: BTreeMap::new(),
            predictions: PredictionCache::default(),
        });
        let sequence = match tenant.by_tokens.get_key_value(tokens) {
            Some((sequence, _)) => sequence.clone(),
            None => {
                self.count += 1;
                self.other_bytes += size_of_val(tokens);
                self.all_states.add(state);
                let entry = Entry {
                    state: state.clone(),
                    last_use: 0,
                    holds: 0,
                };
                let sequence = Sequence::from(tokens);
                tenant.by_tokens.insert(sequence.clone(), entry);
                sequence
            }
        };
        let key = Key {
            salt: salt.clone(),
            tokens: sequence,
        };
        self.mark_used(&key);
        key
    }

    pub fn mark_used(&mut self, key: &Key) {
        let entry = entry_at(&mut self.tenants, key);
        if entry.holds == 0 {
            self.clock += 1;
            self.by_last_use.remove(&entry.last_use);
            self.by_last_use.insert(self.clock, key.clone());
            entry.last_use = self.clock;
        }
    }

    /// Keeps an entry from being evicted, and returns its state.
    pub fn hold(&mut self, key: &Key) -> S {
        let entry = entry_at(&mut self.tenants, key);
        entry.holds += 1;
        self.by_last_use.remove(&entry.last_use);
        self.held_states.add(&entry.state);
        entry.state.clone()
    }

    /// Ends one hold. After the last, the entry counts as used, or goes if it is not `kept`.
    pub fn release(&mut self, key: &Key, kept: bool) {
        let entry = entry_at(&mut self.tenants, key);
        entry.holds -= 1;
        self.held_states.remove(&entry.state);
        if kept {
            self.mark_used(key);
        } else if entry.holds == 0 {
            self.remove(key);
        }
    }

    /// Removes the least recently used entry, and says whether there was one.
    pub fn remove_oldest(&mut self) -> bool {
        let Some((_, key)) = self.by_last_use.pop_first() else {
            return false;
        };
        self.remove(&key);
        true
    }

    fn remove(&mut self, key: &Key) {
        let tenant = self.tenants.get_mut(&key.salt).expect(KEY_IS_LIVE);
        let entry = tenant.by_tokens.remove(&key.tokens).expect(KEY_IS_LIVE);
        self.count -= 1;
        self.other_bytes -= size_of_val::<[Token]>(&key.tokens);
        self.other_bytes -= tenant.predictions.remove(&key.tokens);
        self.all_states.remove(&entry.state);
        if tenant.by_tokens.is_empty() {
            self.tenants.remove(&key.salt);
        }
    }

    pub fn predictions(&self, salt: &Salt, tokens: &[Token], top_count: usize) -> Vec<Prediction> {
        match self.tenants.get(salt) {
            Some(tenant) => tenant.predictions.get(tokens, top_count),
            None => Vec::new(),
        }
    }

    /// Adds predictions to the entry for `tokens`, if there is one.
    pub fn insert_predictions(
        &mut self,
        salt: &Salt,
        tokens: &[Token],
        predictions: &[Prediction],
    ) {
        if let Some(tenant) = self.tenants.get_mut(salt)
            && let Some((sequence, _)) = tenant.by_tokens.get_key_value(tokens)
        {
            self.other_bytes += tenant.predictions.insert(sequence, predictions);
        }
    }
}

const KEY_IS_LIVE: &str = "a key is used only under the lock that found it, or while it is held";

fn entry_at<'a, S>(tenants: &'a mut HashMap<Salt, Tenant<S>>, key: &Key) -> &'a mut Entry<S> {
    let tenant = tenants.get_mut(&key.salt).expect(KEY_IS_LIVE);
    tenant.by_tokens.get_mut(&key.tokens).expect(KEY_IS_LIVE)
}
