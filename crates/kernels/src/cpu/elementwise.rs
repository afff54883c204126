//! The operations that work on each row by itself: sums, norms, RoPE and gates.

use super::buffer::{Buffer, UninitBuffer};
use super::isa::{Isa, LANES, Simd, with_simd};
use super::lanes::{dot_product, load, store, sum_of_squares, times_sigmoid};
use crate::inputs::{Activation, Norm, RopeAngles, RowUpdate};

pub(super) fn add(isa: Isa, mut a: Buffer, b: &Buffer) -> Buffer {
    a.update(1, &|row, first_column, sums| {
        with_simd!(isa, _ => add_to(sums, &b.row(row)[first_column..]));
    });
    a
}

pub(super) fn add_to_rows(isa: Isa, mut x: Buffer, updates: &[RowUpdate<Buffer>]) -> Buffer {
    x.update(1, &|row, first_column, sums| {
        for update in updates {
            if let Ok(index) = update.rows.binary_search(&row) {
                with_simd!(isa, _ => add_to(sums, &update.terms.row(index)[first_column..]));
            }
        }
    });
    x
}

#[inline(always)]
fn add_to(sums: &mut [f32], terms: &[f32]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += term;
    }
}

/// The dot product of each row of `x` with the one row of `vector`, as one row.
pub(super) fn dot(isa: Isa, x: &Buffer, vector: &Buffer) -> Buffer {
    Buffer::from_zeros([1, x.rows()], 1, &|_, first_row, dots| {
        with_simd!(isa, simd => for (dot, row) in dots.iter_mut().zip(first_row..) {
            *dot = dot_product(simd, x.row(row), vector.values());
        });
    })
}

/// One over the root mean square.
#[inline(always)]
fn inverse_rms<S: Simd>(simd: S, values: &[f32], epsilon: f32) -> f32 {
    let mean_square = sum_of_squares(simd, values) / values.len() as f32;
    1.0 / (mean_square + epsilon).sqrt()
}

#[inline(always)]
fn normalise<S: Simd>(simd: S, values: &mut [f32], weights: &[f32], epsilon: f32) {
    let scale = inverse_rms(simd, values, epsilon);
    for (value, weight) in values.iter_mut().zip(weights) {
        *value = *value * scale * weight;
    }
}

pub(super) fn rms_norm(isa: Isa, mut x: Buffer, weight: &Buffer, epsilon: f32) -> Buffer {
    let run_len = weight.width();
    x.update(run_len, &|_, first_column, values| {
        let runs = values
            .chunks_exact_mut(run_len)
            .zip(first_column / run_len..);
        with_simd!(isa, simd => for (run, index) in runs {
            normalise(simd, run, weight.row(index % weight.rows()), epsilon);
        });
    });
    x
}

/// Returns `a + b` and its norm, which is computed while the sum is in the cache.
pub(super) fn add_norm(
    isa: Isa,
    mut a: Buffer,
    b: &Buffer,
    weight: &Buffer,
    epsilon: f32,
) -> (Buffer, Buffer) {
    let weights = weight.values();
    let run_len = weights.len();
    let normed = UninitBuffer::new(a.rows(), a.width());
    a.update(run_len, &|row, first_column, sums| {
        let runs = sums
            .chunks_exact_mut(run_len)
            .zip((first_column..).step_by(run_len));
        // SAFETY: only this task has these columns of this row.
        unsafe {
            with_simd!(isa, simd => for (sums, run_column) in runs {
                add_to(sums, &b.row(row)[run_column..]);
                let scale = inverse_rms(simd, sums, epsilon);
                for offset in (0..sums.len()).step_by(LANES) {
                    let scaled = load(simd, &sums[offset..], 0.0) * scale;
                    let lanes = scaled * load(simd, &weights[offset..], 0.0);
                    normed.write_lanes(row, run_column + offset, lanes, sums.len() - offset);
                }
            });
        }
    });
    // SAFETY: the update covers every value.
    (a, unsafe { normed.assume_init() })
}

pub(super) fn rope(
    isa: Isa,
    mut x: Buffer,
    norm: Option<Norm<Buffer>>,
    head_size: usize,
    angles: &RopeAngles<Buffer>,
) -> Buffer {
    x.update(head_size, &|row, _, heads| {
        let cosines = angles.cos.row(row);
        let sines = angles.sin.row(row);
        with_simd!(isa, simd => for head in heads.chunks_exact_mut(head_size) {
            if let Some(norm) = &norm {
                normalise(simd, head, norm.weight.values(), norm.epsilon);
            }
            let (firsts, seconds) = head.split_at_mut(cosines.len());
            let pairs = firsts.iter_mut().zip(seconds);
            for ((first, second), (cos, sin)) in pairs.zip(cosines.iter().zip(sines)) {
                let rotated_first = *first * cos - *second * sin;
                *second = *second * cos + *first * sin;
                *first = rotated_first;
            }
        });
    });
    x
}

pub(super) fn gate(isa: Isa, activation: Activation, gates: &Buffer, mut x: Buffer) -> Buffer {
    x.update(1, &|row, first_column, values| {
        let gates = gates.row(row);
        with_simd!(isa, simd => for (index, chunk) in values.chunks_mut(LANES).enumerate() {
            let gate = match gates {
                &[gate_of_row] => simd.splat(gate_of_row),
                _ => load(simd, &gates[first_column + index * LANES..], 0.0),
            };
            let value = match activation {
                Activation::Silu => load(simd, chunk, 0.0) * gate,
                Activation::Sigmoid => load(simd, chunk, 0.0),
            };
            store(times_sigmoid(simd, value, gate), chunk);
        });
    });
    x
}
