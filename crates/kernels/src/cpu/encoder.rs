//! What a vision encoder needs beside a decoder's operations.

use super::Cpu;
use super::buffer::Buffer;
use super::isa::{Floats, Isa, LANES, Simd, with_simd};
use super::kv_cache::KvCache;
use super::lanes::{exp, load, store, sum_lanes, sum_of_squares, times_sigmoid};
use crate::gelu::{Gelu, TAIL_POLYNOMIAL, TAIL_SLOPE, TANH_CUBIC, TANH_LINEAR};
use crate::inputs::{AttentionInput, HeadShape};
use crate::layout::{List, Parent, RowLayout, Span};
use crate::ops::Kernels;

pub(super) fn layer_norm(isa: Isa, mut x: Buffer, weight: &Buffer, epsilon: f32) -> Buffer {
    let width = x.width();
    x.update(width, &|_, _, values| {
        with_simd!(isa, simd => {
            let mean = sum(simd, values) / width as f32;
            for value in values.iter_mut() {
                *value -= mean;
            }
            let variance = sum_of_squares(simd, values) / width as f32;
            let scale = 1.0 / (variance + epsilon).sqrt();
            let factors_and_biases = weight.row(0).iter().zip(weight.row(1));
            for (value, (factor, bias)) in values.iter_mut().zip(factors_and_biases) {
                *value = *value * scale * factor + bias;
            }
        });
    });
    x
}

#[inline(always)]
fn sum<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let mut sums = simd.splat(0.0);
    for chunk in values.chunks(LANES) {
        sums = sums + load(simd, chunk, 0.0);
    }
    sum_lanes(sums)
}

pub(super) fn gelu(isa: Isa, form: Gelu, mut x: Buffer) -> Buffer {
    x.update(1, &|_, _, values| {
        with_simd!(isa, simd => for chunk in values.chunks_mut(LANES) {
            let x = load(simd, chunk, 0.0);
            let activated = match form {
                Gelu::Erf => x * normal_distribution(simd, x),
                Gelu::Tanh => times_sigmoid(simd, x, x * (x * x * TANH_CUBIC + TANH_LINEAR)),
            };
            store(activated, chunk);
        });
    });
    x
}

#[inline(always)]
fn normal_distribution<S: Simd>(simd: S, x: Floats<S>) -> Floats<S> {
    let t = simd.splat(1.0) / (x.max(-x) * TAIL_SLOPE + 1.0);
    let mut polynomial = simd.splat(0.0);
    for coefficient in TAIL_POLYNOMIAL {
        polynomial = polynomial.mul_add(t, simd.splat(coefficient));
    }
    let tail = t * polynomial * exp(simd, x * x * -0.5);
    x.if_less(simd.splat(0.0), tail, simd.splat(1.0) - tail)
}

/// This is causal grouped-query attention with one query, at the last position. All rows of a head
/// count as the heads of that query, so they see every key and share each reading of it.
pub(super) fn attend_to_all(
    cpu: &Cpu,
    queries: Buffer,
    keys: Buffer,
    values: Buffer,
    heads: HeadShape,
) -> Buffer {
    let query_count = queries.rows();
    let width = queries.width();
    let by_head = transpose(queries.reshaped(heads.head_size), heads.query_heads);
    let key_count = keys.rows();
    let layout = RowLayout::new(vec![Span {
        parent: Parent::Root(0),
        rows: 0..key_count,
        position: 0,
        keep: false,
    }]);
    let input = AttentionInput {
        queries: Some(by_head.reshaped(query_count * width)),
        query_rows: &[key_count - 1],
        keys,
        values,
        norms: None,
        angles: None,
        heads: HeadShape {
            query_heads: heads.query_heads * query_count,
            ..heads
        },
        sparse: None,
    };
    let past = List::from_iter([KvCache::default()]);
    let (attended, _) = cpu.attention(&(), input, &layout, past);
    let attended = attended.expect("there is a query");
    transpose(attended.reshaped(heads.head_size), query_count).reshaped(width)
}

/// Takes the rows of `x` for the cells of a table with `columns`, and gives them column by column.
fn transpose(x: Buffer, columns: usize) -> Buffer {
    let table_rows = x.rows() / columns;
    let cell = |index: usize| x.row(index % table_rows * columns + index / table_rows);
    Buffer::copy_rows([x.rows(), x.width()], &cell)
}
