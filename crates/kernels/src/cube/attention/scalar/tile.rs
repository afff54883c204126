//! The tiles of scalar attention, and how the threads share them.

use crate::cube::attention::rows::SHARED_WORDS_PER_ROW;
use crate::cube::capabilities::Capabilities;
use crate::cube::reduce::REDUCER_BYTES;
use crate::cube::workgroup::{LANES, WORKGROUP_SIZE};
use crate::kv_blocks::ATTENTION_CHUNK;

// Each thread scores one position of a chunk.
const _: () = assert!(ATTENTION_CHUNK == WORKGROUP_SIZE);

/// How many threads share the softmax of four rows.
pub(super) const SOFTMAX_LANES: usize = 32;
const MAX_HEIGHT: usize = 4 * WORKGROUP_SIZE / SOFTMAX_LANES;
const MIN_HEIGHT: usize = 4;
/// Shared memory for alignment.
const SPARE_SHARED_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::cube) struct ScalarTile {
    /// The number of rows, which is a multiple of four.
    pub height: usize,
    pub head_size: usize,
    pub subgroup_size: usize,
}

impl ScalarTile {
    /// The tallest tile that fits in shared memory, for prefill.
    pub fn tallest(capabilities: &Capabilities, head_size: usize) -> Self {
        let mut tile = Self {
            height: MAX_HEIGHT,
            head_size,
            subgroup_size: capabilities.subgroup_size,
        };
        while tile.height > MIN_HEIGHT && tile.shared_bytes() > capabilities.shared_bytes {
            tile.height /= 2;
        }
        tile
    }

    /// A tile that is no taller than `rows` need, for decoding.
    pub fn shortened_to(self, rows: usize) -> Self {
        let height = rows.next_multiple_of(MIN_HEIGHT).min(self.height);
        Self { height, ..self }
    }

    pub fn head_vectors(self) -> usize {
        self.head_size.div_ceil(4)
    }

    /// The vectors of one position's weights in shared memory. An odd number avoids bank conflicts.
    pub fn weights_stride(self) -> usize {
        (self.height / 4) | 1
    }

    /// How many times the workgroup goes over a chunk's values, to cover a whole head.
    pub fn rounds(self) -> usize {
        self.head_vectors().div_ceil(WORKGROUP_SIZE / LANES)
    }

    /// How many output values a thread gets from each round.
    pub fn outputs_per_round(self) -> usize {
        4 * self.height / LANES
    }

    /// A short tile has little arithmetic to hide latency with, so it starts more loads at once.
    pub fn loads_in_flight(self) -> usize {
        MAX_HEIGHT / self.height.next_power_of_two()
    }

    /// The same for keys, where the number must also divide a head's vectors.
    pub fn key_loads_in_flight(self) -> usize {
        let max_log = self.loads_in_flight().ilog2();
        1 << self.head_vectors().trailing_zeros().min(max_log)
    }

    fn shared_bytes(self) -> usize {
        let query_vectors = self.height * self.head_vectors();
        let weight_vectors = ATTENTION_CHUNK * self.weights_stride();
        let words = ATTENTION_CHUNK + SHARED_WORDS_PER_ROW * self.height;
        (query_vectors + weight_vectors) * size_of::<[f32; 4]>()
            + words * size_of::<u32>()
            + REDUCER_BYTES
            + SPARE_SHARED_BYTES
    }
}
