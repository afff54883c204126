use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::sync::Arc;

use super::TokenSet;
use crate::logits::{Candidate, ForEach, Logits, best_first, in_turn};
use crate::random::mix;
use crate::{Error, Reading, Result, Token};

const MOST_BIASES: usize = 1024;

/// How the next token is picked. The default is greedy.
///
/// The biases and the penalties apply first, then the temperature, `top_k`, `top_p` and `min_p`.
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
    /// Is added to the logits of these tokens: at most 1,024, each from -100 to 100.
    pub logit_bias: BTreeMap<Token, f32>,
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
            logit_bias: BTreeMap::new(),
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
            (
                "top_p",
                self.top_p,
                above_zero..=1.0,
                "above 0 and at most 1",
            ),
            ("min_p", self.min_p, 0.0..=1.0, "from 0 to 1"),
            (
                "repetition_penalty",
                self.repetition_penalty,
                0.01..=100.0,
                "from 0.01 to 100",
            ),
            (
                "presence_penalty",
                self.presence_penalty,
                -2.0..=2.0,
                "from -2 to 2",
            ),
            (
                "frequency_penalty",
                self.frequency_penalty,
                -2.0..=2.0,
                "from -2 to 2",
            ),
        ];
        if self.logit_bias.len() > MOST_BIASES {
            return Err(
                Error::limit(format!("the limit is {MOST_BIASES} tokens")).within("logit_bias")
            );
        }
        let biases = self
            .logit_bias
            .values()
            .map(|&bias| ("logit_bias", bias, -100.0..=100.0, "from -100 to 100"));
        match ranges
            .into_iter()
            .chain(biases)
            .find(|(_, value, range, _)| !range.contains(value))
        {
            Some((name, value, _, range)) => {
                Err(Error::input(format!("must be {range}, not {value}")).within(name))
            }
            None => Ok(()),
        }
    }

    /// The draw of the token that follows `tokens`, whose first `prompt_length` are the prompt.
    pub fn draw(&self, tokens: &[Token], prompt_length: usize) -> Draw {
        let mut history = History::new(self, &tokens[..prompt_length]);
        tokens[prompt_length..]
            .iter()
            .for_each(|&token| history.push(token));
        history.draw(self, &[])
    }
}

/// What draws need of the tokens so far, kept up to date so that none has to read them all.
pub(crate) struct History {
    output_length: usize,
    /// Each token so far, and how often it is in the output. Only penalties need them.
    seen: Option<Arc<BTreeMap<Token, u32>>>,
}

impl History {
    pub fn new(sampling: &Sampling, prompt: &[Token]) -> Self {
        let Sampling {
            repetition_penalty,
            presence_penalty,
            frequency_penalty,
            ..
        } = *sampling;
        let penalises =
            (repetition_penalty, presence_penalty, frequency_penalty) != (1.0, 0.0, 0.0);
        let seen = penalises.then(|| Arc::new(prompt.iter().map(|&token| (token, 0)).collect()));
        Self {
            output_length: 0,
            seen,
        }
    }

    pub fn push(&mut self, token: Token) {
        self.output_length += 1;
        if let Some(seen) = &mut self.seen {
            *Arc::make_mut(seen).entry(token).or_insert(0) += 1;
        }
    }

    /// The draw of the token that would come after `guesses`, if those came next.
    pub fn draw(&self, sampling: &Sampling, guesses: &[Token]) -> Draw {
        let (key, mut guessed) = (
            mix(
                mix(0, sampling.seed),
                (self.output_length + guesses.len()) as u64,
            ),
            BTreeMap::new(),
        );
        for &token in guesses.iter().filter(|_| self.seen.is_some()) {
            *guessed.entry(token).or_insert(0) += 1;
        }
        Draw {
            sampling: sampling.clone(),
            key,
            seen: self.seen.clone().unwrap_or_default(),
            guessed,
            allowed: None,
        }
    }
}

