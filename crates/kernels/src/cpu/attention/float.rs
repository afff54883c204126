//! Attention over one chunk of keys and values in f32 or f16.

use super::partials::{Softmax, partial_lines};
use super::segment::{Queries, Segment, seen_in_chunk};
use crate::KvFormat;
use crate::blocks::BLOCK;
use crate::cpu::isa::{Isa, LANES, Line, Simd, with_simd};
use crate::cpu::lanes::{exp, largest, load, store, total};
use crate::cpu::product::float::{F16, F32, Format, Product, ROW_STRIDE};
use crate::cpu::product::tile::{Ahead, CHUNK, takes_two_panels};

/// Gives `queries` a row for each vector, for each run of 256 dimensions.
pub(super) fn prepare<'a>(queries: &mut Queries, vectors: impl Iterator<Item = &'a [f32]>) {
    let count = queries.lens.len();
    queries
        .words
        .resize(queries.size.div_ceil(CHUNK) * count * ROW_STRIDE, 0);
    queries
        .scores
        .resize(count * ROW_STRIDE / LANES, Line::default());
    for (index, vector) in vectors.enumerate() {
        queries.scales.push(1.0 / (queries.size as f32).sqrt());
        for (run, values) in vector.chunks(CHUNK).enumerate() {
            let row = &mut queries.words[(run * count + index) * ROW_STRIDE..][..values.len()];
            row.copy_from_slice(bytemuck::cast_slice(values));
        }
    }
}

pub(super) fn attend(
    isa: Isa,
    queries: &mut Queries,
    chunk: usize,
    segments: &[Segment],
    partials: &mut [Line],
) {
    let size = queries.size;
    let count = queries.lens.len();
    let vectors: &[f32] = bytemuck::cast_slice(&queries.words);
    let scores: &mut [f32] = bytemuck::cast_slice_mut(&mut queries.scores);

    // A segment writes whole panels. The next segment of each path overwrites the excess.
    for segment @ Segment {
        positions,
        slab,
        seen_by,
        ..
    } in segments
    {
        let parts = segment.parts();
        for (run, dimension) in (0..size).step_by(CHUNK).enumerate() {
            let first_key = dimension * slab.slots + segment.first_slot;
            let matmul = Matmul {
                a: &vectors[(run * count + seen_by.start) * ROW_STRIDE..],
                b: &parts.keys[first_key * slab.format.element_bytes()..],
                b_stride: slab.slots,
                c: &mut scores[seen_by.start * ROW_STRIDE + positions.start..],
                c_stride: ROW_STRIDE,
                depth: CHUNK.min(size - dimension),
                columns: positions.len(),
                adds: run > 0,
                prefetched: parts.values,
            };
            matmul.run(isa, segment);
        }
    }

    partials.fill(Line::default());
    let partial_lines = partial_lines(size);
    with_simd!(isa, simd => for (vector, scores) in scores.chunks_exact_mut(ROW_STRIDE).enumerate() {
        let len = seen_in_chunk(queries.lens[vector], chunk);
        if len > 0 {
            let softmax = exponentiate(simd, scores, len, queries.scales[vector]);
            softmax.write(&mut partials[(vector + 1) * partial_lines - 1]);
        }
    });

    // Positions after a query's own have weight zero, and leave its sums as they are.
    for segment @ Segment {
        positions,
        slab,
        seen_by,
        ..
    } in segments
    {
        let first_value = segment.first_slot * slab.value_width();
        let matmul = Matmul {
            a: &scores[seen_by.start * ROW_STRIDE + positions.start..],
            b: &segment.parts().values[first_value * slab.format.element_bytes()..],
            b_stride: slab.value_width(),
            c: bytemuck::cast_slice_mut(&mut partials[seen_by.start * partial_lines..]),
            c_stride: partial_lines * LANES,
            depth: positions.len(),
            columns: size,
            adds: true,
            prefetched: bytemuck::cast_slice(segment.next_memory),
        };
        matmul.run(isa, segment);
    }
}

/// Turns `len` dot products into weights, and the rest of their block into zeros.
#[inline(always)]
pub(super) fn exponentiate<S: Simd>(
    simd: S,
    scores: &mut [f32],
    len: usize,
    scale: f32,
) -> Softmax {
    let seen = &mut scores[..len.next_multiple_of(BLOCK)];
    seen[len..].fill(f32::NEG_INFINITY);
    let top = largest(simd, seen);
    let mut sums = simd.splat(0.0);
    for vector in seen.chunks_exact_mut(LANES) {
        let weights = exp(simd, (load(simd, vector, 0.0) - top) * scale);
        sums = sums + weights;
        store(weights, vector);
    }
    Softmax {
        largest: top * scale,
        weight_sum: total(sums),
    }
}

/// `c = a · b` or `c += a · b`, for the vectors that see a segment.
struct Matmul<'a> {
    a: &'a [f32],
    b: &'a [u8],
    /// In elements.
    b_stride: usize,
    c: &'a mut [f32],
    c_stride: usize,
    depth: usize,
    /// They are rounded up to whole panels.
    columns: usize,
    adds: bool,
    /// A block's worth of this is fetched meanwhile.
    prefetched: &'a [u8],
}

impl Matmul<'_> {
    fn run(self, isa: Isa, segment: &Segment) {
        let is_half = segment.slab.format == KvFormat::F16;
        let two_panels =
            takes_two_panels(isa.registers(), segment.seen_by.len()) && self.columns > LANES;
        with_simd!(isa, simd => match (is_half, two_panels) {
            (false, false) => self.in_panels::<_, F32, 1>(simd, segment),
            (false, true) => self.in_panels::<_, F32, 2>(simd, segment),
            (true, false) => self.in_panels::<_, F16, 1>(simd, segment),
            (true, true) => self.in_panels::<_, F16, 2>(simd, segment),
        });
    }

    #[inline(always)]
    fn in_panels<S: Simd, F: Format, const PANELS: usize>(self, simd: S, segment: &Segment) {
        let Self {
            a,
            b,
            b_stride,
            c,
            c_stride,
            depth,
            columns,
            adds,
            prefetched,
        } = self;
        let element_bytes = size_of::<F::Step>() / LANES;
        let rows = segment.seen_by.len();
        let steps =
            columns.div_ceil(PANELS * LANES) * Product::steps::<S, F, PANELS>(simd, rows, depth);
        let stream_bytes = prefetched
            .len()
            .min(BLOCK * segment.slab.size * element_bytes)
            / PANELS;
        let mut ahead = Ahead::new(prefetched.as_ptr(), stream_bytes, stream_bytes).over(steps);
        for column in (0..columns).step_by(PANELS * LANES) {
            let b = &b[column * element_bytes..];
            let b_strides = [LANES * element_bytes, b_stride * element_bytes];
            Product {
                a,
                rows,
                depth,
                b,
                b_strides,
                c: &mut c[column..],
                c_stride,
                adds,
            }
            .run::<S, F, PANELS>(simd, &mut ahead);
        }
    }
}
