//! Which rows of its table an n-gram has.

use furcate_core::Token;
use furcate_core::random::mix;

use crate::config::NGramConfig;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NGramHash {
    /// For a token, and for each one before it.
    pub multipliers: Vec<i64>,
    /// Each head's number of rows and its first row, for the shortest n-grams first.
    pub sizes: Vec<i64>,
    pub offsets: Vec<i64>,
}

impl NGramHash {
    /// Each head has the next prime from `least_rows` on, after those of the `layers_before`.
    pub fn derive(
        config: &NGramConfig,
        vocab_size: usize,
        seed: u64,
        least_rows: u64,
        layers_before: usize,
    ) -> Self {
        const LAYER_STRIDE: u64 = 10_007;
        let seed = seed.wrapping_add(LAYER_STRIDE * layers_before as u64);
        // They are odd, and no product with a token overflows.
        let bound = i64::MAX as u64 / vocab_size as u64 / 2;
        let multipliers =
            (0..config.longest as u64).map(|nth| 2 * (mix(seed, nth + 1) % bound) as i64 + 1);
        let is_prime = |own: &u64| (2..=own.isqrt()).all(|factor| !own.is_multiple_of(factor));
        let primes = (least_rows.max(2)..)
            .filter(is_prime)
            .skip(layers_before * config.tables());
        let sizes = Vec::from_iter(primes.take(config.tables()).map(|prime| prime as i64));
        let offsets = (0..sizes.len())
            .map(|head| sizes[..head].iter().sum())
            .collect();
        Self {
            multipliers: multipliers.collect(),
            sizes,
            offsets,
        }
    }

    /// Whether it has the config's heads, and stays within a table of `rows`.
    pub fn fits(&self, config: &NGramConfig, rows: usize) -> bool {
        let is_within = |(&size, &offset): (&i64, &i64)| {
            size > 0
                && offset >= 0
                && size
                    .checked_add(offset)
                    .is_some_and(|end| end as usize <= rows)
        };
        self.multipliers.len() == config.longest
            && [&self.sizes, &self.offsets]
                .iter()
                .all(|own| own.len() == config.tables())
            && self.sizes.iter().zip(&self.offsets).all(is_within)
    }

    /// A row for each head. `recent` gives a token, and then those before it. From an end token
    /// among those on, and before the start, all count as end tokens.
    pub fn rows(
        &self,
        config: &NGramConfig,
        mut recent: impl Iterator<Item = Token>,
    ) -> Vec<usize> {
        let own = recent.next();
        let earlier = recent.take_while(|&token| token != config.end_token);
        let tokens = own
            .into_iter()
            .chain(earlier)
            .chain(std::iter::repeat(config.end_token));
        let hashes = tokens
            .zip(&self.multipliers)
            .scan(0, |hash, (token, multiplier)| {
                *hash ^= multiplier.wrapping_mul(token.into());
                Some(*hash)
            });
        let hashes = hashes
            .skip(1)
            .flat_map(|hash| std::iter::repeat_n(hash, config.heads));
        let heads = self.sizes.iter().zip(&self.offsets);
        hashes
            .zip(heads)
            .map(|(hash, (&size, offset))| (offset + hash.rem_euclid(size)) as usize)
            .collect()
    }
}

#[test]
fn the_defaults_give_the_constants_of_transformers() {
    use crate::config::HashSource;

    let config = crate::shapes::config("qwen3.8-flash-next").unwrap();
    let ngrams = config.layers[1].ngrams.as_ref().unwrap();
    let HashSource::Derived {
        seed, least_rows, ..
    } = ngrams.hash
    else {
        panic!("it has no file")
    };
    let hash = NGramHash::derive(ngrams, config.vocab_size, seed, least_rows, 0);
    assert_eq!(
        hash.multipliers,
        [23_703_573_157_769, 20_109_073_645_365, 8_052_911_324_071]
    );
    assert_eq!(hash.sizes[..3], [20_000_003, 20_000_023, 20_000_033]);
}
