//! Products of one query's heads with a chunk of rows that lie anywhere. Each sum has one order,
//! whatever tile computes it.

#![allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep values in registers"
)]

use std::marker::PhantomData;

use super::isa::{Floats, Isa, LANES, Line, Simd, Words, prefetch, with_simd};
use super::kv_rounding::rotate_like_keys;
use super::lanes::total;
use super::product::float::{F16, F32, Format};
use super::row_blocks::scale_of;
use super::slab::KvInteger;
use crate::KvFormat;
use crate::blocks::CHUNK;

/// The most heads of a tile.
const TALLEST: usize = 4;

/// A query's heads, padded with zeros to whole vectors and whole tiles.
pub(super) struct Query {
    isa: Isa,
    lines: Vec<Line>,
    /// The vectors of a head.
    steps: usize,
    /// That of the rows.
    format: KvFormat,
}

/// Rows of integers, without their scale.
struct Integers<T>(PhantomData<T>);

impl<T: KvInteger> Format for Integers<T> {
    type Step = [T; LANES];

    #[inline(always)]
    fn widen<S: Simd>(simd: S, step: Self::Step, _: usize, _: Words<S>) -> Floats<S> {
        let mut words = [0; LANES];
        for (word, integer) in words.iter_mut().zip(step) {
            *word = i32::from(integer.into()).cast_unsigned();
        }
        simd.words(words).to_float()
    }
}

/// The first `count` steps of a row.
#[inline(always)]
fn steps_of<F: Format>(row: &[u8], count: usize) -> &[F::Step] {
    bytemuck::cast_slice(&row[..count * size_of::<F::Step>()])
}

/// Calls a method with the rows' format, and with the side of the square of sums that fits in the
/// registers.
macro_rules! in_tiles {
    ($query:ident.$method:ident($($argument:expr),*)) => {
        with_simd!($query.isa, simd => match $query.format {
            KvFormat::F32 => in_tiles!(@ F32, simd, $query.$method($($argument),*)),
            KvFormat::F16 => in_tiles!(@ F16, simd, $query.$method($($argument),*)),
            KvFormat::Int16 => in_tiles!(@ Integers<i16>, simd, $query.$method($($argument),*)),
            KvFormat::Int8 => in_tiles!(@ Integers<i8>, simd, $query.$method($($argument),*)),
        })
    };
    (@ $format:ty, $simd:ident, $query:ident.$method:ident($($argument:expr),*)) => {
        match registers($simd) {
            32 => $query.$method::<_, $format, TALLEST>($simd, $($argument),*),
            _ => $query.$method::<_, $format, 2>($simd, $($argument),*),
        }
    };
}

#[inline(always)]
fn registers<S: Simd>(_: S) -> usize {
    S::REGISTERS
}

impl Query {
    pub fn new(isa: Isa, heads: &[f32], size: usize, format: KvFormat) -> Self {
        let steps = size.div_ceil(LANES);
        let mut lines =
            vec![Line::default(); (heads.len() / size).next_multiple_of(TALLEST) * steps];
        for (lines, head) in lines.chunks_mut(steps).zip(heads.chunks_exact(size)) {
            let copy = &mut bytemuck::cast_slice_mut(lines)[..size];
            copy.copy_from_slice(head);
            rotate_like_keys(format, copy);
        }
        Self {
            isa,
            lines,
            steps,
            format,
        }
    }

    /// For each head, its dot product with each of `rows`. It fetches as many rows of `next`.
    pub fn scores(&self, rows: &[&[u8]], next: &[&[u8]]) -> Vec<[f32; CHUNK]> {
        let mut scores = vec![[0.0; CHUNK]; self.lines.len() / self.steps];
        in_tiles!(self.score_tiles(rows, next, &mut scores));
        self.apply_scales(&mut scores, rows);
        scores
    }

    /// For each head, the sum of `rows` by its `weights`, which take in the rows' scales.
    pub fn mix(&self, weights: &mut [[f32; CHUNK]], rows: &[&[u8]]) -> Vec<Line> {
        self.apply_scales(weights, rows);
        let mut sums = vec![Line::default(); self.lines.len()];
        in_tiles!(self.mix_tiles(weights, rows, &mut sums));
        sums
    }

    /// Multiplies each head's number for each row by the row's scale, if it has one.
    fn apply_scales(&self, heads: &mut [[f32; CHUNK]], rows: &[&[u8]]) {
        if self.format.is_integer() {
            for (index, row) in rows.iter().enumerate() {
                let scale = scale_of(row);
                heads.iter_mut().for_each(|head| head[index] *= scale);
            }
        }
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
            let keys: [&[F::Step]; SIDE] =
                std::array::from_fn(|at| steps_of::<F>(rows[last.min(first + at)], steps));
            let tiles = self
                .lines
                .chunks_exact(SIDE * steps)
                .zip(scores.chunks_exact_mut(SIDE));
            for (tile, (heads, scores)) in tiles.enumerate() {
                let heads: [&[Line]; SIDE] =
                    std::array::from_fn(|at| &heads[at * steps..][..steps]);
                let ahead: [*const F::Step; SIDE] = std::array::from_fn(|at| {
                    let later = next.get(first + at).filter(|_| tile > 0);
                    later
                        .unwrap_or(&rows[last.min(first + 2 * SIDE + at)])
                        .as_ptr()
                        .cast()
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
            let tiles = weights
                .as_chunks::<SIDE>()
                .0
                .iter()
                .zip(output.chunks_mut(SIDE * steps));
            for (weights, output) in tiles {
                let mut sums = [[simd.splat(0.0); SIDE]; SIDE];
                for (index, row) in (0..CHUNK).zip(rows) {
                    let row = steps_of::<F>(row, steps);
                    let mut values = sums[0];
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
