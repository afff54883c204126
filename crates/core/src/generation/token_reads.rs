//! The reads that give one token's log-probability and its likeliest alternatives.

use furcate_forest::{Forest, Node, Output, Prediction, Read, ReadId, State, Token};

/// The reads that settle one token. [`Decoding::read_next`](crate::Decoding::read_next) plans them.
#[derive(Debug)]
pub struct TokenReads {
    /// The token itself: sampled, or given by the prompt.
    token: ReadId,
    /// The likeliest tokens at its position, if any are asked for.
    top: Option<ReadId>,
}

impl TokenReads {
    pub(super) fn plan<S: State>(
        forest: &mut Forest<S>,
        node: Node,
        row: usize,
        token_read: Read,
        top_count: usize,
    ) -> Self {
        Self {
            token: forest.read(node, row, token_read),
            top: (top_count > 0).then(|| forest.read(node, row, Read::TopK(top_count))),
        }
    }

    pub(super) fn sampled_token<S>(&self, output: &Output<S>) -> Token {
        output.reading(self.token).tokens[0]
    }

    pub(super) fn prediction<S>(&self, output: &Output<S>) -> Prediction {
        let mut top = Vec::new();
        if let Some(id) = self.top {
            let reading = output.reading(id);
            let tokens = reading.tokens.iter().copied();
            top.extend(tokens.zip(reading.values.iter().copied()));
        }
        Prediction::new(output.reading(self.token).values[0], top)
    }
}
