//! Attention over one chunk of keys and values in int16 or int8.
//!
//! Both matmuls are in int16, with exact sums. Queries are rounded once. Each softmax weight takes
//! in the scale of its position's value, and is rounded by a scale for the chunk.

use std::f32::consts::LOG2_E;
use std::ops::Range;

use smallvec::SmallVec;

use super::int16_matmul::{DepthRun, Int16Matmul, ROW_LINES, ROW_WORDS, load_pairs};
use super::merge::{SoftmaxStats, partial_lines};
use super::prefetch::Prefetcher;
use super::segment::{PreparedQueries, Segment, seen_in_chunk};
use crate::cpu::isa::{Dot, Isa, LANES, Line, Simd, with_dot, with_simd};
use crate::cpu::kv_rounding::{MAX_WEIGHT_SUM, RoundedHead};
use crate::cpu::lanes::{fast_exp2, max_lane, round_to_int16, sum_lanes};
use crate::cpu::slab::KvInteger;
use crate::kv_blocks::{ATTENTION_CHUNK, KV_BLOCK};
use crate::kv_format::KvFormat;

/// The dimensions of a query that one row holds. A longer query goes on in further rows, which come
/// after the first rows of all queries.
const ROW_DIMENSIONS: usize = 2 * ATTENTION_CHUNK;

/// Gives `queries` a row of int16 for each vector.
pub(super) fn prepare<'a>(
    isa: Isa,
    format: KvFormat,
    queries: &mut PreparedQueries,
    vectors: impl Iterator<Item = &'a [f32]>,
) {
    let count = queries.context_lens.len();
    queries.words.resize(
        queries.head_size.div_ceil(ROW_DIMENSIONS) * count * ROW_WORDS,
        0,
    );
    queries.scores.resize(count * ROW_LINES, Line::default());
    queries.weight_scales.resize(count, 0.0);
    let mut rounded = RoundedHead::new(format, queries.head_size);
    with_simd!(isa, simd => for (index, vector) in vectors.enumerate() {
        rounded.round_query(simd, vector);
        for (run, integers) in rounded.integers.chunks(ROW_DIMENSIONS).enumerate() {
            let row = &mut queries.words[(run * count + index) * ROW_WORDS..][..integers.len() / 2];
            bytemuck::cast_slice_mut(row).copy_from_slice(integers);
        }
        queries.score_scales.push(rounded.scale / (queries.head_size as f32).sqrt());
    });
}

/// Fills the partial of each query vector for one chunk.
pub(super) fn attend<T: KvInteger>(
    isa: Isa,
    queries: &mut PreparedQueries,
    chunk: usize,
    segments: &[Segment],
    partials: &mut [Line],
) {
    let vectors = queries.context_lens.len();
    let prefetcher = &mut Prefetcher::new(segments, vectors);
    with_dot!(isa, dot => multiply_keys::<_, T>(dot, queries, segments, prefetcher));
    // The softmax reads the scales, and takes time that prefetching can use.
    prefetcher.advance(size_of::<PathScales>(), vectors);
    partials.fill(Line::default());
    with_simd!(isa, simd => softmax(simd, queries, chunk, segments, partials));
    with_dot!(isa, dot => multiply_values::<_, T>(dot, queries, segments, partials, prefetcher));

    // The sums are integers so far.
    let partials = partials.chunks_exact_mut(partial_lines(queries.head_size));
    with_simd!(isa, simd => for (partial, &weight_scale) in partials.zip(&queries.weight_scales) {
        let (_, sums) = partial.split_last_mut().expect("a partial has lines");
        for sum in sums {
            let integers = simd.floats(sum.0).bits();
            sum.0 = (integers.to_float() * weight_scale).to_array();
        }
    });
}

/// Fills the scores with the integer dot products of queries and keys.
fn multiply_keys<D: Dot, T: KvInteger>(
    dot: D,
    queries: &mut PreparedQueries,
    segments: &[Segment],
    prefetcher: &mut Prefetcher,
) {
    let pair_bytes = size_of::<[T; 2]>();
    let scores: &mut [u32] = bytemuck::cast_slice_mut(&mut queries.scores);
    // A segment writes whole panels. The next segment of each path overwrites the excess.
    for segment in segments {
        let Segment {
            positions,
            slab,
            seen_by,
            ..
        } = segment;
        let keys = &segment.parts().keys[segment.first_slot * pair_bytes..];
        let step_bytes = slab.slots * pair_bytes;
        let mut runs = SmallVec::<[DepthRun; 1]>::new();
        for (run, first_dimension) in (0..queries.head_size).step_by(ROW_DIMENSIONS).enumerate() {
            let dimensions = ROW_DIMENSIONS.min(queries.head_size - first_dimension);
            runs.push(DepthRun {
                first_word: run * queries.context_lens.len() * ROW_WORDS,
                steps: dimensions.div_ceil(2),
                b: &keys[first_dimension / 2 * step_bytes..],
                step_bytes,
                panel_bytes: LANES * pair_bytes,
            });
        }
        let matmul = Int16Matmul {
            a: &queries.words[seen_by.start * ROW_WORDS..],
            rows: seen_by.len(),
            runs: &runs,
            panels: positions.len().div_ceil(LANES),
            c: &mut scores[seen_by.start * ROW_WORDS + positions.start..],
            c_stride: ROW_WORDS,
            accumulate: false,
            prefetcher,
        };
        matmul.run::<D, T>(dot);
    }
}

