//! One whole sequence of a trie, for strategies that compute each sequence separately.

use crate::read::Read;
use crate::token::Token;

/// A whole sequence of a [`Trie`](crate::Trie), from the start to a leaf.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Path {
    /// Its tokens.
    pub tokens: Vec<Token>,
    /// What is read along it, by row.
    pub reads: Vec<PathRead>,
}

/// The values that are wanted after one row of a [`Path`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PathRead {
    /// An index into the path's tokens.
    pub row: usize,
    /// The tokens whose log-probabilities are wanted. Without any, it is the likeliest one's.
    pub tokens: Vec<Token>,
    /// The slot of each value.
    pub slots: Vec<usize>,
    /// The layer whose hidden state fills the slots instead, if there is one.
    pub layer: Option<usize>,
}

impl PathRead {
    /// What a forest must read to fill the slots.
    pub fn to_read(&self) -> Read {
        match self.layer {
            Some(layer) => Read::Hidden(layer),
            None if self.tokens.is_empty() => Read::TopK(1),
            None => Read::LogProbs(self.tokens.clone()),
        }
    }
}
