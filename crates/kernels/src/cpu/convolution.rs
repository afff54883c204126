use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16};

use super::buffer::Buffer;
use super::lanes::{LANES, load, store, times_sigmoid};
use crate::{Layout, Pick};

pub(super) fn convolve(
    level: Level,
    x: &Buffer,
    taps: &Buffer,
    layout: &Layout,
    past: &[Vec<Buffer>],
) -> Buffer {
    let (width, channels) = (taps.rows(), taps.width());
    let zeros = vec![0.0; channels];
    let earlier = |row: usize, back: usize| match layout.earlier(row, back, past) {
        Some(Pick::Row(row)) => x.row(row),
        Some(Pick::Saved(row)) => row.values(),
        None => &zeros[..],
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

    output
}
