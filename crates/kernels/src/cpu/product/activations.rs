//! The rows of a product, in the form that it reads: by parts of some rows, and in each by chunks.

use std::ops::Range;

use super::codes::BLOCKS;
use super::float::ROW_STRIDE;
use super::tile::CHUNK;
use super::{bytes, int16};
use crate::cpu::buffer::Buffer;
use crate::cpu::isa::{Isa, LANES, with_simd};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rounding {
    None,
    Int16,
    /// To bytes, with a scale for each block.
    Blocks {
        zero_point: i32,
    },
    /// To bytes, with a scale for each chunk.
    Superblocks,
}

impl Rounding {
    fn row_words(self) -> usize {
        match self {
            Self::None => ROW_STRIDE,
            Self::Int16 => int16::CHUNK_WORDS,
            Self::Blocks { .. } => BLOCKS * size_of::<bytes::Block>() / 4,
            Self::Superblocks => (CHUNK + size_of::<bytes::Superblock>()) / 4,
        }
    }

    /// The rows that share one reading of the weights.
    fn most_rows(self) -> usize {
        match self {
            // A chunk of them stays in the second-level cache.
            Self::None | Self::Int16 => 132,
            // Their sums stay in the first-level cache.
            Self::Blocks { .. } | Self::Superblocks => 64,
        }
    }
}

/// Where some rows of `x` lie in the prepared words.
pub(super) struct Activations<'a> {
    x: &'a Buffer,
    rows: Range<usize>,
    rounding: Rounding,
    pub part_rows: usize,
    start: usize,
}

impl<'a> Activations<'a> {
    pub fn new(x: &'a Buffer, rows: Range<usize>, rounding: Rounding, start: usize) -> Self {
        let parts = rows.len().div_ceil(rounding.most_rows()).max(1);
        Self { x, part_rows: rows.len().div_ceil(parts).max(1), rows, rounding, start }
    }

    pub fn are(&self, x: &Buffer, rows: &Range<usize>, rounding: Rounding) -> bool {
        std::ptr::eq(self.x, x) && self.rows == *rows && self.rounding == rounding
    }

    pub fn parts(&self) -> usize {
        self.rows.len().div_ceil(self.part_rows)
    }

    pub fn chunks(&self) -> usize {
        self.x.width().div_ceil(CHUNK)
    }

    /// The words from one chunk to the next. No two share a cache line.
    pub fn chunk_stride(&self) -> usize {
        (self.part_rows * self.rounding.row_words()).next_multiple_of(LANES)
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
        start..start + self.rows_of(part).len() * self.rounding.row_words()
    }

    /// Fills the [`words_of`](Self::words_of) a chunk.
    pub fn prepare(&self, isa: Isa, part: usize, chunk: usize, words: &mut [u32]) {
        let (rows, row_words) = (self.rows_of(part), self.rounding.row_words());
        let columns = chunk * CHUNK..self.x.width().min((chunk + 1) * CHUNK);
        with_simd!(isa, simd => for (index, row) in rows.clone().enumerate() {
            let (values, place) = (&self.x.row(row)[columns.clone()], [index, rows.len()]);
            match self.rounding {
                Rounding::None => {
                    let own = &mut words[index * row_words..][..=values.len()];
                    own[..values.len()].copy_from_slice(bytemuck::cast_slice(values));
                    // An odd width ends in half a step.
                    own[values.len()] = 0;
                }
                Rounding::Int16 => int16::round_activations(simd, values, &mut words[index * row_words..]),
                Rounding::Blocks { zero_point } => bytes::round_blocks(simd, values, zero_point, place, words),
                Rounding::Superblocks => bytes::round_superblock(simd, values, place, words),
            }
        });
    }
}
