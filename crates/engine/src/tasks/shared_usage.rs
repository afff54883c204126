//! Divides the token counts of merged tries among the requests that share them.

/// A number of tokens in a decider's tries.
#[derive(Clone, Copy, Default)]
pub(super) struct TrieTokens {
    pub all: usize,
    /// Those in the first trie, which has the texts. Only these can count as cached.
    pub first: usize,
}

/// How many more or fewer tokens a batch computed than it planned. A shared token belongs to no
/// one request, so the difference is counted for the requests in their order, until none is left.
pub(super) struct SharedUsage {
    /// Recomputation adds tokens, and the prefix cache spares some.
    extra_tokens: isize,
    /// The tokens of the first trie that came from the prefix cache.
    cached_tokens: usize,
}

impl SharedUsage {
    pub fn new(planned: TrieTokens, computed: TrieTokens) -> Self {
        Self {
            extra_tokens: computed.all as isize - planned.all as isize,
            cached_tokens: planned.first.saturating_sub(computed.first),
        }
    }

    /// The computed tokens of the next request.
    pub fn take_computed(&mut self, planned: TrieTokens) -> usize {
        let computed = planned.all.saturating_add_signed(self.extra_tokens);
        self.extra_tokens -= computed as isize - planned.all as isize;
        computed
    }

    /// The cached tokens of the next request.
    pub fn take_cached(&mut self, planned: TrieTokens) -> usize {
        let cached = self.cached_tokens.min(planned.first);
        self.cached_tokens -= cached;
        cached
    }
}

#[test]
fn the_first_requests_get_the_difference_and_only_texts_count_as_cached() {
    let request = TrieTokens { all: 50, first: 30 };
    let planned = TrieTokens {
        all: 100,
        first: 60,
    };
    // The cache had 40 tokens of the texts, and 15 of the prompts that measure a bias.
    let computed = TrieTokens { all: 45, first: 20 };
    let mut usage = SharedUsage::new(planned, computed);
    assert_eq!([0, 1].map(|_| usage.take_computed(request)), [0, 45]);
    assert_eq!([0, 1].map(|_| usage.take_cached(request)), [30, 10]);
}
