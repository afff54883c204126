//! Shares attention's chunks among the threads, and merges their results as an online softmax does.
//!
//! The result of one query vector in one chunk is a *partial*: the weighted sum of the values, not
//! yet divided by the sum of the weights, and then one line with its [`SoftmaxStats`].

use std::cell::Cell;
use std::ops::Range;

use crate::cpu::isa::{Isa, LANES, Line, with_simd};
use crate::cpu::lanes::exp;
use crate::cpu::thread_pool;

// These keep their memory from call to call, so that a decode step allocates nothing.
thread_local! {
    /// A group's merged partials, and those of the chunk that comes next.
    static GROUP_PARTIALS: Cell<Vec<Line>> = const { Cell::new(Vec::new()) };
    /// The partials of every chunk of every group, when each chunk is a task.
    static ALL_PARTIALS: Cell<Vec<Line>> = const { Cell::new(Vec::new()) };
}

/// What it takes to merge one query vector's softmax over a chunk with that over another.
#[derive(Clone, Copy, Default)]
pub(super) struct SoftmaxStats {
    /// The largest score, which the weights are relative to.
    pub max_score: f32,
    /// This is zero if the vector sees none of the chunk's positions.
    pub weight_sum: f32,
}

impl SoftmaxStats {
    #[inline(always)]
    fn read(line: &Line) -> Self {
        let [max_score, weight_sum, ..] = line.0;
        Self {
            max_score,
            weight_sum,
        }
    }

    #[inline(always)]
    pub fn write(self, line: &mut Line) {
        line.0[0] = self.max_score;
        line.0[1] = self.weight_sum;
    }
}

/// The length of a partial. Its sums are padded to the two panels that a kernel writes at once.
pub(super) fn partial_lines(head_size: usize) -> usize {
    head_size.next_multiple_of(2 * LANES) / LANES + 1
}

/// Groups of query vectors, each of which attends to some chunks.
pub(super) trait ChunkedAttention: Sync {
    fn group_count(&self) -> usize;

    fn head_size(&self) -> usize;

    fn vector_count(&self, group: usize) -> usize;

    fn chunk_count(&self, group: usize) -> usize;

    /// Gives `merger` a partial for each of the group's vectors, for each of `chunks` in turn.
    fn attend(&self, group: usize, chunks: Range<usize>, merger: &mut Merger);

    /// Takes the output of one of the group's vectors.
    fn write_output(&self, group: usize, vector: usize, values: &[f32]);
}

/// Merges the partials of a group's chunks, as they come.
pub(super) struct Merger<'a> {
    isa: Isa,
    partial_lines: usize,
    merged: &'a mut [Line],
    /// Room for the partials of each chunk after the first.
    next: &'a mut [Line],
    is_empty: bool,
}

impl<'a> Merger<'a> {
    fn new(isa: Isa, partial_lines: usize, merged: &'a mut [Line], next: &'a mut [Line]) -> Self {
        Self {
            isa,
            partial_lines,
            merged,
            next,
            is_empty: true,
        }
    }

    /// `compute` fills the partials of the next chunk.
    pub fn add_chunk(&mut self, compute: impl FnOnce(&mut [Line])) {
        let partials = if self.is_empty {
            &mut *self.merged
        } else {
            &mut *self.next
        };
        compute(partials);
        if !self.is_empty {
            merge(self.isa, self.partial_lines, self.merged, self.next);
        }
        self.is_empty = false;
    }
}

/// Runs every group's attention, on all threads.
pub(super) fn attend_all(isa: Isa, work: &impl ChunkedAttention) {
    let chunk_counts = (0..work.group_count()).map(|group| work.chunk_count(group));
    let max_chunks = chunk_counts.max().unwrap_or(0);
    if thread_pool::has_enough_tasks(work.group_count()) || max_chunks <= 1 {
        attend_by_group(isa, work);
    } else {
        attend_by_chunk(isa, work, max_chunks);
    }
}

