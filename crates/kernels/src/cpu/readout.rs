//! What is read from logits: tokens and their probabilities, and experts.

use furcate_core::{Read, Reading, Result};

use super::buffer::Buffer;
use super::isa::{Isa, LANES, with_simd};
use super::lanes::{exp, largest, load, total};
use super::team;
use crate::host::{Routes, choose_experts};

/// The logits whose exponentials are summed together. It is fixed, as the order of the sums must be.
const PART: usize = 768;

/// For each row, the log of the sum of its exponentials.
fn log_sum_exp(isa: Isa, logits: &Buffer) -> Vec<f32> {
    let parts = logits.width().div_ceil(PART);
    let partial = team::map(logits.rows() * parts, 1, |task| {
        let (row, first) = (logits.row(task / parts), task % parts * PART);
        let part = &row[first..row.len().min(first + PART)];
        with_simd!(isa, simd => {
            let (top, mut sums) = (largest(simd, part).max(f32::MIN), simd.splat(0.0));
            for chunk in part.chunks(LANES) {
                sums = sums + exp(simd, load(simd, chunk, f32::NEG_INFINITY) - top);
            }
            (top, total(sums))
        })
    });
    let (tops, partial): (Vec<f32>, Vec<f32>) = partial.into_iter().unzip();
    let rows = tops
        .chunks_exact(parts)
        .zip(partial.chunks_exact(parts))
        .map(|(tops, partial)| {
            with_simd!(isa, simd => {
                let (top, mut sums) = (largest(simd, tops), simd.splat(0.0));
                for (tops, partial) in tops.chunks(LANES).zip(partial.chunks(LANES)) {
                    let weights = exp(simd, load(simd, tops, f32::NEG_INFINITY) - top);
                    sums = weights.mul_add(load(simd, partial, 0.0), sums);
                }
                top + libm::logf(total(sums))
            })
        });
    rows.collect()
}

pub(super) fn answer(isa: Isa, logits: &Buffer, reads: &[(usize, &Read)]) -> Result<Vec<Reading>> {
    let totals = log_sum_exp(isa, logits);
    let answer = |index: usize| {
        let (row, read) = reads[index];
        read.answer_in_parallel(logits.row(row), totals[row], &|count, task| {
            team::each(count, task)
        })
    };
    // With too few reads to go round, the threads share each of them.
    if reads.len() < team::threads() {
        (0..reads.len()).map(answer).collect()
    } else {
        team::map(reads.len(), 1, answer).into_iter().collect()
    }
}

pub(super) fn route(isa: Isa, logits: &Buffer, count: usize, renormalise: bool) -> Routes {
    let totals = log_sum_exp(isa, logits);
    Routes::new(&team::map(logits.rows(), 1, |row| {
        choose_experts(logits.row(row), totals[row], count, renormalise)
    }))
}
