use super::buffer::Buffer;
use super::isa::{Isa, LANES, with_simd};
use super::lanes::{load, store, times_sigmoid};
use crate::{Filter, List, Pick, RowLayout};

pub(super) fn convolve(
    isa: Isa,
    x: &Buffer,
    &Filter {
        ref taps,
        dilation,
        silu,
    }: &Filter<Buffer>,
    layout: &RowLayout,
    past: &[Vec<Buffer>],
) -> Buffer {
    let (width, channels) = (taps.rows(), taps.width());
    let earlier = |row: usize, back: usize| match layout.earlier(row, back, past)? {
        Pick::Row(row) => Some(x.row(row)),
        Pick::Saved(row) => Some(row.values()),
    };
    Buffer::from_zeros([layout.rows(), channels], 1, |[row, first], output| {
        // A tap that reaches back past the sequence's start adds nothing.
        let terms: List<_> = (0..width)
            .filter_map(|tap| Some((taps.row(tap), earlier(row, (width - 1 - tap) * dilation)?)))
            .collect();
        with_simd!(isa, simd => for (chunk, at) in output.chunks_mut(LANES).zip((first..).step_by(LANES)) {
            let mut sum = simd.splat(0.0);
            for (tap, input) in &terms {
                sum = load(simd, &tap[at..], 0.0).mul_add(load(simd, &input[at..], 0.0), sum);
            }
            store(if silu { times_sigmoid(simd, sum, sum) } else { sum }, chunk);
        });
    })
}
