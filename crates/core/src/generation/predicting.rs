use super::Prediction;
use crate::{Forest, Node, Output, Read, ReadId, State, Token};

/// The reads that settle one token. [`Decoding::read_next`](super::Decoding::read_next) plans them.
#[derive(Debug)]
pub struct TokenReads {
    own: ReadId,
    top: Option<ReadId>,
}

impl TokenReads {
    pub(super) fn plan<S: State>(
        forest: &mut Forest<S>,
        (node, row): (Node, usize),
        own: Read,
        top: usize,
    ) -> Self {
        Self {
            own: forest.read(node, row, own),
            top: (top > 0).then(|| forest.read(node, row, Read::TopK(top))),
        }
    }

    pub(super) fn token<S>(&self, output: &Output<S>) -> Token {
        output.reading(self.own).tokens[0]
    }

    pub(super) fn prediction<S>(&self, output: &Output<S>) -> Prediction {
        let top = self.top.iter().map(|&id| output.reading(id));
        let top = top.flat_map(|top| top.tokens.iter().copied().zip(top.values.iter().copied()));
        Prediction {
            log_prob: output.reading(self.own).values[0],
            top: top.collect(),
        }
    }
}
