//! Rounds 16-bit weights to a quantized form while they load.

use std::io;

use half::f16;

use crate::quantized::BLOCK;
use crate::{MatrixSource, Quantized, cpu};

/// What to divide each column by before a rotated form rounds it. The activations are multiplied
/// by the same, so the product stays.
///
/// Models meet their largest activations with columns of very small weights. A rotation would give
/// those columns as much rounding noise as all others, and the activations would magnify it. So
/// small columns are brought up to the mean. Large ones are brought down only by their square root,
/// as their activations are not small.
pub fn equalising_scales(matrix: &dyn MatrixSource) -> io::Result<Vec<f32>> {
    const ROWS_AT_ONCE: usize = 16;
    const LEAST_SCALE: f32 = 1.0 / 64.0;
    let [rows, columns] = matrix.shape();
    let mut squares = vec![0f32; columns];
    for first in (0..rows).step_by(ROWS_AT_ONCE) {
        for row in matrix
            .read_f32(first..rows.min(first + ROWS_AT_ONCE))?
            .chunks(columns)
        {
            squares
                .iter_mut()
                .zip(row)
                .for_each(|(sum, weight)| *sum += weight * weight);
        }
    }
    let mean_norm = squares.iter().map(|sum| sum.sqrt()).sum::<f32>() / columns as f32;
    let scales = squares.iter().map(|sum| {
        let relative = sum.sqrt() / mean_norm;
        // `max` also covers a matrix of zeros, whose ratios are NaN.
        if relative > 1.0 {
            relative.sqrt()
        } else {
            relative.max(LEAST_SCALE)
        }
    });
    Ok(scales.collect())
}

/// Fills `row` with `values` in a form that [`Quantized::centred`] or [`Quantized::rotated`] gave.
/// They must be finite.
pub fn quantize_row(form: Quantized, row: &mut [u8], values: &[f32]) {
    let mut scales = Vec::new();
    let mut codes = vec![0; values.len()];
    if form.is_rotated {
        cpu::quantize_rotated(form, values, &mut scales, &mut codes);
    } else {
        quantize_blocks(form.middle(), values, &mut scales, &mut codes);
    }
    form.write_row(row, &scales, &codes);
}

/// Each block's largest value gets the lowest code, which has no opposite.
fn quantize_blocks(middle: f32, values: &[f32], scales: &mut Vec<u8>, codes: &mut [u8]) {
    let blocks = values
        .as_chunks::<BLOCK>()
        .0
        .iter()
        .zip(codes.as_chunks_mut().0);
    for (block, codes) in blocks {
        let largest = block.iter().fold(0f32, |most, &value| {
            if value.abs() > most.abs() {
                value
            } else {
                most
            }
        });
        let scale = f16::from_f32(largest / -middle);
        let inverse = if scale.to_f32() == 0.0 {
            0.0
        } else {
            scale.to_f32().recip()
        };
        scales.extend(scale.to_le_bytes());
        *codes = block.map(|value| (value * inverse + middle + 0.5).min(2.0 * middle - 1.0) as u8);
    }
}
