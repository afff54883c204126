//! Softmaxes that are not normalised yet, and how those of successive chunks are merged.

use std::cell::Cell;
use std::ops::Range;

use crate::cpu::isa::{Isa, LANES, Line, with_simd};
use crate::cpu::lanes::exp;
use crate::cpu::team;

thread_local! {
    /// A group's merged partials, and those of the chunk that comes next.
    static RUNNING: Cell<Vec<Line>> = const { Cell::new(Vec::new()) };
    /// The partials of every chunk, when each is a task.
    static BY_CHUNK: Cell<Vec<Line>> = const { Cell::new(Vec::new()) };
}

/// What one query vector's weights in a chunk come to.
#[derive(Clone, Copy, Default)]
pub(super) struct Softmax {
    /// The largest score, which the weights are relative to.
    pub largest: f32,
    /// Zero if the vector sees none of the chunk's positions.
    pub weight_sum: f32,
}

impl Softmax {
    #[inline(always)]
    fn read(line: &Line) -> Self {
        Self {
            largest: line.0[0],
            weight_sum: line.0[1],
        }
    }

    #[inline(always)]
    pub fn write(self, line: &mut Line) {
        line.0[0] = self.largest;
        line.0[1] = self.weight_sum;
    }
}

/// A partial is one query vector's weighted sum of values, and then a line with its [`Softmax`].
/// This is its length for heads of `size`, which are padded to two panels.
pub(super) fn partial_lines(size: usize) -> usize {
    size.next_multiple_of(2 * LANES) / LANES + 1
}

/// Groups of query vectors, each of which attends to some chunks.
pub(super) trait Groups: Sync {
    fn count(&self) -> usize;

    fn head_size(&self) -> usize;

    /// The query vectors of a group.
    fn vectors(&self, group: usize) -> usize;

    fn chunks(&self, group: usize) -> usize;

    /// Gives `merger` a partial for each of the group's vectors, for each of `chunks` in turn.
    fn attend(&self, group: usize, chunks: Range<usize>, merger: &mut Merger);

    /// Takes the result of one vector.
    fn write(&self, group: usize, vector: usize, values: &[f32]);
}

/// Merges the partials of a group's chunks, as they come.
pub(super) struct Merger<'a> {
    isa: Isa,
    partial_lines: usize,
    merged: &'a mut [Line],
    next: &'a mut [Line],
    is_empty: bool,
}

impl Merger<'_> {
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
pub(super) fn attend_all(isa: Isa, groups: &impl Groups) {
    let partial_lines = partial_lines(groups.head_size());
    let all = || 0..groups.count();
    let most_chunks = all().map(|group| groups.chunks(group)).max().unwrap_or(0);
    let group_lines = |group| groups.vectors(group) * partial_lines;
    if groups.count() >= 4 * team::threads() || most_chunks <= 1 {
        return team::each(groups.count(), |group| {
            let mut lines = at_least(RUNNING.take(), 2 * group_lines(group));
            let (merged, next) = lines[..2 * group_lines(group)].split_at_mut(group_lines(group));
            let mut merger = Merger {
                isa,
                partial_lines,
                merged,
                next,
                is_empty: true,
            };
            groups.attend(group, 0..groups.chunks(group), &mut merger);
            finish(groups, group, merged);
            RUNNING.set(lines);
        });
    }

    // A few groups would leave threads idle, so each of their chunks is a task.
    let task_lines = all().map(group_lines).max().unwrap_or(0);
    let len = groups.count() * most_chunks * task_lines;
    let mut lines = at_least(BY_CHUNK.take(), len);
    team::chunks(&mut lines[..len], task_lines, |task, partials| {
        let group = task / most_chunks;
        let chunk = task % most_chunks;
        if chunk < groups.chunks(group) {
            let merged = &mut partials[..group_lines(group)];
            let mut merger = Merger {
                isa,
                partial_lines,
                merged,
                next: &mut [],
                is_empty: true,
            };
            groups.attend(group, chunk..chunk + 1, &mut merger);
        }
    });
    team::chunks(
        &mut lines[..len],
        most_chunks * task_lines,
        |group, partials| {
            let (first, later) = partials.split_at_mut(task_lines);
            let merged = &mut first[..group_lines(group)];
            for next in later
                .chunks_exact(task_lines)
                .take(groups.chunks(group) - 1)
            {
                merge(isa, partial_lines, merged, next);
            }
            finish(groups, group, merged);
        },
    );
    BY_CHUNK.set(lines);
}

fn at_least(mut lines: Vec<Line>, len: usize) -> Vec<Line> {
    lines.resize(lines.len().max(len), Line::default());
    lines
}

fn merge(isa: Isa, partial_lines: usize, merged: &mut [Line], next: &[Line]) {
    let partials = merged
        .chunks_exact_mut(partial_lines)
        .zip(next.chunks_exact(partial_lines));
    with_simd!(isa, simd => for (merged, next) in partials {
        let (header, sums) = merged.split_last_mut().expect("a partial has lines");
        let earlier = Softmax::read(header);
        let later = Softmax::read(&next[partial_lines - 1]);
        if later.weight_sum == 0.0 {
            continue;
        }
        let largest = earlier.largest.max(later.largest);
        let earlier_share = exp(simd, simd.splat(earlier.largest - largest));
        let later_share = exp(simd, simd.splat(later.largest - largest));
        let weight_sum = earlier.weight_sum * earlier_share.to_array()[0]
            + later.weight_sum * later_share.to_array()[0];
        Softmax { largest, weight_sum }.write(header);
        for (sum, term) in sums.iter_mut().zip(next) {
            sum.0 = (simd.floats(sum.0) * earlier_share + simd.floats(term.0) * later_share).to_array();
        }
    });
}

/// Divides each vector's sums by its weights' sum, and hands them on.
fn finish(groups: &impl Groups, group: usize, merged: &mut [Line]) {
    let size = groups.head_size();
    for (vector, partial) in merged.chunks_exact_mut(partial_lines(size)).enumerate() {
        let (header, sums) = partial.split_last_mut().expect("a partial has lines");
        let share = 1.0 / Softmax::read(header).weight_sum;
        let values = &mut bytemuck::cast_slice_mut::<Line, f32>(sums)[..size];
        values.iter_mut().for_each(|value| *value *= share);
        groups.write(group, vector, values);
    }
}
