//! Attention over one chunk of keys and values in f32 or f16.

use super::merge::{SoftmaxStats, partial_lines};
use super::segment::{PreparedQueries, Segment, seen_in_chunk};
use crate::cpu::isa::{Isa, LANES, Line, Simd, with_simd};
use crate::cpu::lanes::{exp, load, max_value, store, sum_lanes};
use crate::cpu::matmul::float::{F16, F32, FloatFormat, FloatMatmul, ROW_STRIDE};
use crate::cpu::matmul::prefetch::StreamPrefetcher;
use crate::cpu::matmul::tile::{CHUNK, takes_two_panels};
use crate::kv_blocks::KV_BLOCK;
use crate::kv_format::KvFormat;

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
        queries
            .score_scales
            .push(1.0 / (queries.head_size as f32).sqrt());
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
        let Segment {
            positions,
            slab,
            seen_by,
            ..
        } = segment;
        let parts = segment.parts();
        for (run, dimension) in (0..head_size).step_by(CHUNK).enumerate() {
            let first_key = dimension * slab.slots + segment.first_slot;
            let matmul = SegmentMatmul {
                a: &vectors[(run * count + seen_by.start) * ROW_STRIDE..],
                b: &parts.keys[first_key * slab.format.element_bytes()..],
                b_stride: slab.slots,
                c: &mut scores[seen_by.start * ROW_STRIDE + positions.start..],
                c_stride: ROW_STRIDE,
                depth: CHUNK.min(head_size - dimension),
                columns: positions.len(),
                accumulate: run > 0,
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
        let Segment {
            positions,
            slab,
            seen_by,
            ..
        } = segment;
        let first_value = segment.first_slot * slab.value_width();
        let matmul = SegmentMatmul {
            a: &scores[seen_by.start * ROW_STRIDE + positions.start..],
            b: &segment.parts().values[first_value * slab.format.element_bytes()..],
            b_stride: slab.value_width(),
            c: bytemuck::cast_slice_mut(&mut partials[seen_by.start * partial_lines..]),
            c_stride: partial_lines * LANES,
            depth: positions.len(),
            columns: head_size,
            accumulate: true,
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
    accumulate: bool,
    /// A block's worth of this is fetched meanwhile.
    prefetched: &'a [u8],
}

impl SegmentMatmul<'_> {
    fn run(self, isa: Isa, segment: &Segment) {
        with_simd!(isa, simd => match segment.slab.format {
            KvFormat::F16 => self.in_format::<_, F16>(simd, segment),
            _ => self.in_format::<_, F32>(simd, segment),
        });
    }

    #[inline(always)]
    fn in_format<S: Simd, F: FloatFormat>(self, simd: S, segment: &Segment) {
        // The constant keeps the kernel of two panels from being compiled where it never runs.
        if const { takes_two_panels(S::REGISTERS, 1) }
            && takes_two_panels(S::REGISTERS, segment.seen_by.len())
            && self.columns > LANES
        {
            self.in_panels::<S, F, 2>(simd, segment);
        } else {
            self.in_panels::<S, F, 1>(simd, segment);
        }
    }

    #[inline(always)]
    fn in_panels<S: Simd, F: FloatFormat, const PANELS: usize>(self, simd: S, segment: &Segment) {
        let Self {
            a,
            b,
            b_stride,
            c,
            c_stride,
            depth,
            columns,
            accumulate,
            prefetched,
        } = self;
        let element_bytes = size_of::<F::Step>() / LANES;
        let rows = segment.seen_by.len();
        let steps = columns.div_ceil(PANELS * LANES)
            * FloatMatmul::steps::<S, F, PANELS>(simd, rows, depth);
        let stream_bytes = prefetched
            .len()
            .min(KV_BLOCK * segment.slab.head_size * element_bytes)
            / PANELS;
        let mut prefetcher =
            StreamPrefetcher::new(prefetched.as_ptr(), stream_bytes, stream_bytes).over(steps);
        for column in (0..columns).step_by(PANELS * LANES) {
            let matmul = FloatMatmul {
                a,
                rows,
                depth,
                b: &b[column * element_bytes..],
                b_panel_stride: LANES * element_bytes,
                b_step_stride: b_stride * element_bytes,
                c: &mut c[column..],
                c_stride,
                accumulate,
            };
            matmul.run::<S, F, PANELS>(simd, &mut prefetcher);
        }
    }
}
