//! What a model answers for one row.

use crate::token::Token;

/// The answer to a [`Read`](crate::Read).
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Reading {
    /// The tokens that the model picked. Empty where the read itself names them.
    pub tokens: Vec<Token>,
    /// The log-probability or the logit of each token, or a hidden state.
    pub values: Vec<f32>,
}