/// Replaces each vector's dot products by its weights in int16.
#[inline(always)]
fn softmax<S: Simd>(
    simd: S,
    queries: &mut PreparedQueries,
    chunk: usize,
    segments: &[Segment],
    partials: &mut [Line],
) {
    // The scales along the current vector's path. As in any depth-first walk, a branch overwrites
    // its elder sibling's, and keeps those of their ancestors.
    let mut path = PathScales {
        keys: [0.0; ATTENTION_CHUNK],
        values: [0.0; ATTENTION_CHUNK],
    };
    let mut segments = segments.iter().peekable();
    let partials = partials.chunks_exact_mut(partial_lines(queries.head_size));
    let (rows, _) = queries.scores.as_chunks_mut::<ROW_LINES>();
    for (vector, (scores, partial)) in rows.iter_mut().zip(partials).enumerate() {
        while let Some(segment) = segments.next_if(|segment| segment.seen_by.start <= vector) {
            path.enter(segment);
        }
        let len = seen_in_chunk(queries.context_lens[vector], chunk);
        if len > 0 {
            let (stats, weight_scale) =
                softmax_of_vector(simd, scores, len, queries.score_scales[vector], &path);
            queries.weight_scales[vector] = weight_scale;
            stats.write(partial.last_mut().expect("a partial has lines"));
        }
    }
}

/// The scales of the keys and of the values that one query vector sees in a chunk.
struct PathScales {
    keys: [f32; ATTENTION_CHUNK],
    values: [f32; ATTENTION_CHUNK],
}

impl PathScales {
    #[inline(always)]
    fn enter(&mut self, segment: &Segment) {
        let parts = segment.parts();
        let slots = segment.first_slot..segment.first_slot + segment.positions.len();
        self.keys[segment.positions.clone()].copy_from_slice(&parts.key_scales[slots.clone()]);
        self.values[segment.positions.clone()].copy_from_slice(&parts.value_scales[slots]);
    }
}

/// Replaces `len` dot products by their weights in int16, each times the scale of its value. Also
/// returns what one step of those integers is worth.
#[inline(always)]
fn softmax_of_vector<S: Simd>(
    simd: S,
    row: &mut [Line; ROW_LINES],
    len: usize,
    query_scale: f32,
    path: &PathScales,
) -> (SoftmaxStats, f32) {
    const LANE_NUMBERS: [f32; LANES] = [
        0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.,
    ];
    let zeros = simd.splat(0.0);
    let lines = len.div_ceil(LANES);
    let last = lines - 1;
    // The lanes of the last line that lie past `len` hold anything.
    let lane_numbers = simd.floats(LANE_NUMBERS);
    let last_len = simd.splat((len - last * LANES) as f32);

    let (last_line, whole_lines) = row[..lines].split_last_mut().expect("it sees a position");
    let (key_scales, _) = path.keys.as_chunks();
    let (value_scales, _) = path.values.as_chunks();

    // The first sweep applies the keys' scales, and finds the maximum.
    let last_scores = simd.line(last_line).to_float() * simd.floats(key_scales[last]);
    let mut maxima = lane_numbers.if_less(last_len, last_scores, simd.splat(f32::NEG_INFINITY));
    for (line, scales) in whole_lines.iter_mut().zip(key_scales) {
        let scores = simd.line(line).to_float() * simd.floats(*scales);
        maxima = maxima.max(scores);
        line.0 = scores.to_array();
    }
    let max_dot = max_lane(maxima);

    // The second exponentiates. With the sums in the same loop, it would not fit in the registers.
    last_line.0 = last_scores.to_array();
    for line in &mut row[..lines] {
        let power = (simd.floats(line.0) - max_dot) * (query_scale * LOG2_E);
        line.0 = fast_exp2(simd, power).to_array();
    }

    // The third sums the weights, and applies the values' scales.
    let (last_line, whole_lines) = row[..lines].split_last_mut().expect("it sees a position");
    let last_weights = simd.floats(last_line.0);
    let last_scaled = last_weights * simd.floats(value_scales[last]);
    let mut sums = lane_numbers.if_less(last_len, last_weights, zeros);
    let mut scaled_sums = lane_numbers.if_less(last_len, last_scaled, zeros);
    let mut scaled_maxima = scaled_sums;
    last_line.0 = scaled_sums.to_array();
    for (line, scales) in whole_lines.iter_mut().zip(value_scales) {
        let weights = simd.floats(line.0);
        let scaled = weights * simd.floats(*scales);
        sums = sums + weights;
        scaled_sums = scaled_sums + scaled;
        scaled_maxima = scaled_maxima.max(scaled);
        line.0 = scaled.to_array();
    }

    // The last rounds them, so that each fits in int16 and their sum cannot overflow the matmul.
    let scale_for_sum = sum_lanes(scaled_sums) / MAX_WEIGHT_SUM;
    let scale_for_largest = max_lane(scaled_maxima) / f32::from(i16::MAX);
    // Unlike `max`, this keeps a sum that is NaN.
    let scale = if scale_for_sum < scale_for_largest {
        scale_for_largest
    } else {
        scale_for_sum
    };
    let inverse = scale.recip();
    // This can work in place, because the integers take half the room.
    for index in 0..lines.min(ATTENTION_CHUNK / LANES) {
        let integers = round_to_int16(simd, simd.floats(row[index].0), inverse);
        bytemuck::cast_slice_mut(row)[index] = integers;
    }
    // A segment may reach to the end of the last block, which is at most one more vector.
    const { assert!(KV_BLOCK == 2 * LANES) };
    bytemuck::cast_slice_mut(row)[lines] = [0i16; LANES];
    let stats = SoftmaxStats {
        max_score: max_dot * query_scale,
        weight_sum: sum_lanes(sums),
    };
    (stats, scale)
}

