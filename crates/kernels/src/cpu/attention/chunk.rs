//! Some query vectors' attention over one chunk of positions, and how chunks are merged.

use std::ops::Range;

use crate::blocks::BLOCK;
use crate::cpu::isa::{Isa, LANES, Line, Simd, with_simd};
use crate::cpu::key_values::Slab;
use crate::cpu::lanes::{exp, largest, load, store, total};
use crate::cpu::product::float::{F16, F32, Format, Product, ROW_STRIDE};
use crate::cpu::product::tile::{Ahead, CHUNK, takes_two_panels};

/// Keys and values of one block of positions, and the query vectors that see them.
#[derive(Clone)]
pub(super) struct Piece<'a> {
    pub positions: Range<usize>,
    pub keys_values: [&'a [u8]; 2],
    pub half: bool,
    pub slab: Slab,
    pub seen_by: Range<usize>,
}

/// For each query vector, a softmax over some positions that is not normalised yet.
#[derive(Clone)]
pub(super) struct Partials {
    /// The largest score, which the weights are relative to, and the weights' sum. A vector that
    /// sees none of the positions has none.
    pub weights: Vec<Option<(f32, f32)>>,
    /// The weighted values.
    pub sums: Vec<Line>,
    /// What scores are multiplied by.
    pub scale: f32,
}

impl Partials {
    fn lines(&self) -> usize {
        self.sums.len() / self.weights.len()
    }

    /// Those of successive chunks, as one.
    pub fn merged(isa: Isa, mut chunks: impl Iterator<Item = Self>) -> Self {
        let mut merged = chunks.next().expect("a query sees itself");
        chunks.for_each(|later| merged.merge(isa, &later));
        merged
    }

    /// Takes in the positions of the next chunk.
    fn merge(&mut self, isa: Isa, later: &Self) {
        let lines = self.lines();
        let own = self.weights.iter_mut().zip(self.sums.chunks_exact_mut(lines));
        let others = later.weights.iter().zip(later.sums.chunks_exact(lines));
        with_simd!(isa, simd => for ((weights, sums), (other_weights, other_sums)) in own.zip(others) {
            let (Some((top, sum)), Some((other_top, other_sum))) = (weights, other_weights) else { continue };
            let highest = top.max(*other_top);
            let share = exp(simd, simd.splat((*top - highest) * later.scale));
            let other_share = exp(simd, simd.splat((other_top - highest) * later.scale));
            (*top, *sum) = (highest, *sum * share.to_array()[0] + other_sum * other_share.to_array()[0]);
            for (own, other) in sums.iter_mut().zip(other_sums) {
                own.0 = (simd.floats(own.0) * share + simd.floats(other.0) * other_share).to_array();
            }
        });
    }

    pub fn finish(&self, vector: usize, output: &mut [f32]) {
        let (_, sum) = self.weights[vector].expect("every query sees the first chunk");
        let (sums, share): (&[f32], _) =
            (bytemuck::cast_slice(&self.sums[vector * self.lines()..]), 1.0 / sum);
        output.iter_mut().zip(sums).for_each(|(output, sum)| *output = sum * share);
    }
}

/// The query vectors of a task, and room for their scores.
#[derive(Default)]
pub(super) struct Scratch {
    size: usize,
    lens: Vec<usize>,
    /// A row for each vector, for each chunk of its dimensions.
    queries: Vec<f32>,
    scores: Vec<Line>,
}

impl Scratch {
    /// Takes each query vector, with the number of positions that it sees.
    pub fn start<'a>(
        &mut self,
        size: usize,
        vectors: impl ExactSizeIterator<Item = (&'a [f32], usize)>,
    ) {
        let count = vectors.len();
        self.size = size;
        self.lens.clear();
        self.queries.resize(size.div_ceil(CHUNK) * count * ROW_STRIDE, 0.0);
        self.scores.resize(count * ROW_STRIDE / LANES, Line::default());
        for (index, (query, len)) in vectors.enumerate() {
            self.lens.push(len);
            for (chunk, values) in query.chunks(CHUNK).enumerate() {
                self.queries[(chunk * count + index) * ROW_STRIDE..][..values.len()]
                    .copy_from_slice(values);
            }
        }
    }

