use crate::logits::{Logits, in_turn};
use crate::{Draw, Error, ErrorKind, ModelInfo, Result, Token};

/// What to read of the prediction that follows a row.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Read {
    /// The log-probabilities of these tokens.
    LogProbs(Vec<Token>),
    /// The likeliest tokens and their log-probabilities, best first. A tie goes to the lower id.
    TopK(usize),
    /// One token, picked by a draw, and its log-probability.
    Sample(Draw),
    /// Every logit, by token id.
    Logits,
    /// The row's hidden state after this many layers, before any norm. A root has none. A pass
    /// that keeps no state and reads nothing else stops at the deepest such layer. A model with
    /// several residual streams gives their sum, and after its last layer its own mix of them.
    Hidden(usize),
}

/// The answer to a [`Read`].
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Reading {
    /// The tokens that the model picked. Empty where the read itself names them.
    pub tokens: Vec<Token>,
    /// One log-probability or logit a token.
    pub values: Vec<f32>,
}

impl Read {
    /// For models: answers the read from a row's logits and the log of their exponentials' sum.
    pub fn answer(&self, logits: &[f32], log_sum_exp: f32) -> Result<Reading> {
        self.answer_in_parallel(logits, log_sum_exp, &in_turn)
    }

    /// For models with threads: the same answer. `for_each` must call its task once with each
    /// index below its count, in any order and on any threads.
    #[allow(
        clippy::type_complexity,
        reason = "a name would be one more public item"
    )]
    #[doc(hidden)]
    pub fn answer_in_parallel(
        &self,
        logits: &[f32],
        log_sum_exp: f32,
        for_each: &dyn Fn(usize, &(dyn Fn(usize) + Sync)),
    ) -> Result<Reading> {
        if !log_sum_exp.is_finite() {
            return Err(Error::new(
                ErrorKind::Model,
                "the model's logits are not finite; its weights are probably damaged, \
                 so fetch or convert them again",
            ));
        }
        let log_probs = |tokens: &[Token]| -> Vec<f32> {
            tokens
                .iter()
                .map(|&token| logits[token as usize] - log_sum_exp)
                .collect()
        };
        let picked = |tokens: Vec<Token>| Reading {
            values: log_probs(&tokens),
            tokens,
        };
        Ok(match self {
            Self::LogProbs(tokens) => Reading {
                tokens: Vec::new(),
                values: log_probs(tokens),
            },
            Self::TopK(count) => {
                let best = Logits::new(logits, for_each, |_, _| {}).top_k(*count);
                picked(best.into_iter().map(|(token, _)| token).collect())
            }
            Self::Sample(draw) => picked(vec![draw.pick_with(logits, for_each)]),
            Self::Logits => Reading {
                tokens: Vec::new(),
                values: logits.to_vec(),
            },
            Self::Hidden(_) => return Err(Error::input("logits give no hidden state")),
        })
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
        let reading = Read::TopK(3)
            .answer(&[1.0, 3.0, 0.0, 3.0, 2.0], 4.0)
            .unwrap();
        assert_eq!(reading.tokens, [1, 3, 4]);
        assert_eq!(reading.values, [-1.0, -1.0, -2.0]);
        assert_eq!(
            Read::TopK(9).answer(&[1.0, 2.0], 3.0).unwrap().tokens,
            [1, 0]
        );
    }

    #[test]
    fn broken_logits_are_an_error() {
        let error = Read::Logits.answer(&[f32::NAN], f32::NAN).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Model);
    }
}
