//! The tiles of the matmul on `mma.sync`, and how they cut the inputs.

use crate::WeightType;
use crate::cube::capabilities::Capabilities;
use crate::cube::matmul::MatmulSize;
use crate::cube::mma::{MMA_M, MMA_N, QUAD_SIZE, WARP_SIZE};
use crate::cube::workgroup::WORKGROUP_SIZE;
use crate::quantized::BLOCK;

/// A vector of four words holds this many bf16 values, which feed two instructions.
pub(super) const VECTOR_VALUES: usize = 8;
pub(super) const BLOCK_VECTORS: usize = BLOCK / VECTOR_VALUES;
/// In a stage, each member of a quad has one block of inputs.
pub(super) const STAGE_INPUTS: usize = QUAD_SIZE * BLOCK;
pub(super) const STAGE_VECTORS: usize = STAGE_INPUTS / VECTOR_VALUES;
/// Changing this changes the bits of every result.
pub(super) const SEGMENTS: usize = 4;
/// With many rows, one stage of activations is multiplied while the next is copied.
pub(super) const BUFFERS: usize = 2;

/// Shared memory for the barrier and for alignment.
const SPARE_SHARED_BYTES: usize = 256;

/// The tiles to choose from, smallest first. They are 8 by 16, 32 by 32, 64 by 128, 64 by 256 and
/// 128 by 256.
const TILES: [MmaTile; 5] = [
    MmaTile::few_rows(1, 1),
    MmaTile::few_rows(4, 2),
    MmaTile::many_rows(8, 1),
    MmaTile::many_rows(8, 2),
    MmaTile::many_rows(16, 2),
];
/// With more sums than this in a warp, no registers are left to decode weights in.
const MAX_FRAGMENTS_BESIDE_DECODING: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::cube) struct MmaTile {
    /// A warp's rows, in fragments of eight. Every warp has all of the tile's rows.
    pub(super) row_fragments: usize,
    /// A warp's columns, in fragments of sixteen.
    pub(super) column_fragments: usize,
    /// Whether the warps have different segments of the same columns, and not different columns.
    pub(super) splits_inputs: bool,
}

impl MmaTile {
    const fn few_rows(row_fragments: usize, column_fragments: usize) -> Self {
        Self {
            row_fragments,
            column_fragments,
            splits_inputs: true,
        }
    }

    const fn many_rows(row_fragments: usize, column_fragments: usize) -> Self {
        Self {
            row_fragments,
            column_fragments,
            splits_inputs: false,
        }
    }

    pub fn choose(capabilities: &Capabilities, size: MatmulSize) -> Self {
        let mut best = TILES[0];
        for (smaller, tile) in TILES.into_iter().zip(TILES.into_iter().skip(1)) {
            let has_enough_rows = size.rows > smaller.rows();
            let workgroups =
                size.rows.div_ceil(tile.rows()) * size.outputs.div_ceil(tile.columns());
            // The smallest tile would fill the device only by reading the weights several times.
            let fills_device = tile.splits_inputs || workgroups >= capabilities.workgroups_to_fill;
            let fits_registers = tile.fragments() <= MAX_FRAGMENTS_BESIDE_DECODING
                || size.weight_type == Some(WeightType::Bf16);
            let fits_shared = tile.shared_bytes() <= capabilities.shared_bytes;
            if has_enough_rows && fills_device && fits_registers && fits_shared {
                best = tile;
            }
        }
        best
    }

    /// Wide weights that must be converted take twice the registers, so a warp has fewer of them.
    /// Beside the sums of many rows, codes of 3, 5 or 6 bits would spill too.
    pub fn narrowed_for(self, weight_type: WeightType) -> Self {
        let is_narrowed = match weight_type {
            WeightType::F16 | WeightType::F32 => true,
            WeightType::Bf16 => false,
            WeightType::Quantized(format) => !format.bits.is_power_of_two() && !self.splits_inputs,
        };
        Self {
            column_fragments: if is_narrowed {
                1
            } else {
                self.column_fragments
            },
            ..self
        }
    }

    pub fn rows(self) -> usize {
        self.row_fragments * MMA_N
    }

    pub fn columns(self) -> usize {
        let warps_across = match self.splits_inputs {
            true => 1,
            false => self.threads() / WARP_SIZE,
        };
        warps_across * self.warp_columns()
    }

    pub fn fuses_prologue(self) -> bool {
        self == TILES[0]
    }

    pub(super) fn warp_columns(self) -> usize {
        self.column_fragments * MMA_M
    }

    pub(super) fn threads(self) -> usize {
        match self.splits_inputs {
            true => SEGMENTS * WARP_SIZE,
            false => WORKGROUP_SIZE,
        }
    }

    /// The fragments of sums that one warp holds.
    pub(super) fn fragments(self) -> usize {
        self.row_fragments * self.column_fragments
    }

    /// The vectors of one stage of the tile's activations.
    pub(super) fn stage_vectors(self) -> usize {
        self.rows() * STAGE_VECTORS
    }

    fn shared_bytes(self) -> usize {
        let stages = match self.splits_inputs {
            true => SEGMENTS,
            false => BUFFERS,
        };
        let vectors = stages * self.stage_vectors() + self.fragments() * self.threads();
        let biases = self.columns();
        vectors * size_of::<[u32; 4]>() + biases * size_of::<f32>() + SPARE_SHARED_BYTES
    }
}
