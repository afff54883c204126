//! Rounds 16-bit weights and their activations to int16, with a scale for each chunk of a row.
//!
//! The scales bound a chunk's L2 norm to 2¹⁵ for weights and 2¹⁶ for activations. So by
//! Cauchy-Schwarz no dot product of two chunks overflows 32 bits.

use crate::cpu::isa::{LANES, Simd};
use crate::cpu::lanes::{ROUNDING_BIAS, int16_scale, load};
use crate::cpu::matmul::tile::CHUNK;

/// The words of a whole chunk: a scale, then two inputs a word. Within each 32 inputs, input `i`
/// shares a word with input `i + 16`.
pub const CHUNK_WORDS: usize = 1 + CHUNK / 2;
/// Rounding adds at most 8 to a chunk's norm. The rest of the margin is for f32's own errors.
const MAX_WEIGHT_NORM: f32 = 32_750.0;
const MAX_ACTIVATION_NORM: f32 = 65_500.0;

/// The words of a chunk of `inputs` inputs.
pub fn chunk_words(inputs: usize) -> usize {
    1 + inputs.next_multiple_of(2 * LANES) / 2
}

/// The words of a row of `inputs` inputs.
pub fn row_words(inputs: usize) -> usize {
    inputs.div_ceil(CHUNK) + inputs.next_multiple_of(2 * LANES) / 2
}

/// Rounds a chunk of weights. The scale is a power of two, so that all but the smallest stay exact.
#[inline(always)]
pub fn round_weights<S: Simd>(simd: S, values: &[f32], words: &mut [u32]) {
    const MANTISSA: u32 = 0x007f_ffff;
    const EXPONENT: u32 = 0x7f80_0000;
    let min_scale = int16_scale(simd, values, MAX_WEIGHT_NORM);
    let next_power_of_two = f32::from_bits(min_scale.to_bits().wrapping_add(MANTISSA) & EXPONENT);
    let scale = if min_scale.is_finite() {
        next_power_of_two
    } else {
        f32::NAN
    };
    round_chunk(simd, values, scale, words);
}

/// Rounds a chunk of activations.
#[inline(always)]
pub fn round_activations<S: Simd>(simd: S, values: &[f32], words: &mut [u32]) {
    let scale = int16_scale(simd, values, MAX_ACTIVATION_NORM);
    round_chunk(simd, values, scale, words);
}

#[inline(always)]
fn round_chunk<S: Simd>(simd: S, values: &[f32], scale: f32, words: &mut [u32]) {
    words[0] = scale.to_bits();
    let vectors = words[1..chunk_words(values.len())].as_chunks_mut().0;
    if scale == 0.0 || !scale.is_finite() {
        vectors.fill([0; LANES]);
        return;
    }
    let inverse_scale = simd.splat(scale.recip());
    let round = simd.splat(ROUNDING_BIAS);
    for (values, vector) in values.chunks(2 * LANES).zip(vectors) {
        let later_values = values.get(LANES..).unwrap_or_default();
        let low = load(simd, values, 0.0).mul_add(inverse_scale, round);
        let high = load(simd, later_values, 0.0).mul_add(inverse_scale, round);
        *vector = (low.bits() & 0xffff | high.bits() << 16).to_array();
    }
}

/// The values of a rounded row, padded with zeros to a multiple of 32.
pub fn widen_row(words: &[u32]) -> Vec<f32> {
    let mut values = Vec::with_capacity(2 * words.len());
    for chunk in words.chunks(CHUNK_WORDS) {
        let scale = f32::from_bits(chunk[0]);
        for vector in chunk[1..].chunks(LANES) {
            for shift in [0, 16] {
                values.extend(
                    vector
                        .iter()
                        .map(|word| f32::from((word >> shift) as i16) * scale),
                );
            }
        }
    }
    values
}
