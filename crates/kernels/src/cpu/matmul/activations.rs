//! The rows of a matmul, rounded and laid out as its kernel reads them.
//!
//! Rows are cut into *groups* that share one reading of the weights. The prepared words lie group by
//! group, and within a group chunk by chunk.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::amx;
use super::float::ROW_STRIDE;
use super::kernel::Kernel;
use super::packed::PackedWeights;
use super::rounding::bounded::BoundedChunk;
use super::rounding::int8::{Int8Block, RowSlot};
use super::rounding::{Rounding, int8, int16};
use super::tile::{CHUNK, CHUNK_BLOCKS};
use super::winograd::block_quant::{WideBlock, round_wide_blocks};
use super::winograd::int16::ClippedChunk;
use super::work_items::PreparedRows;
use crate::cpu::buffer::Buffer;
use crate::cpu::isa::tiles::TILE_ROWS;
use crate::cpu::isa::{Isa, LANES, Simd, with_simd};
use crate::source::scale_columns;

/// AMX's kernels unpack the weights once for this many rows.
const MAX_GROUP_ROWS_AMX: usize = 256;
/// A chunk of this many rows stays in L2. It is a multiple of the tallest tiles.
const MAX_GROUP_ROWS: usize = 132;
/// The int8 kernels add to their sums after each block. Those of this many rows stay in L1.
const MAX_GROUP_ROWS_INT8: usize = 64;

/// Some rows of `x`, and where they go in the prepared words.
pub struct Activations<'a> {
    x: &'a Buffer,
    rows: Range<usize>,
    rounding: Rounding,
    /// The weights were divided by these, so the activations are multiplied by them.
    column_scales: Option<&'a [f32]>,
    pub kernel: Kernel,
    /// The rows of each group. The last group may have fewer.
    pub group_rows: usize,
    first_word: usize,
}

impl<'a> Activations<'a> {
    pub fn new(
        x: &'a Buffer,
        rows: Range<usize>,
        weights: &'a PackedWeights,
        kernel: Kernel,
        first_word: usize,
    ) -> Self {
        Self {
            x,
            group_rows: group_rows(rows.len(), weights.rounding, kernel),
            rows,
            rounding: weights.rounding,
            column_scales: weights.column_scales.as_deref(),
            kernel,
            first_word,
        }
    }

    /// Whether another matmul would prepare exactly the same words, and so can read these.
    pub fn can_serve(
        &self,
        x: &Buffer,
        rows: &Range<usize>,
        weights: &PackedWeights,
        kernel: Kernel,
    ) -> bool {
        let has_same_rows = std::ptr::eq(self.x, x) && self.rows == *rows;
        let has_same_layout = self.rounding == weights.rounding && self.kernel == kernel;
        let is_unscaled = self.column_scales.is_none() && weights.column_scales.is_none();
        has_same_rows && has_same_layout && is_unscaled
    }

    pub fn row_groups(&self) -> usize {
        self.rows.len().div_ceil(self.group_rows)
    }

    pub fn chunks(&self) -> usize {
        self.x.width().div_ceil(CHUNK)
    }

    /// Where the next activations can start in the prepared words.
    pub fn end_word(&self) -> usize {
        self.first_word + self.row_groups() * self.chunks() * self.chunk_stride()
    }

    /// The rows of `x` that a group has.
    pub fn rows_of(&self, group: usize) -> Range<usize> {
        let first = self.rows.start + group * self.group_rows;
        first..self.rows.end.min(first + self.group_rows)
    }

    /// The prepared words of one chunk of a group.
    pub fn words_of(&self, group: usize, chunk: usize) -> Range<usize> {
        let start = self.first_word + (group * self.chunks() + chunk) * self.chunk_stride();
        let mut rows = self.rows_of(group).len();
        if self.kernel == Kernel::Amx {
            // AMX loads 16 rows. Those past the last hold anything, and their sums are not used.
            rows = rows.next_multiple_of(TILE_ROWS);
        }
        start..start + rows * self.row_words()
    }