/// Each group is a task.
fn attend_by_group(isa: Isa, work: &impl ChunkedAttention) {
    let partial_lines = partial_lines(work.head_size());
    thread_pool::for_each(work.group_count(), |group| {
        let group_lines = work.vector_count(group) * partial_lines;
        let mut memory = grown_to(GROUP_PARTIALS.take(), 2 * group_lines);
        let (merged, next) = memory[..2 * group_lines].split_at_mut(group_lines);
        let mut merger = Merger::new(isa, partial_lines, merged, next);
        work.attend(group, 0..work.chunk_count(group), &mut merger);
        finish_group(work, group, merged);
        GROUP_PARTIALS.set(memory);
    });
}

/// Each chunk of each group is a task, as in Flash-Decoding. The chunks are merged afterwards in the
/// same order as [`attend_by_group`] merges them, so both give the same bits.
fn attend_by_chunk(isa: Isa, work: &impl ChunkedAttention, max_chunks: usize) {
    let partial_lines = partial_lines(work.head_size());
    let group_lines = |group| work.vector_count(group) * partial_lines;
    let task_lines = (0..work.group_count()).map(group_lines).max().unwrap_or(0);
    let len = work.group_count() * max_chunks * task_lines;
    let mut memory = grown_to(ALL_PARTIALS.take(), len);
    let all_partials = &mut memory[..len];

    thread_pool::for_each_chunk(all_partials, task_lines, |task, partials| {
        let group = task / max_chunks;
        let chunk = task % max_chunks;
        if chunk < work.chunk_count(group) {
            let partials = &mut partials[..group_lines(group)];
            let mut merger = Merger::new(isa, partial_lines, partials, &mut []);
            work.attend(group, chunk..chunk + 1, &mut merger);
        }
    });
    thread_pool::for_each_chunk(all_partials, max_chunks * task_lines, |group, partials| {
        let (first_chunk, later_chunks) = partials.split_at_mut(task_lines);
        let merged = &mut first_chunk[..group_lines(group)];
        let later_count = work.chunk_count(group) - 1;
        for next in later_chunks.chunks_exact(task_lines).take(later_count) {
            merge(isa, partial_lines, merged, next);
        }
        finish_group(work, group, merged);
    });
    ALL_PARTIALS.set(memory);
}

fn grown_to(mut lines: Vec<Line>, min_len: usize) -> Vec<Line> {
    lines.resize(lines.len().max(min_len), Line::default());
    lines
}

/// Adds each partial of `next` to that of `merged`, with both rescaled to the larger maximum.
fn merge(isa: Isa, partial_lines: usize, merged: &mut [Line], next: &[Line]) {
    let partials = merged
        .chunks_exact_mut(partial_lines)
        .zip(next.chunks_exact(partial_lines));
    with_simd!(isa, simd => for (merged, next) in partials {
        let (stats, sums) = merged.split_last_mut().expect("a partial has lines");
        let earlier = SoftmaxStats::read(stats);
        let later = SoftmaxStats::read(&next[partial_lines - 1]);
        if later.weight_sum == 0.0 {
            continue;
        }
        let max_score = earlier.max_score.max(later.max_score);
        let earlier_scale = exp(simd, simd.splat(earlier.max_score - max_score));
        let later_scale = exp(simd, simd.splat(later.max_score - max_score));
        let weight_sum = earlier.weight_sum * earlier_scale.to_array()[0]
            + later.weight_sum * later_scale.to_array()[0];
        SoftmaxStats { max_score, weight_sum }.write(stats);
        for (sum, term) in sums.iter_mut().zip(next) {
            let rescaled = simd.floats(sum.0) * earlier_scale + simd.floats(term.0) * later_scale;
            sum.0 = rescaled.to_array();
        }
    });
}

/// Divides each vector's sums by the sum of its weights, and writes them to the output.
fn finish_group(work: &impl ChunkedAttention, group: usize, merged: &mut [Line]) {
    let head_size = work.head_size();
    for (vector, partial) in merged
        .chunks_exact_mut(partial_lines(head_size))
        .enumerate()
    {
        let (stats, sums) = partial.split_last_mut().expect("a partial has lines");
        let inverse = 1.0 / SoftmaxStats::read(stats).weight_sum;
        let output = &mut bytemuck::cast_slice_mut::<Line, f32>(sums)[..head_size];
        for value in output.iter_mut() {
            *value *= inverse;
        }
        work.write_output(group, vector, output);
    }
}
