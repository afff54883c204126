//! The sampling parameters of a request.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::error::{Error, Result};
use crate::random::fresh_seed;
use crate::token::Token;

/// The limit on `logit_bias`, which is copied for every token that is drawn.
const MAX_BIASES: usize = 1024;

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
    /// Makes sampling repeatable, in any batch. With `None`, each generation draws a fresh seed
    /// and reports it in its completion.
    pub seed: Option<u64>,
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
            seed: None,
        }
    }
}

impl Sampling {
    /// Whether it always takes the likeliest token, so that the seed does not matter.
    pub fn is_greedy(&self) -> bool {
        self.temperature == 0.0
    }

    /// Returns the seed, after drawing a fresh one if there is none.
    ///
    /// A generation does this by itself. Call it to know the seed beforehand, or to make several
    /// jobs from these settings that give the same output.
    pub fn ensure_seed(&mut self) -> u64 {
        *self.seed.get_or_insert_with(fresh_seed)
    }

    /// Refuses values that are out of range.
    pub fn check(&self) -> Result<()> {
        if self.logit_bias.len() > MAX_BIASES {
            let message = format!("the limit is {MAX_BIASES} tokens");
            return Err(Error::limit(message).within("logit_bias"));
        }
        check_range("temperature", self.temperature, 0.0..=f32::MAX, "0 or more")?;
        let above_zero = f32::MIN_POSITIVE..=1.0;
        check_range("top_p", self.top_p, above_zero, "above 0 and at most 1")?;
        check_between("min_p", self.min_p, 0.0..=1.0)?;
        check_between("repetition_penalty", self.repetition_penalty, 0.01..=100.0)?;
        check_between("presence_penalty", self.presence_penalty, -2.0..=2.0)?;
        check_between("frequency_penalty", self.frequency_penalty, -2.0..=2.0)?;
        for &bias in self.logit_bias.values() {
            check_between("logit_bias", bias, -100.0..=100.0)?;
        }
        Ok(())
    }

    pub(super) fn has_penalties(&self) -> bool {
        self.repetition_penalty != 1.0
            || self.presence_penalty != 0.0
            || self.frequency_penalty != 0.0
    }
}

fn check_between(field: &str, value: f32, range: RangeInclusive<f32>) -> Result<()> {
    let in_words = format_args!("from {} to {}", range.start(), range.end());
    check_range(field, value, range.clone(), in_words)
}

fn check_range(
    field: &str,
    value: f32,
    range: RangeInclusive<f32>,
    in_words: impl std::fmt::Display,
) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(Error::input(format!("must be {in_words}, not {value}")).within(field))
}
