//! The sampling state of one generation, from which each token's [`Draw`] is made.

use std::sync::Arc;

use super::draw::{Draw, TokenCounts};
use super::settings::Sampling;
use crate::random::mix;
use crate::token::{FIRST_IMAGE_TOKEN, Token, TokenSet};

/// Follows one generation token by token, so that no draw has to read the whole sequence.
#[derive(Debug)]
pub struct Sampler {
    sampling: Sampling,
    output_length: usize,
    /// Each token so far, and how often it is in the output. `None` if there are no penalties.
    seen: Option<Arc<TokenCounts>>,
}

impl Sampler {
    /// Starts a generation. If it samples and has no seed, it gets a fresh one here.
    pub fn new(mut sampling: Sampling, prompt: &[Token]) -> Self {
        if !sampling.is_greedy() {
            sampling.ensure_seed();
        }
        let seen = sampling.has_penalties().then(|| {
            let words = prompt.iter().filter(|&&token| token < FIRST_IMAGE_TOKEN);
            let counts = words.map(|&token| (token, 0));
            Arc::new(counts.collect())
        });
        Self {
            sampling,
            output_length: 0,
            seen,
        }
    }

    /// The seed that repeats this generation. A greedy one needs none.
    pub fn seed(&self) -> Option<u64> {
        self.sampling.seed.filter(|_| !self.sampling.is_greedy())
    }

    /// Adds a token to the output.
    pub fn push(&mut self, token: Token) {
        self.output_length += 1;
        if let Some(seen) = &mut self.seen {
            *Arc::make_mut(seen).entry(token).or_insert(0) += 1;
        }
    }

    /// The draw of the token that would follow `drafted`, if those tokens came next. It picks
    /// among the `allowed` tokens, or among all if that is `None`.
    pub fn draw(&self, drafted: &[Token], allowed: Option<TokenSet>) -> Draw {
        // Only a greedy generation has no seed, and it adds no noise.
        let seed = self.sampling.seed.unwrap_or(0);
        let index_in_output = self.output_length + drafted.len();
        let mut drafted_counts = TokenCounts::new();
        if self.seen.is_some() {
            for &token in drafted {
                *drafted_counts.entry(token).or_insert(0) += 1;
            }
        }
        Draw {
            sampling: self.sampling.clone(),
            key: mix(mix(0, seed), index_in_output as u64),
            seen: self.seen.clone().unwrap_or_default(),
            drafted: drafted_counts,
            allowed,
        }
    }
}

impl Sampling {
    /// The draw of the token that follows `tokens`, whose first `prompt_length` are the prompt.
    /// Without a seed, each call gets fresh noise.
    pub fn draw(&self, tokens: &[Token], prompt_length: usize) -> Draw {
        let (prompt, output) = tokens.split_at(prompt_length);
        let mut sampler = Sampler::new(self.clone(), prompt);
        for &token in output {
            sampler.push(token);
        }
        sampler.draw(&[], None)
    }
}