    /// A group as its kernel reads it, from the words of the whole batch.
    pub fn prepared_rows<'w>(&self, group: usize, prepared: &'w [u32]) -> PreparedRows<'w> {
        let first_chunk = self.words_of(group, 0);
        PreparedRows {
            rows: self.rows_of(group).len(),
            words: &prepared[first_chunk.start..],
            chunk_words: first_chunk.len(),
            chunk_stride: self.chunk_stride(),
        }
    }

    /// Fills the [`words_of`](Self::words_of) one chunk of a group.
    pub fn prepare(&self, isa: Isa, group: usize, chunk: usize, words: &mut [u32]) {
        let rows = self.rows_of(group);
        let row_words = self.row_words();
        let columns = chunk * CHUNK..self.x.width().min((chunk + 1) * CHUNK);
        let mut scaled = [0.0; CHUNK];
        with_simd!(isa, simd => {
            for (index, row) in rows.clone().enumerate() {
                let mut values = &self.x.row(row)[columns.clone()];
                if let Some(scales) = self.column_scales {
                    scaled.copy_from_slice(values);
                    scale_columns(&mut scaled, &scales[columns.clone()]);
                    values = &scaled;
                }
                let slot = RowSlot { row: index, rows: rows.len() };
                self.round_row(simd, values, slot, row_words, words);
            }
        });
    }

    /// Rounds one row's chunk into its place among the `words` of its group's chunk.
    #[inline(always)]
    fn round_row<S: Simd>(
        &self,
        simd: S,
        values: &[f32],
        slot: RowSlot,
        row_words: usize,
        words: &mut [u32],
    ) {
        let row_start = slot.row * row_words;
        match (self.kernel, self.rounding) {
            (Kernel::Amx, rounding) => {
                amx::rows::round_row(simd, rounding, values, &mut words[row_start..][..row_words]);
            }
            (Kernel::Winograd, Rounding::Int16) => {
                cast_slice_mut::<_, ClippedChunk>(words)[slot.row].round(simd, values);
            }
            (Kernel::Winograd, Rounding::Blocks { zero_point }) => {
                round_wide_blocks(simd, values, zero_point, slot, cast_slice_mut(words));
            }
            (_, Rounding::None) => {
                let row = &mut words[row_start..][..=values.len()];
                row[..values.len()].copy_from_slice(bytemuck::cast_slice(values));
                // A step of bf16 weights has two inputs, so an odd width reads one value more.
                row[values.len()] = 0;
            }
            (_, Rounding::Int16) => int16::round_activations(simd, values, &mut words[row_start..]),
            (_, Rounding::Blocks { zero_point }) => {
                int8::round_blocks(simd, values, zero_point, slot, cast_slice_mut(words));
            }
            (_, Rounding::Superblocks { rotated }) => {
                int8::round_superblock(simd, values, rotated, slot, words);
            }
            (_, Rounding::Bounded) => {
                cast_slice_mut(words)[slot.row] = BoundedChunk::round(simd, values);
            }
        }
    }

    /// The words of one row's chunk.
    fn row_words(&self) -> usize {
        match (self.kernel, self.rounding) {
            (Kernel::Amx, Rounding::Int16) => words_in::<amx::rows::Int16Row>(),
            (Kernel::Amx, _) => words_in::<amx::rows::Int8Row>(),
            (Kernel::Winograd, Rounding::Int16) => words_in::<ClippedChunk>(),
            (Kernel::Winograd, _) => CHUNK_BLOCKS * words_in::<WideBlock>(),
            (Kernel::Vector, Rounding::None) => ROW_STRIDE,
            (Kernel::Vector, Rounding::Int16) => int16::CHUNK_WORDS,
            (Kernel::Vector, Rounding::Blocks { .. }) => CHUNK_BLOCKS * words_in::<Int8Block>(),
            (Kernel::Vector, Rounding::Superblocks { .. }) => int8::SUPERBLOCK_WORDS,
            (Kernel::Vector, Rounding::Bounded) => words_in::<BoundedChunk>(),
        }
    }

    /// The words from one chunk to the next. Different threads fill them, so no two share a line.
    fn chunk_stride(&self) -> usize {
        (self.group_rows * self.row_words()).next_multiple_of(LANES)
    }
}

/// The size of the groups, when `rows` are cut into as few as possible and evenly.
fn group_rows(rows: usize, rounding: Rounding, kernel: Kernel) -> usize {
    let max_rows = match (kernel, rounding) {
        (Kernel::Amx, _) => MAX_GROUP_ROWS_AMX,
        (_, Rounding::None | Rounding::Int16 | Rounding::Bounded) => MAX_GROUP_ROWS,
        (_, Rounding::Blocks { .. } | Rounding::Superblocks { .. }) => MAX_GROUP_ROWS_INT8,
    };
    let groups = rows.div_ceil(max_rows).max(1);
    let even_share = rows.div_ceil(groups).max(1);
    match kernel {
        Kernel::Amx if groups > 1 => even_share.next_multiple_of(amx::square::SQUARE_ROWS),
        Kernel::Amx => even_share.next_multiple_of(TILE_ROWS),
        Kernel::Vector | Kernel::Winograd => even_share,
    }
}

const fn words_in<T>() -> usize {
    size_of::<T>() / size_of::<u32>()
}
