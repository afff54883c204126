//! A chunk of activations as tiles load it: each row's bytes in whole lines, and then its scales.
//! The rounding is that of the vector kernels.

use bytemuck::{Pod, Zeroable};

use super::square::{Operand, Operands, STEP_INPUTS};
use super::unpack::byte_planes;
use crate::cpu::isa::tiles::{Sign, TILE_ROWS};
use crate::cpu::isa::{LANES, Line, Simd};
use crate::cpu::product::activations::Rounding;
use crate::cpu::product::bounded::{BoundedChunk, RUNS};
use crate::cpu::product::bytes::{self, Block};
use crate::cpu::product::codes::BLOCKS;
use crate::cpu::product::int16;
use crate::cpu::product::tile::CHUNK;
use crate::quantized::STEPS;

/// The steps of a whole chunk.
pub(super) const CHUNK_STEPS: usize = CHUNK / STEP_INPUTS;
/// The rows that a square of sums has, unless they are in planes.
pub(in crate::cpu::product) const SQUARE_ROWS: usize = 2 * TILE_ROWS;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct ByteRow {
    bytes: [Line; CHUNK_STEPS],
    /// A [`BlockScales`], a [`BoundedScales`], or a [`Superblock`](bytes::Superblock).
    scales: Line,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct BlockScales {
    pub scales: [f32; BLOCKS],
    /// Of each block's rounded values.
    pub sums: [f32; BLOCKS],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct BoundedScales {
    pub scales: [f32; RUNS],
    pub starts: [u32; RUNS],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Int16Row {
    pub low: [Line; CHUNK_STEPS],
    pub high: [Line; CHUNK_STEPS],
    /// In its first lane.
    pub scale: Line,
}

impl ByteRow {
    #[inline(always)]
    pub fn scales<T: Pod>(&self) -> &T {
        bytemuck::from_bytes(&bytemuck::bytes_of(&self.scales)[..size_of::<T>()])
    }

    #[inline(always)]
    fn scales_mut<T: Pod>(&mut self) -> &mut T {
        bytemuck::from_bytes_mut(&mut bytemuck::bytes_of_mut(&mut self.scales)[..size_of::<T>()])
    }

    #[inline(always)]
    fn blocks_mut(&mut self) -> &mut [[u32; STEPS]] {
        bytemuck::cast_slice_mut(&mut self.bytes)
    }
}

/// The operands for up to 32 rows, from step number `first_step` on.
pub(super) fn byte_operands<'a>(
    rows: &'a [ByteRow],
    first_step: usize,
    steps: usize,
    weights: [Operand<'a>; 2],
) -> Operands<'a> {
    let tile_from = |row: usize| Operand {
        lines: &bytemuck::cast_slice(&rows[row..])[first_step..],
        sign: Sign::Signed,
    };
    Operands {
        first_rows: tile_from(0),
        second_rows: (rows.len() > TILE_ROWS).then(|| tile_from(TILE_ROWS)),
        row_stride: size_of::<ByteRow>() / size_of::<Line>(),
        weights,
        steps,
    }
}

/// The words of one row's chunk.
pub(in crate::cpu::product) fn row_words(rounding: Rounding) -> usize {
    let bytes = if rounding == Rounding::Int16 {
        size_of::<Int16Row>()
    } else {
        size_of::<ByteRow>()
    };
    bytes / size_of::<u32>()
}

/// Fills the words of one row's chunk. Past a short chunk's end they may hold anything: it
/// is multiplied by zeros, or its sums are not read.
#[inline(always)]
pub(in crate::cpu::product) fn round_row<S: Simd>(
    simd: S,
    rounding: Rounding,
    values: &[f32],
    words: &mut [u32],
) {
    match rounding {
        Rounding::None => unreachable!("tiles multiply only integers"),
        Rounding::Int16 => round_int16(simd, values, &mut bytemuck::cast_slice_mut(words)[0]),
        // Alone, a row has its bytes in order and then its scales.
        Rounding::Superblocks { rotated } => {
            let words = &mut words[..bytes::SUPERBLOCK_WORDS];
            bytes::round_superblock(simd, values, rotated, [0, 1], words);
        }
        Rounding::Blocks { .. } => {
            let row: &mut ByteRow = &mut bytemuck::cast_slice_mut(words)[0];
            let mut blocks = [Block::zeroed(); BLOCKS];
            bytes::round_blocks(
                simd,
                values,
                0,
                [0, 1],
                bytemuck::cast_slice_mut(&mut blocks),
            );
            for (index, block) in blocks.iter().enumerate() {
                row.blocks_mut()[index] = block.bytes;
                row.scales_mut::<BlockScales>().scales[index] = block.scale;
                row.scales_mut::<BlockScales>().sums[index] = block.sum;
            }
        }
        Rounding::Bounded => {
            let row: &mut ByteRow = &mut bytemuck::cast_slice_mut(words)[0];
            let chunk = BoundedChunk::round(simd, values);
            for (bytes, block) in row.blocks_mut().iter_mut().zip(&chunk.blocks) {
                *bytes = block.bytes;
            }
            *row.scales_mut() = BoundedScales {
                scales: chunk.scales,
                starts: chunk.starts,
            };
        }
    }
}

#[inline(always)]
fn round_int16<S: Simd>(simd: S, values: &[f32], row: &mut Int16Row) {
    let mut words = [0; int16::CHUNK_WORDS];
    int16::round_activations(simd, values, &mut words);
    row.scale.0[0] = f32::from_bits(words[0]);
    let steps = words[1..].as_chunks::<LANES>().0.as_chunks::<2>().0;
    for (step, [first, second]) in steps.iter().enumerate() {
        [row.low[step], row.high[step]] = byte_planes(simd.words(*first), simd.words(*second));
    }
}
