//! Rounds 16-bit weights to a quantized format while they load.

use std::io;

use half::f16;

use crate::cpu::quantize_rotated;
use crate::quantized::{BLOCK, Quantized};
use crate::source::MatrixSource;

/// What to divide each column by before a rotated format rounds it. The activations are multiplied
/// by the same, so the matmul's result stays.
///
/// Models meet their largest activations with columns of very small weights. A rotation would give
/// those columns as much rounding noise as all others, and the activations would magnify it. So
/// small columns are brought up to the mean. Large ones are brought down only by their square root,
/// as their activations are not small.
pub fn equalising_scales(matrix: &dyn MatrixSource) -> io::Result<Vec<f32>> {
    const ROWS_PER_READ: usize = 16;
    const MIN_SCALE: f32 = 1.0 / 64.0;

    let [rows, columns] = matrix.shape();
    let mut sums_of_squares = vec![0f32; columns];
    for first_row in (0..rows).step_by(ROWS_PER_READ) {
        let weights = matrix.read_f32(first_row..rows.min(first_row + ROWS_PER_READ))?;
        for row in weights.chunks(columns) {
            for (sum, weight) in sums_of_squares.iter_mut().zip(row) {
                *sum += weight * weight;
            }
        }
    }

    let norms = sums_of_squares.iter().map(|sum| sum.sqrt());
    let mean_norm = norms.clone().sum::<f32>() / columns as f32;
    let scales = norms.map(|norm| {
        let ratio = norm / mean_norm;
        if ratio > 1.0 {
            ratio.sqrt()
        } else {
            // `max` also covers a matrix of zeros, whose ratios are NaN.
            ratio.max(MIN_SCALE)
        }
    });
    Ok(scales.collect())
}

/// Fills `row` with `values`, which must be finite, in a format that [`Quantized::centred`] or
/// [`Quantized::rotated`] gave.
pub fn quantize_row(format: Quantized, row: &mut [u8], values: &[f32]) {
    let mut scales = Vec::new();
    let mut codes = vec![0; values.len()];
    if format.is_rotated {
        quantize_rotated(format, values, &mut scales, &mut codes);
    } else {
        quantize_centred(format.middle(), values, &mut scales, &mut codes);
    }
    format.write_row(row, &scales, &codes);
}

/// The code `middle` stands for zero. There is one more code below it than above it, so each block's
/// value of the largest magnitude gets the lowest code, whatever its sign.
fn quantize_centred(middle: f32, values: &[f32], scales: &mut Vec<u8>, codes: &mut [u8]) {
    let max_code = 2.0 * middle - 1.0;
    let (blocks, _) = values.as_chunks::<BLOCK>();
    let (block_codes, _) = codes.as_chunks_mut::<BLOCK>();
    for (block, codes) in blocks.iter().zip(block_codes) {
        let mut extreme = 0f32;
        for &value in block {
            if value.abs() > extreme.abs() {
                extreme = value;
            }
        }
        let scale = f16::from_f32(extreme / -middle);
        let inverse = if scale.to_f32() == 0.0 {
            0.0
        } else {
            scale.to_f32().recip()
        };
        scales.extend(scale.to_le_bytes());
        *codes = block.map(|value| (value * inverse + middle + 0.5).min(max_code) as u8);
    }
}
