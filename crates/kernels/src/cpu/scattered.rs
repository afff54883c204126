//! Products of one query's heads with a chunk of rows that lie anywhere. Each sum has one order,
//! whatever tile computes it.

#![allow(clippy::needless_range_loop, reason = "constant ranges keep values in registers")]

use super::isa::{Isa, LANES, Line, Simd, prefetch, with_simd};
use super::lanes::total;
use super::product::float::{F16, F32, Format};
use crate::blocks::CHUNK;

/// The most heads of a tile.
const TALLEST: usize = 4;

/// A query's heads, padded with zeros to whole vectors and whole tiles.
pub(super) struct Query {
    isa: Isa,
    lines: Vec<Line>,
    /// The vectors of a head.
    steps: usize,
    /// Whether the rows are f16.
    half: bool,
}

/// Calls a method with the rows' format, and with the side of the square of sums that fits in the
/// registers.
macro_rules! in_tiles {
    ($query:ident.$method:ident($($argument:expr),*)) => {
        with_simd!($query.isa, simd => match ($query.half, registers(simd) == 32) {
            (false, true) => $query.$method::<_, F32, TALLEST>(simd, $($argument),*),
            (false, false) => $query.$method::<_, F32, 2>(simd, $($argument),*),
            (true, true) => $query.$method::<_, F16, TALLEST>(simd, $($argument),*),
            (true, false) => $query.$method::<_, F16, 2>(simd, $($argument),*),
        })
    };
}

#[inline(always)]
fn registers<S: Simd>(_: S) -> usize {
    S::REGISTERS
}

impl Query {
    pub fn new(isa: Isa, heads: &[f32], size: usize, half: bool) -> Self {
        let steps = size.div_ceil(LANES);
        let mut lines =
            vec![Line::default(); (heads.len() / size).next_multiple_of(TALLEST) * steps];
        for (lines, head) in lines.chunks_mut(steps).zip(heads.chunks_exact(size)) {
            bytemuck::cast_slice_mut(lines)[..size].copy_from_slice(head);
        }
        Self { isa, lines, steps, half }
    }

    /// For each head, its dot product with each of `rows`. It fetches as many rows of `next`.
    pub fn scores(&self, rows: &[&[u8]], next: &[&[u8]]) -> Vec<[f32; CHUNK]> {
        let mut scores = vec![[0.0; CHUNK]; self.lines.len() / self.steps];
        in_tiles!(self.score_tiles(rows, next, &mut scores));
        scores
    }

    /// For each head, the sum of `rows` by its `weights`.
    pub fn mix(&self, weights: &[[f32; CHUNK]], rows: &[&[u8]]) -> Vec<Line> {
        let mut sums = vec![Line::default(); self.lines.len()];
        in_tiles!(self.mix_tiles(weights, rows, &mut sums));
        sums
    }

    #[inline(always)]
    fn score_tiles<S: Simd, F: Format, const SIDE: usize>(
        &self,
        simd: S,
        rows: &[&[u8]],
        next: &[&[u8]],
        scores: &mut [[f32; CHUNK]],
    ) {
        let (steps, unused, last) = (self.steps, simd.splat_word(0), rows.len() - 1);
        for first in (0..rows.len()).step_by(SIDE) {
            let keys: [&[F::Step]; SIDE] = std::array::from_fn(|at| {
                &bytemuck::cast_slice(rows[last.min(first + at)])[..steps]
            });
            let tiles = self.lines.chunks_exact(SIDE * steps).zip(scores.chunks_exact_mut(SIDE));
            for (tile, (heads, scores)) in tiles.enumerate() {
                let heads: [&[Line]; SIDE] =
                    std::array::from_fn(|at| &heads[at * steps..][..steps]);
                let ahead: [*const F::Step; SIDE] = std::array::from_fn(|at| {
                    let later = next.get(first + at).filter(|_| tile > 0);
                    later.unwrap_or(&rows[last.min(first + 2 * SIDE + at)]).as_ptr().cast()
                });
                let mut sums = [[simd.splat(0.0); SIDE]; SIDE];
                for step in 0..steps {
                    let mut values = sums[0];
                    for at in 0..SIDE {
                        prefetch(ahead[at].wrapping_add(step).cast());
                        values[at] = F::widen(simd, keys[at][step], 0, unused);
                    }
                    for head in 0..SIDE {
                        let own = simd.floats(heads[head][step].0);
                        for at in 0..SIDE {
                            sums[head][at] = own.mul_add(values[at], sums[head][at]);
                        }
                    }
                }
                for head in 0..SIDE {
                    for at in 0..SIDE {
                        scores[head][first + at] = total(sums[head][at]);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn mix_tiles<S: Simd, F: Format, const SIDE: usize>(
        &self,
        simd: S,
        weights: &[[f32; CHUNK]],
        rows: &[&[u8]],
        output: &mut [Line],
    ) {
        let (steps, unused) = (self.steps, simd.splat_word(0));
        for first in (0..steps).step_by(SIDE) {
            // A tile that would pass the end repeats the last vector.
            let columns: [usize; SIDE] = std::array::from_fn(|at| (first + at).min(steps - 1));
            let tiles = weights.as_chunks::<SIDE>().0.iter().zip(output.chunks_mut(SIDE * steps));
            for (weights, output) in tiles {
                let mut sums = [[simd.splat(0.0); SIDE]; SIDE];
                for (index, row) in (0..CHUNK).zip(rows) {
                    let (row, mut values): (&[F::Step], _) = (bytemuck::cast_slice(row), sums[0]);
                    for at in 0..SIDE {
                        values[at] = F::widen(simd, row[columns[at]], 0, unused);
                    }
                    for head in 0..SIDE {
                        let weight = simd.splat(weights[head][index]);
                        for at in 0..SIDE {
                            sums[head][at] = weight.mul_add(values[at], sums[head][at]);
                        }
                    }
                }
                for head in 0..SIDE {
                    for at in 0..SIDE {
                        output[head * steps + columns[at]].0 = sums[head][at].to_array();
                    }
                }
            }
        }
    }
}
