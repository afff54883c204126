//! Reads tokens and their probabilities from logits.

use furcate_forest::{Read, Reading, Result};

use super::buffer::Buffer;
use super::isa::{Isa, LANES, with_simd};
use super::lanes::{exp, load, max_value, sum_lanes};
use super::thread_pool;

/// The logits whose exponentials one task sums. It does not depend on the number of threads, because
/// the order of the sums must not.
const PART_LEN: usize = 768;

/// For each row, the log of the sum of its exponentials.
pub(super) fn log_sum_exp(isa: Isa, logits: &Buffer) -> Vec<f32> {
    let parts_per_row = logits.width().div_ceil(PART_LEN);
    let maxima_and_sums = thread_pool::map(logits.rows() * parts_per_row, |task| {
        let row = logits.row(task / parts_per_row);
        let start = task % parts_per_row * PART_LEN;
        max_and_sum_exp(isa, &row[start..row.len().min(start + PART_LEN)])
    });
    let (maxima, sums): (Vec<f32>, Vec<f32>) = maxima_and_sums.into_iter().unzip();
    let rows = maxima
        .chunks_exact(parts_per_row)
        .zip(sums.chunks_exact(parts_per_row));
    rows.map(|(maxima, sums)| merge_parts(isa, maxima, sums))
        .collect()
}

/// The largest logit, and the sum of the exponentials relative to it.
fn max_and_sum_exp(isa: Isa, logits: &[f32]) -> (f32, f32) {
    with_simd!(isa, simd => {
        // The maximum stays finite, so that a part of masked logits sums to zero and not to NaN.
        let max = max_value(simd, logits).max(f32::MIN);
        let mut sums = simd.splat(0.0);
        for chunk in logits.chunks(LANES) {
            sums = sums + exp(simd, load(simd, chunk, f32::NEG_INFINITY) - max);
        }
        (max, sum_lanes(sums))
    })
}

/// A row's log-sum-exp, from what [`max_and_sum_exp`] gave for each of its parts.
fn merge_parts(isa: Isa, part_maxima: &[f32], part_sums: &[f32]) -> f32 {
    with_simd!(isa, simd => {
        let max = max_value(simd, part_maxima);
        let mut sums = simd.splat(0.0);
        for (maxima, part_sums) in part_maxima.chunks(LANES).zip(part_sums.chunks(LANES)) {
            let weights = exp(simd, load(simd, maxima, f32::NEG_INFINITY) - max);
            sums = weights.mul_add(load(simd, part_sums, 0.0), sums);
        }
        max + libm::logf(sum_lanes(sums))
    })
}

/// Answers each read, which comes with its row of `logits`.
pub(super) fn read(isa: Isa, logits: &Buffer, reads: &[(usize, &Read)]) -> Vec<Result<Reading>> {
    let log_sums = log_sum_exp(isa, logits);
    let answer = |index: usize| {
        let (row, read) = reads[index];
        read.answer_in_parallel(logits.row(row), log_sums[row], &|count, task| {
            thread_pool::for_each(count, task);
        })
    };
    if reads.len() < thread_pool::thread_count() {
        // There are too few reads to go round, so the threads share each of them.
        (0..reads.len()).map(answer).collect()
    } else {
        thread_pool::map(reads.len(), answer).into_iter().collect()
    }
}
