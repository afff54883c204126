//! What the float and the integer kernels both get: a chunk's positions, and its query vectors.

use std::ops::Range;

use crate::cpu::isa::Line;
use crate::cpu::slab::{Slab, SlabParts};
use crate::kv_blocks::ATTENTION_CHUNK;

/// Keys and values of successive positions within one block, and the query vectors that see them.
///
/// A chunk's segments are in depth-first order, so those of each path are in order too.
#[derive(Clone)]
pub(super) struct Segment<'a> {
    /// These are counted from the chunk's first position.
    pub positions: Range<usize>,
    pub slab: Slab,
    pub memory: &'a [Line],
    /// Where the first position lies in the slab. It is even if that position is.
    pub first_slot: usize,
    /// The query vectors, counted from their group's first.
    pub seen_by: Range<usize>,
    /// The slab that is likely to take this one's place in the next chunk, for prefetching.
    pub next_memory: &'a [Line],
}

impl<'a> Segment<'a> {
    #[inline(always)]
    pub fn parts(&self) -> SlabParts<'a> {
        self.slab.parts(self.memory)
    }
}

/// A group's query vectors in the layout that a kernel reads, and room for their scores.
#[derive(Default)]
pub(super) struct PreparedQueries {
    pub head_size: usize,
    /// How many positions each vector sees.
    pub context_lens: Vec<usize>,
    /// What each vector's dot products are multiplied by, to become scores.
    pub score_scales: Vec<f32>,
    /// The vectors, as rows of the left operand of a matmul.
    pub words: Vec<u32>,
    /// For each vector, a row of its scores in the current chunk, which then become its weights.
    pub scores: Vec<Line>,
    /// For integers: what one step of each vector's weights in the current chunk is worth.
    pub weight_scales: Vec<f32>,
}

/// How many positions of a chunk a vector sees, if it sees `context_len` in all.
#[inline(always)]
pub(super) fn seen_in_chunk(context_len: usize, chunk: usize) -> usize {
    context_len
        .saturating_sub(chunk * ATTENTION_CHUNK)
        .min(ATTENTION_CHUNK)
}