/// Everything but the logits that decides one token.
///
/// It takes the token with the largest sum of its logit and Gumbel noise, and the noise is keyed
/// by the seed, the index in the output and the token. So it does not depend on any batch, and a
/// drafter that uses the same draw tends to pick the same token.
#[derive(Clone, Debug)]
pub struct Draw {
    sampling: Sampling,
    key: u64,
    /// Each token so far, and how often it is in the output.
    seen: Arc<BTreeMap<Token, u32>>,
    /// The same for the guesses that follow those.
    guessed: BTreeMap<Token, u32>,
    pub(super) allowed: Option<TokenSet>,
}

impl PartialEq for Draw {
    fn eq(&self, other: &Self) -> bool {
        (&self.sampling, self.key, &self.allowed) == (&other.sampling, other.key, &other.allowed)
            && self.seen().eq(other.seen())
    }
}

impl Draw {
    /// For models that pick on their own device: the settings.
    pub fn sampling(&self) -> &Sampling {
        &self.sampling
    }

    /// For such models: whether tokens are biased or ruled out. Then use [`pick`](Self::pick).
    pub fn is_filtered(&self) -> bool {
        self.allowed.is_some() || !self.sampling.logit_bias.is_empty()
    }

    /// For such models: a token's noise comes from [`mix`] of this and its id.
    pub fn key(&self) -> u64 {
        self.key
    }

