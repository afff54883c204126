//! The tiles of attention on `mma.sync`, and how the warps share them.

use crate::cube::mma::{MMA_K, MMA_M, MMA_N, QUAD_SIZE, WARP_SIZE};
use crate::cube::workgroup::WORKGROUP_SIZE;
use crate::kv_blocks::ATTENTION_CHUNK;

pub(super) const WARPS: usize = WORKGROUP_SIZE / WARP_SIZE;
/// A chunk has a *slice* of this many positions for each warp to score.
pub(super) const SLICE_POSITIONS: usize = ATTENTION_CHUNK / WARPS;
pub(super) const SLICE_FRAGMENTS: usize = SLICE_POSITIONS / MMA_N;
/// A warp sums this many columns of the values: a vector of four for each quad.
pub(super) const WARP_COLUMNS: usize = 4 * MMA_N;
/// A thread ends up with this many neighbouring columns of each of its rows.
pub(super) const THREAD_COLUMNS: usize = WARP_COLUMNS / QUAD_SIZE;
/// A taller tile's scores would not fit in registers.
const MAX_HEIGHT: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::cube) struct MmaAttentionTile {
    /// The number of rows, which is a multiple of sixteen.
    pub height: usize,
    pub(super) head_size: usize,
}

impl MmaAttentionTile {
    /// There is none for a head that is wider than all the warps' columns.
    pub fn tallest(head_size: usize) -> Option<Self> {
        (head_size <= WARPS * WARP_COLUMNS).then_some(Self {
            height: MAX_HEIGHT,
            head_size,
        })
    }

    pub fn shortened_to(self, rows: usize) -> Self {
        let height = rows.next_power_of_two().clamp(MMA_M, self.height);
        Self { height, ..self }
    }

    pub(super) fn row_fragments(self) -> usize {
        self.height / MMA_M
    }

    /// The vectors of four columns that a head has in the KV cache.
    pub(super) fn head_vectors(self) -> usize {
        self.head_size.div_ceil(4)
    }

    /// The instructions in the chain of one score. Queries are padded with zeros to fill them.
    pub(super) fn score_steps(self) -> usize {
        self.head_size.next_multiple_of(WARP_COLUMNS) / MMA_K
    }

    /// How many warps it takes to cover a head's columns. The others take other rows.
    pub(super) fn warps_across(self) -> usize {
        self.head_size.div_ceil(WARP_COLUMNS).next_power_of_two()
    }

    /// The fragments of rows whose values one warp sums.
    pub(super) fn warp_row_fragments(self) -> usize {
        self.row_fragments().div_ceil(WARPS / self.warps_across())
    }

    /// A thread has two rows of each of those fragments.
    pub(super) fn thread_rows(self) -> usize {
        2 * self.warp_row_fragments()
    }

    /// For how many slices the values are loaded at once: as many as registers allow.
    pub(super) fn slices_in_flight(self) -> usize {
        if self.warp_row_fragments() > 2 { 2 } else { 4 }
    }

    /// The same for the steps of a score, which this must divide.
    pub(super) fn steps_in_flight(self) -> usize {
        let max_steps = 2 * self.slices_in_flight();
        max_steps.min(1 << self.score_steps().trailing_zeros())
    }
}
