//! Rounds activations to int8, for matmuls with quantized weights.
//!
//! Activations get one scale for as many inputs as a float scale of the weights covers: a block, or
//! for the K-quants a chunk. The dot product under such a scale is then an exact integer.

use bytemuck::{Pod, Zeroable};

use crate::cpu::isa::{LANES, Simd, Words};
use crate::cpu::lanes::{ROUNDING_BIAS, load, max_abs, sum_integer_lanes};
use crate::cpu::matmul::codes::signed_byte;
use crate::cpu::matmul::tile::{CHUNK, CHUNK_BLOCKS};
use crate::hadamard::rotate;
use crate::quantized::{BLOCK, STEPS};

/// The words of one row's chunk under one scale: its bytes and its [`Superblock`].
pub const SUPERBLOCK_WORDS: usize = CHUNK_BLOCKS * STEPS + size_of::<Superblock>() / 4;
/// Values count as at least this large, so that their scale has a finite inverse.
pub const MIN_MAGNITUDE: f32 = 1e-30;

/// One block of one row, with its own scale.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Int8Block {
    pub bytes: [u32; STEPS],
    pub scale: f32,
    /// The sum of the rounded values, which the weights' offset multiplies.
    pub sum: f32,
    /// What a dot product starts from, which cancels the zero point of the weights' codes.
    pub start: i32,
}

/// What the blocks of one row's chunk share, for a K-quant.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Superblock {
    pub scale: f32,
    /// The sum of all bytes.
    pub total: i32,
    /// The sum of each block's bytes. A word has those of two blocks as int16, as a word of the
    /// weights' scales does.
    pub block_sums: [u32; CHUNK_BLOCKS / 2],
    /// The same for each half of a block, as `half_block_sums[pair of blocks][half]`.
    pub half_block_sums: [[u32; 2]; CHUNK_BLOCKS / 2],
}

/// The place of one row in a chunk of several.
///
/// Such a chunk has the first block of every row, then the second block of every row, and so on,
/// because a kernel takes one block of weights through all rows.
#[derive(Clone, Copy)]
pub struct RowSlot {
    pub row: usize,
    pub rows: usize,
}

impl RowSlot {
    /// The only row of its chunk, so that its blocks lie in order.
    pub const ALONE: Self = Self { row: 0, rows: 1 };

    /// Where the row's block number `block` lies among those of all rows.
    #[inline(always)]
    pub fn index_of(self, block: usize) -> usize {
        block * self.rows + self.row
    }
}

/// Rounds one row's chunk into its slot of `blocks`, with a scale for each block.
#[inline(always)]
pub fn round_blocks<S: Simd>(
    simd: S,
    values: &[f32],
    zero_point: i32,
    slot: RowSlot,
    blocks: &mut [Int8Block],
) {
    for (index, values) in values.as_chunks().0.iter().enumerate() {
        let scale = int8_scale(simd, values);
        let (bytes, [first_half, second_half]) = round_block(simd, values, scale.recip());
        let sum = sum_integer_lanes(first_half + second_half);
        blocks[slot.index_of(index)] = Int8Block {
            bytes,
            scale,
            sum: sum as f32 * scale,
            start: sum.wrapping_mul(-zero_point),
        };
    }
}

/// Rounds one row's chunk under one scale. `words` has the bytes of all rows, and after them each
/// row's [`Superblock`].
#[inline(always)]
pub fn round_superblock<S: Simd>(
    simd: S,
    values: &[f32],
    is_rotated: bool,
    slot: RowSlot,
    words: &mut [u32],
) {
    let rotated_values;
    let values = if is_rotated {
        rotated_values = rotated(values);
        &rotated_values
    } else {
        values
    };
    let (blocks, superblocks) = words.split_at_mut(CHUNK_BLOCKS * slot.rows * STEPS);
    let blocks = blocks.as_chunks_mut().0;
    let scale = int8_scale(simd, values);
    let mut superblock = Superblock {
        scale,
        ..Zeroable::zeroed()
    };
    for (index, values) in values.as_chunks().0.iter().enumerate() {
        let (bytes, [first_half, second_half]) = round_block(simd, values, scale.recip());
        blocks[slot.index_of(index)] = bytes;

        let first_sum = sum_integer_lanes(first_half);
        let second_sum = sum_integer_lanes(second_half);
        let pair = index / 2;
        let place_in_pair = |sum: i32| u32::from(sum as u16) << (index % 2 * 16);
        superblock.total += first_sum + second_sum;
        superblock.block_sums[pair] |= place_in_pair(first_sum + second_sum);
        superblock.half_block_sums[pair][0] |= place_in_pair(first_sum);
        superblock.half_block_sums[pair][1] |= place_in_pair(second_sum);
    }
    bytemuck::cast_slice_mut(superblocks)[slot.row] = superblock;
}

/// A whole chunk after the Hadamard rotation.
#[inline(always)]
pub fn rotated(values: &[f32]) -> [f32; CHUNK] {
    let mut rotated = [0.0; CHUNK];
    rotated.copy_from_slice(values);
    rotate(&mut rotated);
    rotated
}

/// The scale that takes the largest of `values` to 127.
#[inline(always)]
fn int8_scale<S: Simd>(simd: S, values: &[f32]) -> f32 {
    // Unlike `max`, `clamp` keeps NaN.
    max_abs(simd, values).clamp(MIN_MAGNITUDE, f32::INFINITY) / 127.0
}

/// A block's bytes, and the same numbers as two vectors of int32.
#[inline(always)]
fn round_block<S: Simd>(
    simd: S,
    values: &[f32; BLOCK],
    inverse_scale: f32,
) -> ([u32; STEPS], [Words<S>; 2]) {
    let mut bytes = [[0u8; LANES]; 2];
    let mut integers = [simd.splat_word(0); 2];
    for half in 0..2 {
        let scaled = load(simd, &values[half * LANES..], 0.0) * inverse_scale;
        let rounded = (scaled + ROUNDING_BIAS).bits();
        integers[half] = signed_byte(rounded, 0);
        for (byte, word) in bytes[half].iter_mut().zip(rounded.to_array()) {
            *byte = word as u8;
        }
    }
    (bytemuck::must_cast(bytes), integers)
}
