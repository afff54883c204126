//! Hashes the last few tokens to rows of an n-gram table, as transformers does.

use furcate_core::Token;
use furcate_core::random::mix;

use super::qwen4::{HashSeed, NGramConfig, NGramHash};

/// How far the seeds of two successive layers lie apart.
const LAYER_SEED_STRIDE: u64 = 10_007;

impl NGramHash {
    /// The heads' sizes are successive primes from `min_rows` on, after those of earlier layers.
    pub fn derive(config: &NGramConfig, vocab_size: usize, source: HashSeed) -> Self {
        let seed = source
            .seed
            .wrapping_add(LAYER_SEED_STRIDE * source.layers_before as u64);
        // The multipliers are odd, and so small that multiplying one by a token cannot overflow.
        let bound = i64::MAX as u64 / vocab_size as u64 / 2;
        let multipliers = (1..=config.max_length as u64)
            .map(|index| 2 * (mix(seed, index) % bound) as i64 + 1)
            .collect();

        let primes = (source.min_rows.max(2)..).filter(|&number| is_prime(number));
        let heads = config.head_count();
        let mut sizes = Vec::new();
        let mut offsets = Vec::new();
        for prime in primes.skip(source.layers_before * heads).take(heads) {
            offsets.push(sizes.iter().sum::<i64>());
            sizes.push(prime as i64);
        }
        Self {
            multipliers,
            sizes,
            offsets,
        }
    }

    /// Whether it has the config's heads, and stays within a table of `table_rows`.
    pub fn fits(&self, config: &NGramConfig, table_rows: usize) -> bool {
        let is_in_table = |(&size, &offset): (&i64, &i64)| {
            size > 0
                && offset >= 0
                && size
                    .checked_add(offset)
                    .is_some_and(|end| end as usize <= table_rows)
        };
        self.multipliers.len() == config.max_length
            && self.sizes.len() == config.head_count()
            && self.offsets.len() == config.head_count()
            && self.sizes.iter().zip(&self.offsets).all(is_in_table)
    }

    /// Appends each head's row of the table to `rows`.
    ///
    /// `recent` gives the current token, and then those before it, the latest first. Everything
    /// before an earlier end token, or before the sequence's start, counts as an end token.
    pub fn push_rows(
        &self,
        config: &NGramConfig,
        mut recent: impl Iterator<Item = Token>,
        rows: &mut Vec<usize>,
    ) {
        let current = recent.next().unwrap_or(config.end_token);
        let mut earlier = recent.take_while(|&token| token != config.end_token).fuse();
        let mut heads = self.sizes.iter().zip(&self.offsets);
        let mut hash = self.multipliers[0].wrapping_mul(current.into());
        // Each turn makes the n-gram one token longer.
        for multiplier in &self.multipliers[1..] {
            let token = earlier.next().unwrap_or(config.end_token);
            hash ^= multiplier.wrapping_mul(token.into());
            for (&size, offset) in heads.by_ref().take(config.heads_per_length) {
                rows.push((offset + hash.rem_euclid(size)) as usize);
            }
        }
    }
}

fn is_prime(number: u64) -> bool {
    (2..=number.isqrt()).all(|factor| !number.is_multiple_of(factor))
}