    /// For such models: each token that is penalised, and how often it is in the output.
    pub fn seen(&self) -> impl Iterator<Item = (Token, u32)> + '_ {
        self.seen_among(..)
    }

    /// In the order of their ids.
    fn seen_among(
        &self,
        tokens: impl RangeBounds<Token> + Clone,
    ) -> impl Iterator<Item = (Token, u32)> {
        let mut seen = self.seen.range(tokens.clone()).peekable();
        let mut guessed = self.guessed.range(tokens).peekable();
        std::iter::from_fn(move || {
            let token = seen
                .peek()
                .into_iter()
                .chain(guessed.peek())
                .map(|&(&token, _)| token)
                .min()?;
            let counts =
                [&mut seen, &mut guessed].map(|counts| counts.next_if(|&(&next, _)| next == token));
            Some((
                token,
                counts.into_iter().flatten().map(|(_, count)| count).sum(),
            ))
        })
    }

    /// Picks from `logits`, which are indexed by token id.
    pub fn pick(&self, logits: &[f32]) -> Token {
        self.pick_with(logits, &in_turn)
    }

    /// For drafters: orders a reading of the likeliest tokens as this draw would, and gives each a
    /// confidence. The repetition penalty is left out, because it needs logits.
    #[doc(hidden)]
    pub fn rank(&self, likeliest: &Reading) -> Vec<(Token, f32)> {
        let Sampling {
            temperature,
            top_k,
            top_p,
            min_p,
            presence_penalty,
            frequency_penalty,
            ..
        } = self.sampling;
        let penalised = likeliest
            .tokens
            .iter()
            .zip(&likeliest.values)
            .map(|(&token, value)| {
                let count = self
                    .seen_among(token..=token)
                    .map(|(_, count)| count)
                    .sum::<u32>();
                let value = value + self.sampling.logit_bias.get(&token).unwrap_or(&0.0);
                (
                    token,
                    value
                        - frequency_penalty * count as f32
                        - presence_penalty * count.min(1) as f32,
                )
            });
        let mut ranked = Vec::from_iter(penalised.filter(|(token, value)| {
            value.is_finite() && self.allowed.iter().all(|own| own.contains(*token))
        }));
        ranked.sort_by(best_first);
        let Some(&(_, top)) = ranked.first() else {
            return ranked;
        };
        if temperature > 0.0 {
            ranked.truncate(if top_k == 0 { usize::MAX } else { top_k });
            let weight = |&(_, value): &Candidate| ((value - top) / temperature).exp();
            let mut left = top_p * ranked.iter().map(weight).sum::<f32>();
            ranked.retain(|own| {
                left -= weight(own);
                (top_p == 1.0 || left + weight(own) > 0.0) && weight(own) >= min_p
            });
            for (token, value) in &mut ranked {
                *value += temperature * gumbel(mix(self.key, (*token).into())) as f32;
            }
            ranked.sort_by(best_first);
        }
        let top = ranked.first().map_or(top, |&(_, value)| value);
        let total: f32 = ranked.iter().map(|(_, value)| (value - top).exp()).sum();
        let listed: f32 = likeliest.values.iter().map(|value| value.exp()).sum();
        let share = listed / total;
        ranked
            .into_iter()
            .map(|(token, value)| (token, share * (value - top).exp()))
            .collect()
    }

    pub(crate) fn pick_with(&self, logits: &[f32], for_each: ForEach) -> Token {
        let logits = Logits::new(logits, for_each, |first, part| self.penalise(first, part));
        let best @ (_, top) = logits.best();
        if self.sampling.temperature == 0.0 {
            return best.0;
        }

        let score = |logit: f32| f64::from(logit - top) / f64::from(self.sampling.temperature);
        let floor = f64::from(self.sampling.min_p).ln();
        let enter = |winner: (f64, Token), (token, logit): Candidate| {
            let (score, bits) = (score(logit), mix(self.key, token.into()));
            // The noise is below this bound, which saves two logarithms for nearly every token.
            let most_noise = f64::from(bits.leading_ones() + 1) * std::f64::consts::LN_2;
            if score >= floor && score + most_noise > winner.0 {
                let total = score + gumbel(bits);
                if total > winner.0 {
                    return (total, token);
                }
            }
            winner
        };
        let first = enter((f64::NEG_INFINITY, best.0), best);
        if let Some(tokens) = self.shortlist(&logits, score) {
            return tokens.into_iter().fold(first, enter).1;
        }
        let winners = logits.map(|part| part.candidates().fold(first, enter));
        winners
            .into_iter()
            .fold(
                first,
                |winner, next| if next.0 > winner.0 { next } else { winner },
            )
            .1
    }

    /// Applies the biases, the penalties and the allowed set to the logits of the tokens from `first` on.
    pub(super) fn penalise(&self, first: Token, logits: &mut Cow<[f32]>) {
        let Sampling {
            repetition_penalty,
            presence_penalty,
            frequency_penalty,
            ..
        } = self.sampling;
        let tokens = first..first + logits.len() as Token;
        for (token, bias) in self.sampling.logit_bias.range(tokens.clone()) {
            logits.to_mut()[(token - first) as usize] += bias;
        }
        self.allowed
            .iter()
            .for_each(|allowed| allowed.mask(first, logits.to_mut()));
        for (token, count) in self.seen_among(tokens) {
            let logit = &mut logits.to_mut()[(token - first) as usize];
            *logit = if *logit > 0.0 {
                *logit / repetition_penalty
            } else {
                *logit * repetition_penalty
            };
            *logit -= frequency_penalty * count as f32 + presence_penalty * count.min(1) as f32;
        }
    }

    /// The tokens that `top_k` and `top_p` leave, unless they leave all.
    fn shortlist(
        &self,
        logits: &Logits,
        score: impl Fn(f32) -> f64 + Sync,
    ) -> Option<Vec<Candidate>> {
        let top_p = f64::from(self.sampling.top_p);
        let tokens = (self.sampling.top_k > 0).then(|| logits.top_k(self.sampling.top_k));
        if top_p == 1.0 {
            return tokens;
        }
        let weight = |(_, logit): Candidate| f64::from((score(logit) as f32).exp());
        let total: f64 = match &tokens {
            Some(tokens) => tokens.iter().copied().map(weight).sum(),
            None => logits
                .map(|part| part.candidates().map(weight).sum::<f64>())
                .iter()
                .sum(),
        };
        let mut tokens = tokens.unwrap_or_else(|| {
            // Tokens below this cannot add up to what is left out, so they need no sorting.
            let negligible = ((1.0 - top_p) * total / logits.len() as f64).ln().min(0.0);
            let matters = |&(_, logit): &Candidate| score(logit) >= negligible;
            let mut tokens = logits
                .map(|part| Vec::from_iter(part.candidates().filter(matters)))
                .concat();
            tokens.sort_unstable_by(best_first);
            tokens
        });
        let mut sum = 0.0;
        tokens.retain(|&token| {
            let wanted = sum < top_p * total;
            sum += weight(token);
            wanted
        });
        Some(tokens)
    }
}

fn gumbel(bits: u64) -> f64 {
    let uniform = ((bits >> 12) as f64 + 0.5) / (1u64 << 52) as f64;
    -(-uniform.ln()).ln()
}
