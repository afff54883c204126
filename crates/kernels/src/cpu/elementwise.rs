use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16};

use super::buffer::Buffer;
use super::lanes::{LANES, exp, largest, load, store, sum_of_squares, times_sigmoid, total};
use super::team;
use crate::Activation;
use crate::host::Routes;

pub(super) fn rms_norm(level: Level, mut x: Buffer, weight: &Buffer, epsilon: f32) -> Buffer {
    let weight = weight.values();
    x.update_rows(|_, row| {
        dispatch!(level, simd => for group in row.chunks_exact_mut(weight.len()) {
            let scale = 1.0 / (sum_of_squares(simd, group) / weight.len() as f32 + epsilon).sqrt();
            for (value, weight) in group.iter_mut().zip(weight) {
                *value = *value * scale * weight;
            }
        });
    });
    x
}

pub(super) fn rope(
    level: Level,
    mut x: Buffer,
    head_size: usize,
    cos: &Buffer,
    sin: &Buffer,
) -> Buffer {
    x.update_rows(|index, row| {
        let (cos, sin) = (cos.row(index), sin.row(index));
        dispatch!(level, _ => for head in row.chunks_exact_mut(head_size) {
            let (first, second) = head.split_at_mut(cos.len());
            for ((a, b), (cos, sin)) in first.iter_mut().zip(second).zip(cos.iter().zip(sin)) {
                (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
            }
        });
    });
    x
}

pub(super) fn gate(level: Level, activation: Activation, gates: &Buffer, mut x: Buffer) -> Buffer {
    x.update_rows(|index, row| {
        let gates = gates.row(index);
        dispatch!(level, simd => for (at, chunk) in row.chunks_mut(LANES).enumerate() {
            let gate = match gates {
                &[whole_row] => f32x16::splat(simd, whole_row),
                _ => load(simd, &gates[at * LANES..], 0.0),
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

pub(super) fn log_sum_exp(level: Level, logits: &Buffer) -> Vec<f32> {
    team::map(logits.rows(), 4096 / logits.width() + 1, |row| {
        let row = logits.row(row);
        dispatch!(level, simd => {
            let top = largest(simd, row);
            let mut sums = f32x16::splat(simd, 0.0);
            for chunk in row.chunks(LANES) {
                sums += exp(simd, load(simd, chunk, f32::NEG_INFINITY) - top);
            }
            top + total(sums).ln()
        })
    })
}

pub(super) fn combine(routes: &Routes, x: &Buffer) -> Buffer {
    let mut terms = vec![Vec::new(); routes.rows];
    for (index, &(row, weight)) in routes.choices.iter().enumerate() {
        terms[row].push((weight, x.row(index)));
    }
    let mut sums = Buffer::new(vec![0.0; routes.rows * x.width()], x.width());
    sums.update_rows(|index, row| {
        for &(weight, term) in &terms[index] {
            row.iter_mut().zip(term).for_each(|(sum, value)| *sum += weight * value);
        }
    });
    sums
}
