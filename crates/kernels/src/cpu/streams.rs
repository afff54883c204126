//! Operations on several residual streams, which lie side by side in each row.

use super::buffer::Buffer;
use super::isa::{Isa, LANES, with_simd};
use super::lanes::{dot_product, load, store, times_sigmoid};
use crate::inputs::Dims;
use crate::ops::MIN_MATCH;

pub(super) fn add_to(isa: Isa, mut streams: Buffer, term: &Buffer, gates: &Buffer) -> Buffer {
    let width = term.width();
    streams.update(width, &|row, first_column, streams| {
        let gates = &gates.row(row)[first_column / width..];
        let term = term.row(row);
        with_simd!(isa, simd => for (stream, &gate) in streams.chunks_exact_mut(width).zip(gates) {
            let weight = times_sigmoid(simd, simd.splat(2.0), simd.splat(gate));
            for (sums, term) in stream.chunks_mut(LANES).zip(term.chunks(LANES)) {
                let updated = load(simd, term, 0.0).mul_add(weight, load(simd, sums, 0.0));
                store(updated, sums);
            }
        });
    });
    streams
}

pub(super) fn sum(isa: Isa, streams: &Buffer, gates: &Buffer, count: usize) -> Buffer {
    let width = streams.width() / count;
    Buffer::from_zeros([streams.rows(), width], 1, &|row, first_column, output| {
        let streams = streams.row(row).chunks_exact(width);
        let gates = gates.row(row).chunks_exact(width);
        with_simd!(isa, simd => for (stream, gates) in streams.zip(gates) {
            let columns = (first_column..).step_by(LANES);
            for (sums, column) in output.chunks_mut(LANES).zip(columns) {
                let value = load(simd, &stream[column..], 0.0);
                let gate = load(simd, &gates[column..], 0.0);
                store(load(simd, sums, 0.0) + times_sigmoid(simd, value, gate), sums);
            }
        });
    })
}

pub(super) fn gate_by_match(isa: Isa, keys: &Buffer, queries: &Buffer, value: &Buffer) -> Buffer {
    let width = value.width();
    Buffer::from_zeros(keys.dims(), width, &|row, first_column, streams| {
        let streams = streams
            .chunks_exact_mut(width)
            .zip((first_column..).step_by(width));
        with_simd!(isa, simd => for (stream, column) in streams {
            let key = &keys.row(row)[column..][..width];
            let query = &queries.row(row)[column..][..width];
            let gate = signed_root(dot_product(simd, key, query) / (width as f32).sqrt());
            let weight = times_sigmoid(simd, simd.splat(1.0), simd.splat(gate));
            for (output, value) in stream.chunks_mut(LANES).zip(value.row(row).chunks(LANES)) {
                store(load(simd, value, 0.0) * weight, output);
            }
        });
    })
}

#[inline(always)]
fn signed_root(x: f32) -> f32 {
    if x == 0.0 {
        x
    } else {
        x.abs().max(MIN_MATCH).sqrt() * x.signum()
    }
}
