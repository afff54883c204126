//! A model without weights, for testing code that drives models.

use std::sync::Arc;

use crate::pass::{Place, Row};
use crate::random::mix;
use crate::{Allocation, Forest, Model, ModelInfo, Output, Read, Result, State};

/// Predicts from a hash of all earlier tokens, so any wrong token or order changes every logit.
///
/// Like a recurrent model's, its state cannot be cut back.
#[derive(Clone, Debug)]
pub struct ToyModel {
    info: ModelInfo,
}

/// The state of a [`ToyModel`].
#[derive(Clone, Debug)]
pub struct ToyState {
    len: usize,
    hash: Arc<u64>,
}

impl ToyModel {
    /// A model with the given limits.
    pub fn new(vocab_size: usize, context_length: usize) -> Self {
        let mut info = ModelInfo::new("toy", vocab_size, context_length);
        (info.state_fixed_bytes, info.layers, info.hidden_size) =
            (size_of::<u64>(), 1, vocab_size.min(8));
        Self { info }
    }

    fn logits(&self, hash: u64) -> Vec<f32> {
        let unit = |token: usize| (mix(!hash, token as u64) >> 40) as f32 / (1 << 24) as f32;
        (0..self.info.vocab_size)
            .map(|token| 8.0 * unit(token))
            .collect()
    }
}

impl Default for ToyModel {
    /// Has room for the ids of [`Tokenizer::bytes`](crate::Tokenizer::bytes).
    fn default() -> Self {
        Self::new(1024, 4096)
    }
}

impl State for ToyState {
    fn len(&self) -> usize {
        self.len
    }

    fn allocations(&self, visit: &mut dyn FnMut(Allocation)) {
        visit(Allocation::of(&self.hash));
    }
}

impl Model for ToyModel {
    type State = ToyState;

    fn info(&self) -> &ModelInfo {
        &self.info
    }

    fn empty_state(&self) -> ToyState {
        ToyState {
            len: 0,
            hash: Arc::new(0),
        }
    }

    fn forward(&self, forest: Forest<ToyState>) -> Result<Output<ToyState>> {
        let pass = forest.flatten(&self.info)?;
        let mut hashes: Vec<u64> = Vec::with_capacity(pass.tokens.len());
        for span in &pass.spans {
            let mut hash = match span.parent {
                Place::Root(root) => *pass.roots[root].hash,
                Place::Span(parent) => hashes[pass.spans[parent].rows.end - 1],
            };
            for &token in &pass.tokens[span.rows.clone()] {
                hash = mix(hash, token.into());
                hashes.push(hash);
            }
        }
        let readings = pass.reads.iter().map(|(row, read)| {
            let logits = self.logits(match *row {
                Row::Root(root) => *pass.roots[root].hash,
                Row::Token(row) => hashes[row],
            });
            if let Read::Hidden(_) = read {
                return Read::Logits.answer(&logits[..self.info.hidden_size], 0.0);
            }
            read.answer(
                &logits,
                logits.iter().map(|logit| logit.exp()).sum::<f32>().ln(),
            )
        });
        let states = pass.kept.iter().map(|&place| match place {
            Place::Root(root) => pass.roots[root].clone(),
            Place::Span(span) => {
                let span = &pass.spans[span];
                let hash = Arc::new(hashes[span.rows.end - 1]);
                ToyState {
                    len: span.position + span.rows.len(),
                    hash,
                }
            }
        });
        Ok(Output::new(
            readings.collect::<Result<_>>()?,
            states.collect(),
        ))
    }
}
