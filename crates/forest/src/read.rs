//! What a job can ask about one row, and how a model answers it from the row's logits.

use crate::error::{Error, ErrorKind, Result};
use crate::info::ModelInfo;
use crate::logits::{ChunkedLogits, ParallelFor, serial_for};
use crate::reading::Reading;
use crate::sampling::Draw;
use crate::token::Token;

/// What to read of the prediction that follows a row.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Read {
    /// The log-probabilities of these tokens.
    LogProbs(Vec<Token>),
    /// The likeliest tokens and their log-probabilities, best first. A tie goes to the lower id.
    TopK(usize),
    /// One sampled token, and its log-probability.
    Sample(Draw),
    /// Every logit, by token id.
    Logits,
    /// The row's hidden state after this many layers, before any norm. A root has none.
    ///
    /// A pass that keeps no state and reads nothing else stops at the deepest such layer. A model
    /// with several residual streams gives their sum, and after its last layer its own mix of them.
    Hidden(usize),
}

impl Read {
    /// For models: answers the read from a row's logits and the log of their exponentials' sum.
    pub fn answer(&self, logits: &[f32], log_sum_exp: f32) -> Result<Reading> {
        self.answer_in_parallel(logits, log_sum_exp, &serial_for)
    }

    /// For models with a thread pool: the same answer. `parallel_for(count, task)` must call `task`
    /// once with each index below `count`, in any order and on any threads.
    #[doc(hidden)]
    pub fn answer_in_parallel(
        &self,
        logits: &[f32],
        log_sum_exp: f32,
        parallel_for: ParallelFor,
    ) -> Result<Reading> {
        if !log_sum_exp.is_finite() {
            return Err(Error::new(
                ErrorKind::Model,
                "the model's logits are not finite; its weights are probably damaged, \
                 so fetch or convert them again",
            ));
        }
        let log_probs = |tokens: &[Token]| -> Vec<f32> {
            let log_prob = |&token: &Token| logits[token as usize] - log_sum_exp;
            tokens.iter().map(log_prob).collect()
        };
        let with_log_probs = |tokens: Vec<Token>| Reading {
            values: log_probs(&tokens),
            tokens,
        };
        match self {
            Self::LogProbs(tokens) => Ok(Reading {
                tokens: Vec::new(),
                values: log_probs(tokens),
            }),
            Self::TopK(count) => {
                let best = ChunkedLogits::new(logits, parallel_for).top_k(*count);
                let tokens = best.into_iter().map(|candidate| candidate.token);
                Ok(with_log_probs(tokens.collect()))
            }
            Self::Sample(draw) => {
                let token = draw.pick_in_parallel(logits, parallel_for);
                Ok(with_log_probs(vec![token]))
            }
            Self::Logits => Ok(Reading {
                tokens: Vec::new(),
                values: logits.to_vec(),
            }),
            Self::Hidden(_) => Err(Error::input("logits give no hidden state")),
        }
    }

    /// For models: refuses token ids and layers that the model lacks.
    pub fn check(&self, info: &ModelInfo) -> Result<()> {
        match self {
            Self::LogProbs(tokens) => info.check_tokens(tokens.iter().copied()),
            Self::Hidden(layer) if !(1..=info.layers).contains(layer) => {
                Err(Error::input(format!(
                    "there is no hidden state after layer {layer}: the model gives {}",
                    info.layers
                )))
            }
            Self::TopK(_) | Self::Sample(_) | Self::Logits | Self::Hidden(_) => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn top_k_is_best_first_with_ties_to_the_lower_id() {
        let logits = [1.0, 3.0, 0.0, 3.0, 2.0];
        let reading = Read::TopK(3).answer(&logits, 4.0).unwrap();
        assert_eq!(reading.tokens, [1, 3, 4]);
        assert_eq!(reading.values, [-1.0, -1.0, -2.0]);

        let more_than_the_vocabulary = Read::TopK(9).answer(&[1.0, 2.0], 3.0).unwrap();
        assert_eq!(more_than_the_vocabulary.tokens, [1, 0]);
    }

    #[test]
    fn broken_logits_are_an_error() {
        let error = Read::Logits.answer(&[f32::NAN], f32::NAN).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Model);
    }
}
