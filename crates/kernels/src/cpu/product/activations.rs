//! The rows of a product, in the form that it reads: by parts of some rows, and in each by chunks.

use std::ops::Range;

use super::bounded::BoundedChunk;
use super::codes::BLOCKS;
use super::float::ROW_STRIDE;
use super::tile::CHUNK;
use super::tiled::rows::{self as tiled_rows, SQUARE_ROWS};
use super::{Packed, bytes, int16, winograd};
use crate::cpu::buffer::Buffer;
use crate::cpu::isa::tiles::TILE_ROWS;
use crate::cpu::isa::{Isa, LANES, with_simd};
use crate::source::scale_columns;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rounding {
    None,
    Int16,
    /// To bytes, with a scale for each block.
    Blocks {
        zero_point: i32,
    },
    /// To bytes, with a scale for each chunk.
    Superblocks {
        rotated: bool,
    },
    /// To rotated and bounded bytes.
    Bounded,
}

/// Which kernel multiplies, and so how the rounded rows lie. All give the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kernel {
    Vectors,
    Winograd,
    Tiles,
}

/// The rows that share one unpacking of the weights for tiles.
const MOST_TILED_ROWS: usize = 256;

impl Rounding {
    fn row_words(self) -> usize {
        match self {
            Self::None => ROW_STRIDE,
            Self::Int16 => int16::CHUNK_WORDS,
            Self::Blocks { .. } => BLOCKS * size_of::<bytes::Block>() / 4,
            Self::Superblocks { .. } => bytes::SUPERBLOCK_WORDS,
            Self::Bounded => size_of::<BoundedChunk>() / 4,
        }
    }

    /// The rows that share one reading of the weights.
    fn most_rows(self) -> usize {
        match self {
            // A chunk of them stays in the second-level cache.
            Self::None | Self::Int16 | Self::Bounded => 132,
            // Their sums stay in the first-level cache.
            Self::Blocks { .. } | Self::Superblocks { .. } => 64,
        }
    }
}

/// Where some rows of `x` lie in the prepared words.
pub(super) struct Activations<'a> {
    x: &'a Buffer,
    rows: Range<usize>,
    rounding: Rounding,
    /// Those of the weights.
    column_scales: Option<&'a [f32]>,
    pub kernel: Kernel,
    pub part_rows: usize,
    start: usize,
}

impl<'a> Activations<'a> {
    pub fn new(
        x: &'a Buffer,
        rows: Range<usize>,
        weights: &'a Packed,
        kernel: Kernel,
        start: usize,
    ) -> Self {
        let rounding = weights.rounding;
        let column_scales = weights.column_scales.as_deref();
        let is_tiled = kernel == Kernel::Tiles;
        let most_rows = if is_tiled {
            MOST_TILED_ROWS
        } else {
            rounding.most_rows()
        };
        let parts = rows.len().div_ceil(most_rows).max(1);
        let mut part_rows = rows.len().div_ceil(parts).max(1);
        if is_tiled {
            part_rows = part_rows.next_multiple_of(if parts > 1 { SQUARE_ROWS } else { TILE_ROWS });
        }
        Self {
            x,
            rows,
            rounding,
            column_scales,
            kernel,
            part_rows,
            start,
        }
    }

    fn row_words(&self) -> usize {
        match (self.kernel, self.rounding) {
            (Kernel::Vectors, rounding) => rounding.row_words(),
            (Kernel::Tiles, rounding) => tiled_rows::row_words(rounding),
            (Kernel::Winograd, Rounding::Int16) => size_of::<winograd::int16::Row>() / 4,
            (Kernel::Winograd, _) => BLOCKS * size_of::<winograd::blocks::WideBlock>() / 4,
        }
    }

    /// Whether other weights can be multiplied by these same rounded rows.
    pub fn serve(&self, x: &Buffer, rows: &Range<usize>, weights: &Packed, kernel: Kernel) -> bool {
        let is_same_form = self.rounding == weights.rounding && self.kernel == kernel;
        let is_unscaled = self.column_scales.is_none() && weights.column_scales.is_none();
        std::ptr::eq(self.x, x) && self.rows == *rows && is_same_form && is_unscaled
    }

    pub fn parts(&self) -> usize {
        self.rows.len().div_ceil(self.part_rows)
    }

    pub fn chunks(&self) -> usize {
        self.x.width().div_ceil(CHUNK)
    }

    /// The words from one chunk to the next. No two share a cache line.
    pub fn chunk_stride(&self) -> usize {
        (self.part_rows * self.row_words()).next_multiple_of(LANES)
    }

    pub fn end(&self) -> usize {
        self.start + self.parts() * self.chunks() * self.chunk_stride()
    }

    pub fn rows_of(&self, part: usize) -> Range<usize> {
        let first = self.rows.start + part * self.part_rows;
        first..self.rows.end.min(first + self.part_rows)
    }

    pub fn words_of(&self, part: usize, chunk: usize) -> Range<usize> {
        let start = self.start + (part * self.chunks() + chunk) * self.chunk_stride();
        // A tile loads 16 rows. Those past the last hold anything, and their sums are not used.
        let padding = if self.kernel == Kernel::Tiles {
            TILE_ROWS
        } else {
            1
        };
        start..start + self.rows_of(part).len().next_multiple_of(padding) * self.row_words()
    }

    /// Fills the [`words_of`](Self::words_of) a chunk.
    pub fn prepare(&self, isa: Isa, part: usize, chunk: usize, words: &mut [u32]) {
        let rows = self.rows_of(part);
        let row_words = self.row_words();
        let columns = chunk * CHUNK..self.x.width().min((chunk + 1) * CHUNK);
        let mut scaled = [0.0; CHUNK];
        with_simd!(isa, simd => for (index, row) in rows.clone().enumerate() {
            let mut values = &self.x.row(row)[columns.clone()];
            if let Some(scales) = self.column_scales {
                scaled.copy_from_slice(values);
                scale_columns(&mut scaled, &scales[columns.clone()]);
                values = &scaled;
            }
            let place = [index, rows.len()];
            let is_winograd = self.kernel == Kernel::Winograd;
            match self.rounding {
                rounding if self.kernel == Kernel::Tiles => {
                    tiled_rows::round_row(simd, rounding, values, &mut words[index * row_words..][..row_words]);
                }
                Rounding::Int16 if is_winograd => {
                    bytemuck::cast_slice_mut::<_, winograd::int16::Row>(words)[index].round(simd, values);
                }
                Rounding::Blocks { zero_point } if is_winograd => {
                    winograd::blocks::round_blocks(simd, values, zero_point, place, words);
                }
                Rounding::None => {
                    let own = &mut words[index * row_words..][..=values.len()];
                    own[..values.len()].copy_from_slice(bytemuck::cast_slice(values));
                    // An odd width ends in half a step.
                    own[values.len()] = 0;
                }
                Rounding::Int16 => int16::round_activations(simd, values, &mut words[index * row_words..]),
                Rounding::Blocks { zero_point } => bytes::round_blocks(simd, values, zero_point, place, words),
                Rounding::Superblocks { rotated } => bytes::round_superblock(simd, values, rotated, place, words),
                Rounding::Bounded => bytemuck::cast_slice_mut(words)[index] = BoundedChunk::round(simd, values),
            }
        });
    }
}
