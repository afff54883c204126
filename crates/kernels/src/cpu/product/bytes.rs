//! Rounds activations to bytes, for the product with quantized weights.

use bytemuck::{Pod, Zeroable};

use super::codes::{BLOCKS, signed_byte};
use crate::cpu::isa::{LANES, Simd, Words};
use crate::cpu::lanes::{ROUND, integer_total, largest_size, load};
use crate::hadamard::rotate;
use crate::quantized::{BLOCK, STEPS};

/// One block of one row, with its own scale.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Block {
    pub bytes: [u32; STEPS],
    pub scale: f32,
    /// Of the rounded values, for the weights' offset.
    pub sum: f32,
    /// What a dot product starts from, so that it needs no offset for the zero point.
    pub start: i32,
}

/// What the blocks of one row share under a chunk's scale.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Superblock {
    pub scale: f32,
    /// Of the bytes: of all, of each block, and of each half of one. Two int16 make a word, paired
    /// as a word of the weights' scales is.
    pub total: i32,
    pub block_sums: [u32; BLOCKS / 2],
    pub half_sums: [[u32; 2]; BLOCKS / 2],
}

/// A row's chunk under one scale: its bytes and its [`Superblock`].
pub(super) const SUPERBLOCK_WORDS: usize = BLOCKS * STEPS + size_of::<Superblock>() / 4;

/// A chunk of some rows is all their first blocks, then all their second ones, and so on.
#[inline(always)]
pub(super) fn round_blocks<S: Simd>(
    simd: S,
    values: &[f32],
    zero_point: i32,
    [row, rows]: [usize; 2],
    words: &mut [u32],
) {
    let blocks: &mut [Block] = bytemuck::cast_slice_mut(words);
    for (index, values) in values.as_chunks().0.iter().enumerate() {
        let scale = scale_of(simd, values);
        let (bytes, [low, high]) = round(simd, values, scale.recip());
        let sum = integer_total(low + high);
        let start = sum.wrapping_mul(-zero_point);
        blocks[index * rows + row] = Block {
            bytes,
            scale,
            sum: sum as f32 * scale,
            start,
        };
    }
}

/// The same order for the bytes, and after them each row's [`Superblock`].
#[inline(always)]
pub(super) fn round_superblock<S: Simd>(
    simd: S,
    values: &[f32],
    is_rotated: bool,
    [row, rows]: [usize; 2],
    words: &mut [u32],
) {
    let mut rotated;
    let mut values = values;
    if is_rotated {
        rotated = [0.0; BLOCKS * BLOCK];
        rotated.copy_from_slice(values);
        rotate(&mut rotated);
        values = &rotated;
    }
    let (blocks, superblocks) = words.split_at_mut(BLOCKS * rows * STEPS);
    let (blocks, scale) = (blocks.as_chunks_mut().0, scale_of(simd, values));
    let mut shared = Superblock {
        scale,
        ..Zeroable::zeroed()
    };
    for (index, values) in values.as_chunks().0.iter().enumerate() {
        let (bytes, [low, high]) = round(simd, values, scale.recip());
        let (low, high) = (integer_total(low), integer_total(high));
        let placed = |sum: i32| u32::from(sum as u16) << (index % 2 * 16);
        blocks[index * rows + row] = bytes;
        shared.total += low + high;
        shared.block_sums[index / 2] |= placed(low + high);
        shared.half_sums[index / 2][0] |= placed(low);
        shared.half_sums[index / 2][1] |= placed(high);
    }
    bytemuck::cast_slice_mut(superblocks)[row] = shared;
}

#[inline(always)]
fn scale_of<S: Simd>(simd: S, values: &[f32]) -> f32 {
    // Unlike `max`, this keeps NaN.
    largest_size(simd, values).clamp(1e-30, f32::INFINITY) / 127.0
}

/// A block's bytes, and the same as integers.
#[inline(always)]
fn round<S: Simd>(simd: S, values: &[f32; BLOCK], inverse: f32) -> ([u32; STEPS], [Words<S>; 2]) {
    let (mut bytes, mut integers) = ([[0u8; LANES]; 2], [simd.splat_word(0); 2]);
    for half in 0..2 {
        let rounded = (load(simd, &values[half * LANES..], 0.0) * inverse + ROUND).bits();
        integers[half] = signed_byte(rounded, 0);
        for (byte, word) in bytes[half].iter_mut().zip(rounded.to_array()) {
            *byte = word as u8;
        }
    }
    (bytemuck::must_cast(bytes), integers)
}