    /// Attends to the chunk that starts at position `first`. The pieces of each path are in order.
    pub fn attend(&mut self, isa: Isa, first: usize, pieces: &[Piece]) -> Partials {
        let (size, count) = (self.size, self.lens.len());
        let (value_stride, scale) = (size.next_multiple_of(BLOCK), 1.0 / (size as f32).sqrt());
        let scores: &mut [f32] = bytemuck::cast_slice_mut(&mut self.scores);
        // Blocks lie apart, so each product fetches what the next one reads.
        let ahead = |index: usize| {
            let next = &pieces[index % pieces.len()];
            let bytes = next.keys_values[(index / pieces.len()).min(1)];
            &bytes[..bytes.len().min(BLOCK * size * if next.half { 2 } else { 4 })]
        };

        // A piece writes whole panels. The next piece of each path overwrites the excess.
        for (index, piece @ Piece { positions, seen_by, slab, .. }) in pieces.iter().enumerate() {
            for (chunk, dimension) in (0..size).step_by(CHUNK).enumerate() {
                let operands = Operands {
                    a: &self.queries[(chunk * count + seen_by.start) * ROW_STRIDE..],
                    b: (0, dimension * slab.positions, slab.positions),
                    c: (
                        &mut scores[seen_by.start * ROW_STRIDE + positions.start - first..],
                        ROW_STRIDE,
                    ),
                    shape: [CHUNK.min(size - dimension), positions.len()],
                    adds: chunk > 0,
                };
                operands.multiply(isa, piece, ahead(index + 1));
            }
        }

        let mut weights = Vec::with_capacity(count);
        with_simd!(isa, simd => for (scores, &len) in scores.chunks_exact_mut(ROW_STRIDE).zip(&self.lens) {
            weights.push(match len.saturating_sub(first).min(CHUNK) {
                0 => None,
                len => Some(exponentiate(simd, scores, len, scale)),
            });
        });

        // Positions after a query's own have weight zero, and leave its sums as they are.
        let mut sums = vec![Line::default(); count * value_stride / LANES];
        for (index, piece @ Piece { positions, seen_by, .. }) in pieces.iter().enumerate() {
            let operands = Operands {
                a: &scores[seen_by.start * ROW_STRIDE + positions.start - first..],
                b: (1, 0, value_stride),
                c: (
                    &mut bytemuck::cast_slice_mut(&mut sums)[seen_by.start * value_stride..],
                    value_stride,
                ),
                shape: [positions.len(), size],
                adds: true,
            };
            operands.multiply(isa, piece, ahead(pieces.len() + index + 1));
        }
        Partials { weights, sums, scale }
    }
}

/// Turns `len` scores into weights, and the rest of their block into zeros. Returns the largest
/// score and the sum of the weights.
#[inline(always)]
pub(super) fn exponentiate<S: Simd>(
    simd: S,
    scores: &mut [f32],
    len: usize,
    scale: f32,
) -> (f32, f32) {
    let seen = &mut scores[..len.next_multiple_of(BLOCK)];
    seen[len..].fill(f32::NEG_INFINITY);
    let (top, mut sums) = (largest(simd, seen), simd.splat(0.0));
    for chunk in seen.chunks_exact_mut(LANES) {
        let weights = exp(simd, (load(simd, chunk, 0.0) - top) * scale);
        sums = sums + weights;
        store(weights, chunk);
    }
    (top, total(sums))
}

/// `c = a · b` or `c += a · b`, for the vectors that see a piece.
struct Operands<'a> {
    a: &'a [f32],
    /// Which of the piece's keys and values, from which element on, and the stride of its rows.
    b: (usize, usize, usize),
    c: (&'a mut [f32], usize),
    /// The depth, and the columns, which are rounded up to whole panels.
    shape: [usize; 2],
    adds: bool,
}

impl Operands<'_> {
    fn multiply(self, isa: Isa, piece: &Piece, ahead: &[u8]) {
        with_simd!(isa, simd => self.in_vectors(simd, piece, ahead));
    }

    #[inline(always)]
    fn in_vectors<S: Simd>(self, simd: S, piece: &Piece, ahead: &[u8]) {
        match (
            piece.half,
            takes_two_panels(S::REGISTERS, piece.seen_by.len()) && self.shape[1] > LANES,
        ) {
            (false, false) => self.in_panels::<S, F32, 1>(simd, piece, ahead),
            (false, true) => self.in_panels::<S, F32, 2>(simd, piece, ahead),
            (true, false) => self.in_panels::<S, F16, 1>(simd, piece, ahead),
            (true, true) => self.in_panels::<S, F16, 2>(simd, piece, ahead),
        }
    }

    #[inline(always)]
    fn in_panels<S: Simd, F: Format, const PANELS: usize>(
        self,
        simd: S,
        piece: &Piece,
        ahead: &[u8],
    ) {
        let Self {
            a,
            b: (which, start, b_stride),
            c: (c, c_stride),
            shape: [depth, columns],
            adds,
        } = self;
        let (width, rows) = (size_of::<F::Step>() / LANES, piece.seen_by.len());
        let steps =
            columns.div_ceil(PANELS * LANES) * Product::steps::<S, F, PANELS>(simd, rows, depth);
        let mut ahead =
            Ahead::new(ahead.as_ptr(), ahead.len() / PANELS, ahead.len() / PANELS).over(steps);
        for column in (0..columns).step_by(PANELS * LANES) {
            let (b, c) = (&piece.keys_values[which][(start + column) * width..], &mut c[column..]);
            let b_strides = [LANES * width, b_stride * width];
            Product { a, rows, depth, b, b_strides, c, c_stride, adds }
                .run::<S, F, PANELS>(simd, &mut ahead);
        }
    }
}
