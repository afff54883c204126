//! The interface of a prefix cache, as jobs see it.

use std::sync::Arc;

use crate::state::State;
use crate::token::Token;

/// A prefix cache: it keeps states of one model between jobs.
pub trait StateStore<S: State>: Send + Sync {
    /// Finds the state that has read the longest prefix of `tokens`.
    fn lookup(&self, tokens: &[Token]) -> Lookup<S>;

    /// Offers the state that has read `tokens`. The store may decline it.
    fn insert(&self, tokens: &[Token], state: &S);

    /// The stored predictions of `tokens[1..]`, for as long a prefix as it has. Each lists the
    /// `top` likeliest tokens.
    fn predictions(&self, _tokens: &[Token], _top: usize) -> Vec<Prediction> {
        Vec::new()
    }

    /// Offers the predictions of `tokens[1..]`. Their state must have been offered first.
    fn insert_predictions(&self, _tokens: &[Token], _predictions: &[Prediction]) {}
}

/// A store that several jobs use.
pub type SharedStore<S> = Arc<dyn StateStore<S>>;

/// What a [`StateStore`] knows of a sequence.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Lookup<S> {
    /// The state after as many of the tokens as the store can serve.
    pub state: Option<S>,
    /// The longest prefix that the tokens share with any stored sequence. If this is longer than
    /// `state`, two sequences fork there, and a state at that point is worth offering.
    pub shared: usize,
}

impl<S> Lookup<S> {
    /// Describes a hit, or a miss.
    pub fn new(state: Option<S>, shared: usize) -> Self {
        Self { state, shared }
    }
}

/// What a model expected at one position of a sequence.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// The log-probability of the token that stands there.
    pub log_prob: f32,
    /// The likeliest tokens and their log-probabilities, best first.
    pub top: Vec<(Token, f32)>,
}

impl Prediction {
    /// Describes a prediction.
    pub fn new(log_prob: f32, top: Vec<(Token, f32)>) -> Self {
        Self { log_prob, top }
    }
}
