//! A chunk of activations as tiles load it: each row's bytes in whole lines, and then its scales.
//! The rounding is that of the vector kernels.

use bytemuck::{Pod, Zeroable, cast_slice_mut};

use super::planes::byte_planes;
use super::square::{CHUNK_STEPS, Operand, Operands};
use crate::cpu::isa::tiles::TILE_ROWS;
use crate::cpu::isa::{LANES, Line, Simd};
use crate::cpu::matmul::rounding::bounded::{BoundedChunk, CHUNK_RUNS};
use crate::cpu::matmul::rounding::int8::{Int8Block, RowSlot};
use crate::cpu::matmul::rounding::{Rounding, int8, int16};
use crate::cpu::matmul::tile::CHUNK_BLOCKS;
use crate::quantized::STEPS;

/// One row's chunk of int8.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Int8Row {
    bytes: [Line; CHUNK_STEPS],
    /// It starts with a [`BlockScales`], a [`BoundedScales`] or a [`Superblock`](int8::Superblock).
    scales: Line,
}

/// What [`Int8Block`]s have beside their bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct BlockScales {
    pub scales: [f32; CHUNK_BLOCKS],
    pub sums: [f32; CHUNK_BLOCKS],
}

/// What a [`BoundedChunk`] has beside its bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct BoundedScales {
    pub scales: [f32; CHUNK_RUNS],
    pub starts: [u32; CHUNK_RUNS],
}

/// One row's chunk of int16, in two planes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Int16Row {
    low: [Line; CHUNK_STEPS],
    high: [Line; CHUNK_STEPS],
    /// Only its first lane is used.
    scale: Line,
}

/// Fills the words of one row's chunk.
///
/// Past the end of a short chunk they may hold anything: that is multiplied by zeros, or its sums
/// are not read.
#[inline(always)]
pub fn round_row<S: Simd>(simd: S, rounding: Rounding, values: &[f32], words: &mut [u32]) {
    match rounding {
        Rounding::None => unreachable!("tiles multiply only integers"),
        Rounding::Int16 => cast_slice_mut::<_, Int16Row>(words)[0].round(simd, values),
        Rounding::Blocks { .. } => {
            cast_slice_mut::<_, Int8Row>(words)[0].round_blocks(simd, values)
        }
        Rounding::Bounded => cast_slice_mut::<_, Int8Row>(words)[0].round_bounded(simd, values),
        Rounding::Superblocks { rotated } => {
            // A row that is alone has its bytes in order and then its scales, as an `Int8Row` does.
            let words = &mut words[..int8::SUPERBLOCK_WORDS];
            int8::round_superblock(simd, values, rotated, RowSlot::ALONE, words);
        }
    }
}

impl Int8Row {
    /// The operands for up to 32 rows, over some `steps` of their chunk.
    pub fn operands<'a>(
        rows: &'a [Self],
        steps: std::ops::Range<usize>,
        weights: [Operand<'a>; 2],
    ) -> Operands<'a> {
        let tile_from =
            |row: usize| Operand::signed(&bytemuck::cast_slice(&rows[row..])[steps.start..]);
        Operands {
            first_rows: tile_from(0),
            second_rows: (rows.len() > TILE_ROWS).then(|| tile_from(TILE_ROWS)),
            row_stride: size_of::<Self>() / size_of::<Line>(),
            weights,
            steps: steps.len(),
        }
    }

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
        cast_slice_mut(&mut self.bytes)
    }

    #[inline(always)]
    fn round_blocks<S: Simd>(&mut self, simd: S, values: &[f32]) {
        // The kernel subtracts the zero point from the weights when it unpacks them.
        let zero_point = 0;
        let mut blocks = [Int8Block::zeroed(); CHUNK_BLOCKS];
        int8::round_blocks(simd, values, zero_point, RowSlot::ALONE, &mut blocks);
        for (index, block) in blocks.iter().enumerate() {
            self.blocks_mut()[index] = block.bytes;
            self.scales_mut::<BlockScales>().scales[index] = block.scale;
            self.scales_mut::<BlockScales>().sums[index] = block.sum;
        }
    }

    #[inline(always)]
    fn round_bounded<S: Simd>(&mut self, simd: S, values: &[f32]) {
        let chunk = BoundedChunk::round(simd, values);
        for (bytes, block) in self.blocks_mut().iter_mut().zip(&chunk.blocks) {
            *bytes = block.bytes;
        }
        *self.scales_mut() = BoundedScales {
            scales: chunk.scales,
            starts: chunk.starts,
        };
    }
}

impl Int16Row {
    /// The operands for 16 rows, whose low and high planes are the two tiles of rows.
    pub fn operands<'a>(rows: &'a [Self], steps: usize, weights: [Operand<'a>; 2]) -> Operands<'a> {
        let lines: &[Line] = bytemuck::cast_slice(rows);
        Operands {
            first_rows: Operand::unsigned(lines),
            second_rows: Some(Operand::signed(&lines[CHUNK_STEPS..])),
            row_stride: size_of::<Self>() / size_of::<Line>(),
            weights,
            steps,
        }
    }

    #[inline(always)]
    pub fn scale(&self) -> f32 {
        self.scale.0[0]
    }

    #[inline(always)]
    fn round<S: Simd>(&mut self, simd: S, values: &[f32]) {
        let mut words = [0; int16::CHUNK_WORDS];
        int16::round_activations(simd, values, &mut words);
        self.scale.0[0] = f32::from_bits(words[0]);
        let vectors = words[1..].as_chunks::<LANES>().0;
        for (step, [first, second]) in vectors.as_chunks::<2>().0.iter().enumerate() {
            let [low, high] = byte_planes(simd.words(*first), simd.words(*second));
            self.low[step] = low;
            self.high[step] = high;
        }
    }
}
