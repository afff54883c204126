use std::collections::BTreeMap;

use crate::random::mix;
use crate::read::{best_first, top_k};
use crate::{Error, Result, Token};

/// How the next token is picked. The default is greedy.
///
/// The penalties apply first, then the temperature, `top_k`, `top_p` and `min_p`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    /// Divides the logits. Zero takes the likeliest token.
    pub temperature: f32,
    /// Keeps this many of the likeliest tokens. Zero keeps all.
    pub top_k: usize,
    /// Keeps the fewest of the likeliest tokens whose probabilities add up to this.
    pub top_p: f32,
    /// Keeps the tokens that are at least this share as likely as the best.
    pub min_p: f32,
    /// Divides the logit of each token of the prompt or the output, or multiplies a negative one.
    pub repetition_penalty: f32,
    /// Is subtracted from the logit of each token of the output.
    pub presence_penalty: f32,
    /// Is subtracted once for each time that the token is in the output.
    pub frequency_penalty: f32,
    /// With the index of a token in the output, this fixes all its randomness.
    pub seed: u64,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            temperature: 0.0,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            repetition_penalty: 1.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            seed: 0,
        }
    }
}

impl Sampling {
    /// Refuses values that mean nothing.
    pub fn check(&self) -> Result<()> {
        let above_zero = f32::MIN_POSITIVE;
        let ranges = [
            ("temperature", self.temperature, 0.0..=f32::MAX, "0 or more"),
            ("top_p", self.top_p, above_zero..=1.0, "above 0 and at most 1"),
            ("min_p", self.min_p, 0.0..=1.0, "from 0 to 1"),
            ("repetition_penalty", self.repetition_penalty, 0.01..=100.0, "from 0.01 to 100"),
            ("presence_penalty", self.presence_penalty, -2.0..=2.0, "from -2 to 2"),
            ("frequency_penalty", self.frequency_penalty, -2.0..=2.0, "from -2 to 2"),
        ];
        match ranges.into_iter().find(|(_, value, range, _)| !range.contains(value)) {
            Some((name, value, _, range)) => {
                Err(Error::input(format!("must be {range}, not {value}")).within(name))
            }
            None => Ok(()),
        }
    }

    /// The draw of the token that follows `tokens`, whose first `prompt_length` are the prompt.
    pub fn draw(&self, tokens: &[Token], prompt_length: usize) -> Draw {
        let mut seen = BTreeMap::new();
        if (self.repetition_penalty, self.presence_penalty, self.frequency_penalty)
            != (1.0, 0.0, 0.0)
        {
            for (at, &token) in tokens.iter().enumerate() {
                *seen.entry(token).or_insert(0) += u32::from(at >= prompt_length);
            }
        }
        let key = mix(mix(0, self.seed), (tokens.len() - prompt_length) as u64);
        Draw { sampling: self.clone(), key, seen }
    }
}

/// Everything but the logits that decides one token.
///
/// It takes the token with the largest sum of its logit and Gumbel noise, and the noise is keyed
/// by the seed, the index in the output and the token. So it does not depend on any batch, and a
/// drafter that uses the same draw tends to pick the same token.
#[derive(Clone, Debug, PartialEq)]
pub struct Draw {
    sampling: Sampling,
    key: u64,
    /// Each token so far, and how often it is in the output.
    seen: BTreeMap<Token, u32>,
}

impl Draw {
    /// For models that pick on their own device: the settings.
    pub fn sampling(&self) -> &Sampling {
        &self.sampling
    }

    /// For such models: a token's noise comes from [`mix`] of this and its id.
    pub fn key(&self) -> u64 {
        self.key
    }

