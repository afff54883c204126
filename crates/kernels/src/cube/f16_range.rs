//! Scales that fit a row of activations or weights into the range of f16.
//!
//! Real models have activations far past 65,504. So before a row is rounded to f16, it is
//! multiplied by the power of two that brings its largest value just below 2^15. That rounds
//! nothing, and depends on no other row. The sum is divided by both operands' scales.

use cubecl::prelude::*;

const MANTISSA_BITS: u32 = 23;
const EXPONENT_BIAS: u32 = 127;
/// The biased exponent that a row's largest value gets.
const TARGET_EXPONENT: u32 = EXPONENT_BIAS + 14;
/// Within these exponents, the product of two scales stays a normal f32.
const MIN_EXPONENT: u32 = EXPONENT_BIAS - 40;
const MAX_EXPONENT: u32 = EXPONENT_BIAS + 70;

/// The scale of a row whose largest magnitude is `largest`.
#[cube]
pub(super) fn scale_for(largest: f32) -> f32 {
    let exponent = u32::reinterpret(largest) >> MANTISSA_BITS;
    let exponent = u32::min(u32::max(exponent, MIN_EXPONENT), MAX_EXPONENT);
    f32::reinterpret((comptime!(EXPONENT_BIAS + TARGET_EXPONENT) - exponent) << MANTISSA_BITS)
}

/// The same on the host.
pub(super) fn scale_of_row(row: &[f32]) -> f32 {
    let largest = row
        .iter()
        .fold(0f32, |largest, value| largest.max(value.abs()));
    let exponent = (largest.to_bits() >> MANTISSA_BITS).clamp(MIN_EXPONENT, MAX_EXPONENT);
    f32::from_bits((EXPONENT_BIAS + TARGET_EXPONENT - exponent) << MANTISSA_BITS)
}

/// One over a power of two. A driver's division need not be exact.
#[cube]
pub(super) fn inverse_of(scale: f32) -> f32 {
    f32::reinterpret(comptime!((2 * EXPONENT_BIAS) << MANTISSA_BITS) - u32::reinterpret(scale))
}