/// Adds each vector's weighted values to the integers in its partial.
fn multiply_values<D: Dot, T: KvInteger>(
    dot: D,
    queries: &PreparedQueries,
    segments: &[Segment],
    partials: &mut [Line],
    prefetcher: &mut Prefetcher,
) {
    let weights: &[u32] = bytemuck::cast_slice(&queries.scores);
    let partial_lines = partial_lines(queries.head_size);
    // The sums stay in registers through all segments that the same vectors see.
    for segments in segments.chunk_by(|a, b| a.seen_by == b.seen_by) {
        let seen_by = &segments[0].seen_by;
        let mut runs = SmallVec::<[DepthRun; 2 * ATTENTION_CHUNK / KV_BLOCK]>::new();
        for segment in segments {
            let Range { start, end } = segment.positions;
            // Where a segment has only half of a pair, the other half belongs to another branch or to
            // nothing, and must not be added.
            if start % 2 == 1 {
                add_position::<D, T>(dot, queries, segment, start, partials);
            }
            if end % 2 == 1 {
                add_position::<D, T>(dot, queries, segment, end - 1, partials);
            }
            let pairs = start.div_ceil(2)..end / 2;
            if !pairs.is_empty() {
                runs.push(value_run::<T>(segment, pairs));
            }
        }
        let matmul = Int16Matmul {
            a: &weights[seen_by.start * ROW_WORDS..],
            rows: seen_by.len(),
            runs: &runs,
            panels: queries.head_size.div_ceil(LANES),
            c: bytemuck::cast_slice_mut(&mut partials[seen_by.start * partial_lines..]),
            c_stride: partial_lines * LANES,
            accumulate: true,
            prefetcher,
        };
        if !runs.is_empty() {
            matmul.run::<D, T>(dot);
        }
    }
}

/// The values of some of a segment's pairs of positions.
fn value_run<'a, T: KvInteger>(segment: &Segment<'a>, pairs: Range<usize>) -> DepthRun<'a> {
    let step_bytes = size_of::<[[T; 2]; LANES]>();
    let first_step = pairs.start + segment.first_slot / 2 - segment.positions.start / 2;
    DepthRun {
        first_word: pairs.start,
        steps: pairs.len(),
        b: &segment.parts().values[first_step * step_bytes..],
        step_bytes,
        panel_bytes: segment.slab.slots / 2 * step_bytes,
    }
}

/// Adds the value of one position, without the other of its pair.
fn add_position<D: Dot, T: KvInteger>(
    dot: D,
    queries: &PreparedQueries,
    segment: &Segment,
    position: usize,
    partials: &mut [Line],
) {
    let run = value_run::<T>(segment, position / 2..position / 2 + 1);
    let mask: u32 = 0xffff << (16 * (position % 2));
    let weights: &[u32] = bytemuck::cast_slice(&queries.scores);
    let partial_lines = partial_lines(queries.head_size);
    dot.enter(
        #[inline(always)]
        || {
            let simd = dot.simd();
            for vector in segment.seen_by.clone() {
                let weight = simd.splat_word(weights[vector * ROW_WORDS + run.first_word] & mask);
                let sums =
                    &mut partials[vector * partial_lines..][..queries.head_size.div_ceil(LANES)];
                for (sum, panel) in sums.iter_mut().zip(run.b.chunks(run.panel_bytes)) {
                    let pairs = bytemuck::pod_read_unaligned(&panel[..run.step_bytes]);
                    let values = load_pairs::<_, T>(simd, pairs);
                    let integers =
                        dot.add_int16_products(simd.floats(sum.0).bits(), values, weight);
                    sum.0 = integers.floats().to_array();
                }
            }
        },
    );
}
