use std::sync::Arc;

use crate::{Prediction, State, Token};

/// Keeps states of one model between jobs.
pub trait StateStore<S: State>: Send + Sync {
    /// Finds the state that has read the longest prefix of `tokens`.
    fn lookup(&self, tokens: &[Token]) -> Lookup<S>;

    /// Offers the state that follows `tokens`. The store may decline it.
    fn insert(&self, tokens: &[Token], state: &S);

    /// The predictions of as many of `tokens` after the first as it has, each with `top` tokens.
    fn predictions(&self, _tokens: &[Token], _top: usize) -> Vec<Prediction> {
        Vec::new()
    }

    /// Offers the prediction of each of `tokens` but the first, after their state was offered.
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
    /// How many of the tokens begin some stored sequence. Where this is past `state`, two
    /// sequences fork, and a state there is worth offering.
    pub shared: usize,
}

impl<S> Lookup<S> {
    /// Describes a hit, or a miss.
    pub fn new(state: Option<S>, shared: usize) -> Self {
        Self { state, shared }
    }
}
