//! Several residual streams, side by side in each row.

use super::buffer::Buffer;
use super::isa::{Isa, LANES, with_simd};
use super::lanes::{load, store, times_sigmoid, total};
use crate::ops::LEAST_MATCH;

pub(super) fn add_to(isa: Isa, mut streams: Buffer, term: &Buffer, gates: &Buffer) -> Buffer {
    let width = term.width();
    streams.update(width, |[row, first], streams| {
        let streams = streams
            .chunks_exact_mut(width)
            .zip(&gates.row(row)[first / width..]);
        with_simd!(isa, simd => for (stream, &gate) in streams {
            let weight = times_sigmoid(simd, simd.splat(2.0), simd.splat(gate));
            for (own, term) in stream.chunks_mut(LANES).zip(term.row(row).chunks(LANES)) {
                store(load(simd, term, 0.0).mul_add(weight, load(simd, own, 0.0)), own);
            }
        });
    });
    streams
}

pub(super) fn sum(isa: Isa, streams: &Buffer, gates: &Buffer, count: usize) -> Buffer {
    let width = streams.width() / count;
    Buffer::from_zeros([streams.rows(), width], 1, |[row, first], sums| {
        let streams = streams
            .row(row)
            .chunks_exact(width)
            .zip(gates.row(row).chunks_exact(width));
        with_simd!(isa, simd => for (stream, gates) in streams {
            for (own, at) in sums.chunks_mut(LANES).zip((first..).step_by(LANES)) {
                let (value, gate) = (load(simd, &stream[at..], 0.0), load(simd, &gates[at..], 0.0));
                store(load(simd, own, 0.0) + times_sigmoid(simd, value, gate), own);
            }
        });
    })
}

pub(super) fn gate_by_match(isa: Isa, [keys, queries]: [&Buffer; 2], value: &Buffer) -> Buffer {
    let width = value.width();
    Buffer::from_zeros(
        [keys.rows(), keys.width()],
        width,
        |[row, first], streams| {
            let streams = streams
                .chunks_exact_mut(width)
                .zip((first..).step_by(width));
            with_simd!(isa, simd => for (stream, first) in streams {
                let (key, query) = (&keys.row(row)[first..][..width], &queries.row(row)[first..][..width]);
                let mut sums = simd.splat(0.0);
                for (key, query) in key.chunks(LANES).zip(query.chunks(LANES)) {
                    sums = load(simd, key, 0.0).mul_add(load(simd, query, 0.0), sums);
                }
                let gate = simd.splat(signed_root(total(sums) / (width as f32).sqrt()));
                let weight = times_sigmoid(simd, simd.splat(1.0), gate);
                for (own, value) in stream.chunks_mut(LANES).zip(value.row(row).chunks(LANES)) {
                    store(load(simd, value, 0.0) * weight, own);
                }
            });
        },
    )
}

#[inline(always)]
fn signed_root(x: f32) -> f32 {
    if x == 0.0 {
        x
    } else {
        x.abs().max(LEAST_MATCH).sqrt() * x.signum()
    }
}
