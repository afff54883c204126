//! Keyed randomness: a value depends on its key, and not on what was drawn before.
//!
//! The algorithm is SplitMix64, written out because seeded results must not change with the
//! version of a library.

use std::hash::{BuildHasher, RandomState};

use crate::token::Token;

/// Mixes `value` into `key`.
#[inline]
pub const fn mix(key: u64, value: u64) -> u64 {
    let mut z = key.wrapping_add(value.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// A repeatable sequence of random numbers.
#[derive(Clone, Debug)]
pub struct Stream {
    key: u64,
    drawn: u64,
}

impl Stream {
    /// The stream of `seed`.
    pub fn new(seed: u64) -> Self {
        Self {
            key: mix(0, seed),
            drawn: 0,
        }
    }

    /// The next value below `bound`, which must not be zero.
    pub fn below(&mut self, bound: usize) -> usize {
        self.drawn += 1;
        (mix(self.key, self.drawn) % bound as u64) as usize
    }

    /// The next `count` token ids below `vocab_size`.
    pub fn tokens(&mut self, count: usize, vocab_size: usize) -> Vec<Token> {
        (0..count)
            .map(|_| self.below(vocab_size) as Token)
            .collect()
    }
}

/// A seed that differs from call to call. It has 32 bits, so that it survives tools that read JSON
/// numbers as doubles.
pub fn fresh_seed() -> u64 {
    RandomState::new().hash_one(()) >> 32
}
