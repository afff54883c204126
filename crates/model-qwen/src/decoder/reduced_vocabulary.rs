//! Drafting from a part of the vocabulary: the commonest tokens, and the rare ones of the context.

use std::collections::HashSet;

use furcate_core::{Read, Reading, Result, Token};

/// How many of a context's rare tokens join a reduced vocabulary. The latest ones do.
const MAX_CONTEXT_TOKENS: usize = 256;
/// A token whose logit is this far below the best has less than a millionth of its probability.
const NEGLIGIBLE_LOGIT_GAP: f32 = 14.0;

/// The latest distinct tokens of `context` that are not among the ascending `common` ones.
pub(super) fn rare_tokens(context: &[Token], common: &[Token], vocab_size: usize) -> Vec<Token> {
    let mut seen = HashSet::new();
    let mut rare = Vec::new();
    for &token in context.iter().rev() {
        let is_rare = (token as usize) < vocab_size && common.binary_search(&token).is_err();
        if is_rare && seen.insert(token) {
            rare.push(token);
        }
        if rare.len() == MAX_CONTEXT_TOKENS {
            break;
        }
    }
    rare
}

/// Some tokens, with a logit for each.
#[derive(Clone, Copy, Default)]
pub(super) struct TokenLogits<'a> {
    pub tokens: &'a [Token],
    pub logits: &'a [f32],
}

impl TokenLogits<'_> {
    fn pairs(self) -> impl Iterator<Item = (Token, f32)> {
        self.tokens.iter().copied().zip(self.logits.iter().copied())
    }
}

/// Answers a read as if every token but the `common` and `rare` ones had no probability.
pub(super) fn answer(
    read: &Read,
    common: TokenLogits,
    rare: TokenLogits,
    vocab_size: usize,
) -> Result<Reading> {
    let known = || common.pairs().chain(rare.pairs());
    let max_logit = known()
        .map(|(_, logit)| logit)
        .fold(f32::NEG_INFINITY, f32::max);
    // A NaN stays in, so that the read reports it.
    let (likely_tokens, likely_logits): (Vec<Token>, Vec<f32>) = known()
        .filter(|(_, logit)| logit.is_nan() || *logit > max_logit - NEGLIGIBLE_LOGIT_GAP)
        .unzip();
    let sum_exp: f32 = likely_logits
        .iter()
        .map(|logit| (logit - max_logit).exp())
        .sum();
    let log_sum_exp = max_logit + sum_exp.ln();

    if let Read::TopK(_) = read {
        let mut reading = read.answer(&likely_logits, log_sum_exp)?;
        for token in &mut reading.tokens {
            *token = likely_tokens[*token as usize];
        }
        return Ok(reading);
    }
    // The other reads depend on token ids, and so need a logit at each token's own place.
    let mut logits = vec![f32::NEG_INFINITY; vocab_size];
    known().for_each(|(token, logit)| logits[token as usize] = logit);
    read.answer(&logits, log_sum_exp)
}
