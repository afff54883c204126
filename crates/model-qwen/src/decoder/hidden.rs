//! What one step of a forward pass hands to the next.

use furcate_core::{Output, Reading, Result};
use furcate_kernels::{Kernels, List, Rows};

use super::residual::Residual;

pub(super) struct Hidden<K: Kernels> {
    /// The hidden rows. `None` if the pass has no tokens, or needs no output of its last layer.
    pub residual: Option<Residual<K>>,
    /// The reads of hidden states that earlier layers have started.
    pub reads: StartedReads<K>,
}

/// What a pass gives on one stage. A whole model is a single stage.
pub(crate) struct StageOutput<S> {
    /// The input of the next stage, unless nothing more is to be computed.
    pub rows: Option<Vec<f32>>,
    /// The readings of this stage, each with its index among the pass's reads.
    pub readings: Vec<(usize, Result<Reading>)>,
    pub kept: Vec<S>,
}

impl<S> StageOutput<S> {
    /// The output of a whole model.
    pub fn into_output(mut self) -> Output<S> {
        self.readings.sort_unstable_by_key(|&(index, _)| index);
        let readings = self.readings.into_iter().map(|(_, reading)| reading);
        Output::partial(readings.collect(), self.kept)
    }
}

impl<K: Kernels> Hidden<K> {
    pub fn new(rows: Option<Rows<K>>) -> Self {
        Self {
            residual: rows.map(Residual::new),
            reads: StartedReads {
                batches: Vec::new(),
                read_indices: List::new(),
            },
        }
    }
}

/// Reads that the device is working on. The host waits for all of a pass's reads at once.
pub(super) struct StartedReads<K: Kernels> {
    batches: Vec<K::PendingReads>,
    /// For each read of the batches in turn, which of the pass's reads it is.
    read_indices: List<usize>,
}

impl<K: Kernels> StartedReads<K> {
    pub fn push(&mut self, batch: K::PendingReads, read_indices: impl IntoIterator<Item = usize>) {
        self.batches.push(batch);
        self.read_indices.extend(read_indices);
    }

    /// Waits for the device, and returns each reading with its index among the pass's reads.
    pub fn finish(self, kernels: &K) -> Vec<(usize, Result<Reading>)> {
        let finished = kernels.finish_reads(self.batches);
        self.read_indices.into_iter().zip(finished).collect()
    }
}
