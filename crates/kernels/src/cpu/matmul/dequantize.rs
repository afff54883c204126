//! Widens quantized weights to f32, for matmuls that do not round their activations.

use super::codes::{shifted_codebook, signed_byte, unpack_any_width};
use super::layout::BlockLines;
use super::scales::{ScaleAndOffset, scale_and_offset};
use crate::codebook::FP8_IN_F16;
use crate::cpu::isa::{Floats, Line, Simd, Words};
use crate::quantized::{BLOCK, STEPS};
use crate::{Codebook, Quantized};

/// Widens some `blocks` of a panel. Each input gets a line of `widened`.
pub fn dequantize<S: Simd>(
    simd: S,
    form: Quantized,
    panel: &[Line],
    blocks: &[BlockLines],
    widened: &mut [Line],
) {
    simd.enter(
        #[inline(always)]
        || {
            let block_outputs = widened.chunks_exact_mut(BLOCK);
            for (index, (&block, lines)) in blocks.iter().zip(block_outputs).enumerate() {
                let steps = unpack_any_width(simd, form.bits, panel, block);
                for (half, lines) in lines.chunks_exact_mut(BLOCK / 2).enumerate() {
                    let scaling = scale_and_offset(simd, form, panel, block, index, half);
                    widen_steps(form.codebook, &steps[half * STEPS / 2..], scaling, lines);
                }
            }
        },
    );
}

/// Fills `lines` from the codes of the first steps, which have four inputs each.
#[inline(always)]
fn widen_steps<S: Simd>(
    codebook: Codebook,
    steps: &[Words<S>],
    scaling: ScaleAndOffset<S>,
    lines: &mut [Line],
) {
    let ScaleAndOffset { scale, offset } = scaling;
    if let Some(table) = shifted_codebook(codebook, 0) {
        let unit = codebook.unit();
        for (input, line) in lines.iter_mut().enumerate() {
            let entries = steps[input / 4].look_up(table);
            let value = signed_byte(entries, input % 4).to_float() * unit;
            line.0 = (scale * value + offset).to_array();
        }
    } else if codebook == Codebook::Fp8 {
        for (input, line) in lines.iter_mut().enumerate() {
            let value = widen_fp8(codes_of_input(steps, input));
            line.0 = (scale * value + offset).to_array();
        }
    } else {
        for (input, line) in lines.iter_mut().enumerate() {
            let value = (codes_of_input(steps, input) & 0xff).to_float();
            line.0 = (scale * value + offset).to_array();
        }
    }
}

/// The codes of one input, in the lowest byte of each word. The other bytes hold anything.
#[inline(always)]
fn codes_of_input<S: Simd>(steps: &[Words<S>], input: usize) -> Words<S> {
    steps[input / 4] >> (8 * (input % 4) as u32)
}

/// Widens the FP8 in each word's lowest byte, by way of f16.
#[inline(always)]
fn widen_fp8<S: Simd>(code: Words<S>) -> Floats<S> {
    let sign = (code & 0x80) << 8;
    let magnitude = (code & 0x7f) << 7;
    (sign | magnitude).widen_f16() * FP8_IN_F16
}
