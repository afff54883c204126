//! The causal depthwise convolution.

use super::buffer::Buffer;
use super::isa::{Isa, LANES, with_simd};
use super::lanes::{load, store, times_sigmoid};
use crate::inputs::Filter;
use crate::layout::{List, RowLayout, RowSource};

/// One tap's weights, and the row that it reads.
struct Term<'a> {
    weights: &'a [f32],
    input: &'a [f32],
}

pub(super) fn convolve(
    isa: Isa,
    x: &Buffer,
    filter: &Filter<Buffer>,
    layout: &RowLayout,
    past: &[Vec<Buffer>],
) -> Buffer {
    let taps = filter.taps.rows();
    let channels = filter.taps.width();
    let silu = filter.silu;
    Buffer::from_zeros(
        [layout.rows(), channels],
        1,
        &|row, first_column, output| {
            let mut terms = List::new();
            for tap in 0..taps {
                let back = (taps - 1 - tap) * filter.dilation;
                let input = match layout.earlier(row, back, past) {
                    Some(RowSource::Current(earlier)) => x.row(earlier),
                    Some(RowSource::Cached(earlier)) => earlier.values(),
                    // A tap that reaches back past the sequence's start adds nothing.
                    None => continue,
                };
                let weights = filter.taps.row(tap);
                terms.push(Term { weights, input });
            }
            with_simd!(isa, simd => {
                let columns = (first_column..).step_by(LANES);
                for (chunk, column) in output.chunks_mut(LANES).zip(columns) {
                    let mut sum = simd.splat(0.0);
                    for term in &terms {
                        let weights = load(simd, &term.weights[column..], 0.0);
                        sum = weights.mul_add(load(simd, &term.input[column..], 0.0), sum);
                    }
                    if silu {
                        sum = times_sigmoid(simd, sum, sum);
                    }
                    store(sum, chunk);
                }
            });
        },
    )
}
