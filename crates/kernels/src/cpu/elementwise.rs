use super::buffer::{Buffer, Unfilled};
use super::isa::{Isa, LANES, Simd, with_simd};
use super::lanes::{load, store, sum_of_squares, times_sigmoid, total};
use crate::Activation;
use crate::host::Routes;

#[inline(always)]
fn add_to(sums: &mut [f32], terms: &[f32]) {
    sums.iter_mut()
        .zip(terms)
        .for_each(|(sum, term)| *sum += term);
}

pub(super) fn add(isa: Isa, mut a: Buffer, b: &Buffer) -> Buffer {
    a.update(
        1,
        |[row, first], sums| with_simd!(isa, _ => add_to(sums, &b.row(row)[first..])),
    );
    a
}

/// One row, of each row of `x` times the one row of `vector`.
pub(super) fn dot(isa: Isa, x: &Buffer, vector: &Buffer) -> Buffer {
    Buffer::from_zeros([1, x.rows()], 1, |[_, first], dots| {
        with_simd!(isa, simd => for (dot, row) in dots.iter_mut().zip(first..) {
            let mut sums = simd.splat(0.0);
            for (a, b) in x.row(row).chunks(LANES).zip(vector.values().chunks(LANES)) {
                sums = load(simd, a, 0.0).mul_add(load(simd, b, 0.0), sums);
            }
            *dot = total(sums);
        });
    })
}

/// One over the root mean square.
#[inline(always)]
fn inverse_rms<S: Simd>(simd: S, values: &[f32], epsilon: f32) -> f32 {
    1.0 / (sum_of_squares(simd, values) / values.len() as f32 + epsilon).sqrt()
}

#[inline(always)]
fn normalise<S: Simd>(simd: S, values: &mut [f32], weight: &[f32], epsilon: f32) {
    let scale = inverse_rms(simd, values, epsilon);
    values
        .iter_mut()
        .zip(weight)
        .for_each(|(value, weight)| *value = *value * scale * weight);
}

pub(super) fn rms_norm(isa: Isa, mut x: Buffer, weight: &Buffer, epsilon: f32) -> Buffer {
    let size = weight.width();
    x.update(size, |[_, first], values| {
        with_simd!(isa, simd => for (group, run) in values.chunks_exact_mut(size).zip(first / size..) {
            normalise(simd, group, weight.row(run % weight.rows()), epsilon);
        });
    });
    x
}

pub(super) fn add_norm(
    isa: Isa,
    mut a: Buffer,
    b: &Buffer,
    weight: &Buffer,
    epsilon: f32,
) -> (Buffer, Buffer) {
    let (weight, normed) = (weight.values(), Unfilled::new(a.rows(), a.width()));
    a.update(weight.len(), |[row, first], sums| {
        let groups = sums.chunks_exact_mut(weight.len()).zip((first..).step_by(weight.len()));
        // SAFETY: only this task has these columns of this row.
        unsafe {
            with_simd!(isa, simd => for (sums, first) in groups {
                add_to(sums, &b.row(row)[first..]);
                let scale = inverse_rms(simd, sums, epsilon);
                for at in (0..sums.len()).step_by(LANES) {
                    let lanes = load(simd, &sums[at..], 0.0) * scale * load(simd, &weight[at..], 0.0);
                    normed.write_lanes(row, first + at, lanes, sums.len() - at);
                }
            });
        }
    });
    // SAFETY: the update covers every value.
    (a, unsafe { normed.finish() })
}

pub(super) fn rope(
    isa: Isa,
    mut x: Buffer,
    norm: Option<(&Buffer, f32)>,
    head_size: usize,
    [cos, sin]: &[Buffer; 2],
) -> Buffer {
    x.update(head_size, |[row, _], heads| {
        let (cos, sin) = (cos.row(row), sin.row(row));
        with_simd!(isa, simd => for head in heads.chunks_exact_mut(head_size) {
            if let Some((weight, epsilon)) = &norm {
                normalise(simd, head, weight.values(), *epsilon);
            }
            let (first, second) = head.split_at_mut(cos.len());
            for ((a, b), (cos, sin)) in first.iter_mut().zip(second).zip(cos.iter().zip(sin)) {
                (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
            }
        });
    });
    x
}

pub(super) fn gate(isa: Isa, activation: Activation, gates: &Buffer, mut x: Buffer) -> Buffer {
    x.update(1, |[row, first], values| {
        let gates = gates.row(row);
        with_simd!(isa, simd => for (at, chunk) in values.chunks_mut(LANES).enumerate() {
            let gate = match gates {
                &[whole_row] => simd.splat(whole_row),
                _ => load(simd, &gates[first + at * LANES..], 0.0),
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

pub(super) fn combine(routes: &Routes, x: &Buffer) -> Buffer {
    let mut terms = vec![Vec::new(); routes.rows];
    for (index, &(row, weight)) in routes.choices.iter().enumerate() {
        terms[row].push((weight, x.row(index)));
    }
    Buffer::from_zeros([routes.rows, x.width()], 1, |[row, first], sums| {
        for &(weight, term) in &terms[row] {
            sums.iter_mut()
                .zip(&term[first..])
                .for_each(|(sum, value)| *sum += weight * value);
        }
    })
}