    /// For such models: each token that is penalised, and how often it is in the output.
    pub fn seen(&self) -> impl Iterator<Item = (Token, u32)> + '_ {
        self.seen.iter().map(|(&token, &count)| (token, count))
    }

    /// Picks from `logits`, which are indexed by token id.
    pub fn pick(&self, logits: &[f32]) -> Token {
        let penalised = (!self.seen.is_empty()).then(|| self.penalise(logits));
        let logits = penalised.as_deref().unwrap_or(logits);
        let top = largest(logits);
        let best = logits.iter().position(|&logit| logit == top).unwrap_or(0) as Token;
        if self.sampling.temperature == 0.0 {
            return best;
        }

        let score = |token: Token| {
            f64::from(logits[token as usize] - top) / f64::from(self.sampling.temperature)
        };
        let floor = f64::from(self.sampling.min_p).ln();
        let mut winner = (f64::NEG_INFINITY, best);
        let mut enter = |token: Token| {
            let (score, bits) = (score(token), mix(self.key, token.into()));
            // The noise is below this bound, which saves two logarithms for nearly every token.
            let most_noise = f64::from(bits.leading_ones() + 1) * std::f64::consts::LN_2;
            if score >= floor && score + most_noise > winner.0 {
                let uniform = ((bits >> 12) as f64 + 0.5) / (1u64 << 52) as f64;
                let total = score - (-uniform.ln()).ln();
                if total > winner.0 {
                    winner = (total, token);
                }
            }
        };
        enter(best);
        match self.shortlist(logits, score) {
            Some(tokens) => tokens.into_iter().for_each(enter),
            None => (0..logits.len() as Token).for_each(enter),
        }
        winner.1
    }

    fn penalise(&self, logits: &[f32]) -> Vec<f32> {
        let Sampling { repetition_penalty, presence_penalty, frequency_penalty, .. } =
            self.sampling;
        let mut logits = logits.to_vec();
        for (&token, &count) in &self.seen {
            if let Some(logit) = logits.get_mut(token as usize) {
                *logit = if *logit > 0.0 {
                    *logit / repetition_penalty
                } else {
                    *logit * repetition_penalty
                };
                *logit -= frequency_penalty * count as f32 + presence_penalty * count.min(1) as f32;
            }
        }
        logits
    }

    /// The tokens that `top_k` and `top_p` leave, unless they leave all.
    fn shortlist(&self, logits: &[f32], score: impl Fn(Token) -> f64) -> Option<Vec<Token>> {
        let top_p = f64::from(self.sampling.top_p);
        let tokens = (self.sampling.top_k > 0).then(|| top_k(logits, self.sampling.top_k));
        if top_p == 1.0 {
            return tokens;
        }
        let mut tokens = tokens.unwrap_or_else(|| (0..logits.len() as Token).collect());
        let weight = |token: Token| f64::from((score(token) as f32).exp());
        let total: f64 = tokens.iter().map(|&token| weight(token)).sum();
        // Tokens below this cannot add up to what is left out, so they need no sorting.
        let negligible = ((1.0 - top_p) * total / tokens.len() as f64).ln().min(0.0);
        tokens.retain(|&token| score(token) >= negligible);
        tokens.sort_unstable_by(best_first(logits));
        let mut sum = 0.0;
        tokens.retain(|&token| {
            let wanted = sum < top_p * total;
            sum += weight(token);
            wanted
        });
        Some(tokens)
    }
}

/// Keeps several maxima, so that the loop becomes vector code.
fn largest(values: &[f32]) -> f32 {
    let mut best = [f32::NEG_INFINITY; 16];
    let (chunks, rest) = values.as_chunks::<16>();
    for chunk in chunks {
        best = std::array::from_fn(
            |lane| if chunk[lane] > best[lane] { chunk[lane] } else { best[lane] },
        );
    }
    best.iter().chain(rest).copied().fold(f32::NEG_INFINITY, f32::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROBABILITIES: [f64; 6] = [0.1, 0.4, 0.02, 0.25, 0.05, 0.18];

    /// Pearson's test of 20,000 draws, over seeds and over positions, against `weights`.
    fn assert_fits(sampling: Sampling, weights: [f64; 6]) {
        let logits = PROBABILITIES.map(|p| p.ln() as f32 + 3.0);
        let mut counts = [0.0; 6];
        for seed in 0..400 {
            for index in 0..50 {
                let draw = Sampling { seed, ..sampling.clone() }.draw(&[0; 50][..index], 0);
                counts[draw.pick(&logits) as usize] += 1.0;
            }
        }
        let expected = weights.map(|weight| 20_000.0 * weight / weights.iter().sum::<f64>());
        let terms = counts
            .iter()
            .zip(expected)
            .map(|(count, mean)| (count - mean).powi(2) / mean.max(1e-9));
        // The 99.9th percentile, at five degrees of freedom.
        assert!(terms.sum::<f64>() < 20.5, "{counts:?} does not fit {expected:?}");
    }

    #[test]
    fn frequencies_fit_the_distribution() {
        let warm = Sampling { temperature: 1.0, ..Sampling::default() };
        assert_fits(warm.clone(), PROBABILITIES);
        assert_fits(Sampling { temperature: 0.5, ..warm.clone() }, PROBABILITIES.map(|p| p * p));
        assert_fits(Sampling { top_k: 2, ..warm.clone() }, [0.0, 0.4, 0.0, 0.25, 0.0, 0.0]);
        assert_fits(Sampling { top_p: 0.8, ..warm.clone() }, [0.0, 0.4, 0.0, 0.25, 0.0, 0.18]);
        assert_fits(Sampling { min_p: 0.2, ..warm.clone() }, [0.1, 0.4, 0.0, 0.25, 0.0, 0.18]);
        // `top_p` counts within what `top_k` left.
        assert_fits(
            Sampling { top_k: 3, top_p: 0.75, ..warm.clone() },
            [0.0, 0.4, 0.0, 0.25, 0.0, 0.0],
        );
        assert_fits(Sampling { top_p: 1e-30, ..warm }, [0.0, 1.0, 0.0, 0.0, 0.0, 0.0]);
    }

    #[test]
    fn penalties_tell_the_prompt_from_the_output() {
        let sampling = Sampling {
            repetition_penalty: 2.0,
            presence_penalty: 0.5,
            frequency_penalty: 0.25,
            ..Sampling::default()
        };
        let draw = sampling.draw(&[0, 1, 2, 2], 2);
        assert_eq!(draw.penalise(&[4.0, -1.0, 6.0, 2.5]), [2.0, -2.0, 2.0, 2.5]);
        assert_eq!(draw.pick(&[4.0, -1.0, 6.0, 2.5]), 3);
    }

    #[test]
    fn greedy_gives_a_tie_to_the_lower_id() {
        let mut logits = [0.0; 40];
        (logits[19], logits[37]) = (1.0, 1.0);
        assert_eq!(Sampling::default().draw(&[], 0).pick(&logits), 19);
    }
}
