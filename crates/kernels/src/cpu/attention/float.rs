//! Attention over one chunk of keys and values in f32 or f16.

use super::merge::{SoftmaxStats, partial_lines};
use super::segment::{PreparedQueries, Segment, seen_in_chunk};
use crate::kv_format::KvFormat;
use crate::kv_blocks::KV_BLOCK;
use crate::cpu::isa::{Isa, LANES, Line, Simd, with_simd};
use crate::cpu::lanes::{exp, max_value, load, store, sum_lanes};
use crate::cpu::product::float::{F16, F32, Format, Product, ROW_STRIDE};
use crate::cpu::product::tile::{Ahead, CHUNK, takes_two_panels};

/// Gives `queries` a row for each vector, for each run of 256 dimensions.
pub(super) fn prepare<'a>(queries: &mut PreparedQueries, vectors: impl Iterator<Item = &'a [f32]>) {
    let count = queries.context_lens.len();
    queries
        .words
        .resize(queries.head_size.div_ceil(CHUNK) * count * ROW_STRIDE, 0);
    queries
        .scores
        .resize(count * ROW_STRIDE / LANES, Line::default());
    for (index, vector) in vectors.enumerate() {
        queries.score_scales.push(1.0 / (queries.head_size as f32).sqrt());
        for (run, values) in vector.chunks(CHUNK).enumerate() {
            let row = &mut queries.words[(run * count + index) * ROW_STRIDE..][..values.len()];
            row.copy_from_slice(bytemuck::cast_slice(values));
        }
    }
}

/// Fills the partial of each query vector for one chunk.
pub(super) fn attend(
    isa: Isa,
    queries: &mut PreparedQueries,
    chunk: usize,
    segments: &[Segment],
    partials: &mut [Line],
) {
    let head_size = queries.head_size;
    let count = queries.context_lens.len();
    let vectors: &[f32] = bytemuck::cast_slice(&queries.words);
    let scores: &mut [f32] = bytemuck::cast_slice_mut(&mut queries.scores);

    // Queries times keys. A segment writes whole panels. The next segment of each path overwrites
    // the excess.
    for segment in segments {
        let Segment { positions, slab, seen_by, .. } = segment;
        let parts = segment.parts();
        for (run, dimension) in (0..size).step_by(CHUNK).enumerate() {
            let first_key = dimension * slab.slots + segment.first_slot;
            let matmul = SegmentMatmul {
                a: &vectors[(run * count + seen_by.start) * ROW_STRIDE..],
                b: &parts.keys[first_key * slab.format.element_bytes()..],
                b_stride: slab.slots,
                c: &mut scores[seen_by.start * ROW_STRIDE + positions.start..],
                c_stride: ROW_STRIDE,
                depth: CHUNK.min(head_size - dimension),
                columns: positions.len(),
                adds: run > 0,
                prefetched: parts.values,
            };
            matmul.run(isa, segment);
        }
    }

    partials.fill(Line::default());
    let partial_lines = partial_lines(head_size);
    with_simd!(isa, simd => for (vector, scores) in scores.chunks_exact_mut(ROW_STRIDE).enumerate() {
        let len = seen_in_chunk(queries.context_lens[vector], chunk);
        if len > 0 {
            let stats = exponentiate(simd, scores, len, queries.score_scales[vector]);
            stats.write(&mut partials[(vector + 1) * partial_lines - 1]);
        }
    });

    // Weights times values. Positions after a query's own have weight zero, and add nothing.
    for segment in segments {
        let Segment { positions, slab, seen_by, .. } = segment;
        let first_value = segment.first_slot * slab.value_width();
        let matmul = SegmentMatmul {
            a: &scores[seen_by.start * ROW_STRIDE + positions.start..],
            b: &segment.parts().values[first_value * slab.format.element_bytes()..],
            b_stride: slab.value_width(),
            c: bytemuck::cast_slice_mut(&mut partials[seen_by.start * partial_lines..]),
            c_stride: partial_lines * LANES,
            depth: positions.len(),
            columns: head_size,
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
) -> SoftmaxStats {
    let seen = &mut scores[..len.next_multiple_of(KV_BLOCK)];
    seen[len..].fill(f32::NEG_INFINITY);
    let max_dot = max_value(simd, seen);
    let mut sums = simd.splat(0.0);
    for vector in seen.chunks_exact_mut(LANES) {
        let weights = exp(simd, (load(simd, vector, 0.0) - max_dot) * scale);
        sums = sums + weights;
        store(weights, vector);
    }
    SoftmaxStats {
        max_score: max_dot * scale,
        weight_sum: sum_lanes(sums),
    }
}

/// `c = a · b` or `c += a · b`, for the vectors that see a segment.
struct SegmentMatmul<'a> {
    a: &'a [f32],
    b: &'a [u8],
    /// The distance from one row of `b` to the next, in numbers.
    b_stride: usize,
    c: &'a mut [f32],
    c_stride: usize,
    depth: usize,
    /// These are rounded up to whole panels.
    columns: usize,
    /// Whether the result is added to `c`, or replaces it.
    adds: bool,
    /// A block's worth of this is fetched meanwhile.
    prefetched: &'a [u8],
}

impl SegmentMatmul<'_> {
    fn run(self, isa: Isa, segment: &Segment) {
        let prefers_two = takes_two_panels(isa.registers(), segment.seen_by.len());
        let panels = if prefers_two && self.columns > LANES { 2 } else { 1 };
        with_simd!(isa, simd => match (segment.slab.format, panels) {
            (KvFormat::F16, 1) => self.in_panels::<_, F16, 1>(simd, segment),
            (KvFormat::F16, _) => self.in_panels::<_, F16, 2>(simd, segment),
            (_, 1) => self.in_panels::<_, F32, 1>(simd, segment),
            (_, _) => self.in_panels::<_, F32, 2>(simd, segment),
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
            .min(KV_BLOCK * segment.slab.head_size * element_bytes)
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
