use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16};

use super::buffer::Buffer;
use super::lanes::{LANES, load, store, times_sigmoid};
use crate::Layout;
use crate::layout::Earlier;

pub(super) fn convolve(
    level: Level,
    x: &Buffer,
    taps: &Buffer,
    layout: &Layout,
    past: &[Option<Buffer>],
) -> (Buffer, Vec<Buffer>) {
    let (width, channels) = (taps.rows(), taps.width());
    let zeros = vec![0.0; channels];
    let earlier = |row: usize, back: usize| match layout.earlier(row, back) {
        Earlier::Row(row) => x.row(row),
        Earlier::Saved { root, back } => {
            past[root].as_ref().map_or(&zeros[..], |window| window.row(width - 2 - back))
        }
    };

    let mut output = Buffer::new(vec![0.0; layout.rows() * channels], channels);
    output.update_rows(|row, output| {
        let terms: Vec<_> = (0..width).map(|tap| (taps.row(tap), earlier(row, width - 1 - tap))).collect();
        dispatch!(level, simd => for (chunk, at) in output.chunks_mut(LANES).zip((0..).step_by(LANES)) {
            let mut sum = f32x16::splat(simd, 0.0);
            for (tap, input) in &terms {
                sum = load(simd, &tap[at..], 0.0).mul_add_precise(load(simd, &input[at..], 0.0), sum);
            }
            store(times_sigmoid(simd, sum, sum), chunk);
        });
    });

    let kept = layout.kept().map(|(_, span)| {
        Buffer::from_rows(
            (0..width - 1).rev().map(|back| earlier(span.rows.end - 1, back)),
            channels,
        )
    });
    (output, kept.collect())
}
