//! A model without weights, for testing code that drives models.

use std::ops::Range;
use std::sync::Arc;

use crate::codec::{StateCodec, StateReader};
use crate::error::{Error, Result};
use crate::forest::Forest;
use crate::info::ModelInfo;
use crate::model::Model;
use crate::output::Output;
use crate::pass::{Place, Row};
use crate::random::mix;
use crate::read::Read;
use crate::reading::Reading;
use crate::state::{Allocation, State};

/// Logits are uniform between zero and this.
const MAX_LOGIT: f32 = 8.0;
/// The first logits of a row serve as its hidden state.
const MAX_HIDDEN_SIZE: usize = 8;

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
    /// It is on the heap so that a cache has an allocation to count.
    hash: Arc<u64>,
}

impl ToyModel {
    /// A model with the given limits.
    pub fn new(vocab_size: usize, context_length: usize) -> Self {
        let mut info = ModelInfo::new("toy", vocab_size, context_length);
        info.state_fixed_bytes = size_of::<u64>();
        info.layers = 1;
        info.hidden_size = vocab_size.min(MAX_HIDDEN_SIZE);
        Self { info }
    }

    fn answer(&self, read: &Read, hash: u64) -> Result<Reading> {
        let logits: Vec<f32> = (0..self.info.vocab_size)
            .map(|token| MAX_LOGIT * uniform(mix(!hash, token as u64)))
            .collect();
        if let Read::Hidden(_) = read {
            return Read::Logits.answer(&logits[..self.info.hidden_size], 0.0);
        }
        let sum_exp: f32 = logits.iter().map(|logit| logit.exp()).sum();
        read.answer(&logits, sum_exp.ln())
    }
}

/// A number from zero up to one, from as many of the top bits as an `f32` holds.
fn uniform(bits: u64) -> f32 {
    (bits >> (u64::BITS - f32::MANTISSA_DIGITS)) as f32 / (1 << f32::MANTISSA_DIGITS) as f32
}

impl Default for ToyModel {
    /// Has room for the ids of `furcate_core::Tokenizer::bytes`.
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

        let mut row_hashes: Vec<u64> = Vec::with_capacity(pass.tokens.len());
        for span in &pass.spans {
            let mut hash = match span.parent {
                Place::Root(root) => *pass.roots[root].hash,
                Place::Span(parent) => row_hashes[pass.spans[parent].rows.end - 1],
            };
            for &token in &pass.tokens[span.rows.clone()] {
                hash = mix(hash, token.into());
                row_hashes.push(hash);
            }
        }

        let mut readings = Vec::with_capacity(pass.reads.len());
        for (row, read) in &pass.reads {
            let hash = match *row {
                Row::Root(root) => *pass.roots[root].hash,
                Row::Token(row) => row_hashes[row],
            };
            readings.push(self.answer(read, hash)?);
        }

        let states = pass.kept.iter().map(|&place| match place {
            Place::Root(root) => pass.roots[root].clone(),
            Place::Span(span) => {
                let span = &pass.spans[span];
                ToyState {
                    len: span.position + span.rows.len(),
                    hash: Arc::new(row_hashes[span.rows.end - 1]),
                }
            }
        });
        Ok(Output::new(readings, states.collect()))
    }

    fn codec(&self) -> Option<&dyn StateCodec<ToyState>> {
        Some(self)
    }
}

/// The whole state is in the end, and the runs are empty.
impl StateCodec<ToyState> for ToyModel {
    fn key(&self) -> Result<String> {
        Ok("toy".to_owned())
    }

    fn runs_suffice(&self) -> bool {
        false
    }

    fn write_run(&self, _state: &ToyState, _positions: Range<usize>) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn write_end(&self, state: &ToyState, _from: usize) -> Result<Vec<u8>> {
        Ok([state.len as u64, *state.hash]
            .map(u64::to_le_bytes)
            .concat())
    }

    fn reader(&self) -> Box<dyn StateReader<ToyState> + '_> {
        Box::new(ToyReader)
    }
}

struct ToyReader;

impl StateReader<ToyState> for ToyReader {
    fn read_run(&mut self, _bytes: &[u8]) -> Result<()> {
        Ok(())
    }

    fn finish(self: Box<Self>, end: Option<&[u8]>) -> Result<ToyState> {
        let (&[len, hash], []) = end.unwrap_or_default().as_chunks() else {
            return Err(Error::input("these bytes are no state of the toy model"));
        };
        Ok(ToyState {
            len: u64::from_le_bytes(len) as usize,
            hash: Arc::new(u64::from_le_bytes(hash)),
        })
    }
}
