//! Slices as vectors, and the reductions and functions that all instruction sets share.
//!
//! Everything here is inlined into its caller, which is compiled for one instruction set.

use super::isa::{Floats, LANES, Simd, Words};

/// This is 1.5 * 2^23, where floats are whole numbers. Adding it to a smaller number rounds that to
/// the nearest integer, and leaves the integer in the low bits.
pub(super) const ROUNDING_BIAS: f32 = 12_582_912.0;
/// The bits of an `f32` that lie below its exponent.
const MANTISSA_BITS: u32 = 23;

/// Loads the first 16 of `values`, or all of them followed by `fill`.
#[inline(always)]
pub(super) fn load<S: Simd>(simd: S, values: &[f32], fill: f32) -> Floats<S> {
    match values.first_chunk() {
        Some(full) => simd.floats(*full),
        None => simd.floats(padded(values, fill)),
    }
}

#[cold]
fn padded(values: &[f32], fill: f32) -> [f32; LANES] {
    std::array::from_fn(|lane| values.get(lane).copied().unwrap_or(fill))
}

/// Stores as many lanes as `values` has room for.
#[inline(always)]
pub(super) fn store<S: Simd>(lanes: Floats<S>, values: &mut [f32]) {
    match values.first_chunk_mut() {
        Some(full) => *full = lanes.to_array(),
        None => values.copy_from_slice(&lanes.to_array()[..values.len()]),
    }
}

/// Each lane changes places with the one whose number differs in the bit `DISTANCE`.
#[inline(always)]
pub(super) fn swap_lanes<S: Simd, const DISTANCE: usize>(simd: S, lanes: Floats<S>) -> Floats<S> {
    let before = lanes.to_array();
    let mut after = before;
    for (lane, value) in after.iter_mut().enumerate() {
        *value = before[lane ^ DISTANCE];
    }
    simd.floats(after)
}

/// Combines the upper half of the lanes with the lower half, until one lane is left.
#[inline(always)]
fn reduce<T: Copy>(mut lanes: [T; LANES], combine: impl Fn(T, T) -> T) -> T {
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = combine(lanes[lane], lanes[lane + half]);
        }
    }
    lanes[0]
}

/// Adds the lanes, in one fixed order.
#[inline(always)]
pub(super) fn sum_lanes<S: Simd>(lanes: Floats<S>) -> f32 {
    reduce(lanes.to_array(), |a, b| a + b)
}

#[inline(always)]
pub(super) fn sum_integer_lanes<S: Simd>(lanes: Words<S>) -> i32 {
    reduce(lanes.to_array(), u32::wrapping_add) as i32
}

#[inline(always)]
pub(super) fn max_lane<S: Simd>(lanes: Floats<S>) -> f32 {
    reduce(lanes.to_array(), |a, b| if a > b { a } else { b })
}

#[inline(always)]
pub(super) fn dot_product<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> f32 {
    let mut sums = simd.splat(0.0);
    for (a, b) in a.chunks(LANES).zip(b.chunks(LANES)) {
        sums = load(simd, a, 0.0).mul_add(load(simd, b, 0.0), sums);
    }
    sum_lanes(sums)
}

#[inline(always)]
pub(super) fn sum_of_squares<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let mut sums = simd.splat(0.0);
    for chunk in values.chunks(LANES) {
        let x = load(simd, chunk, 0.0);
        sums = x.mul_add(x, sums);
    }
    sum_lanes(sums)
}

#[inline(always)]
pub(super) fn max_value<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let mut maxima = simd.splat(f32::NEG_INFINITY);
    for chunk in values.chunks(LANES) {
        maxima = maxima.max(load(simd, chunk, f32::NEG_INFINITY));
    }
    max_lane(maxima)
}

/// The largest absolute value, or NaN if there is one.
#[inline(always)]
pub(super) fn max_abs<S: Simd>(simd: S, values: &[f32]) -> f32 {
    // Without their signs, floats are in the order of their bits, and NaN comes last.
    const ALL_BUT_SIGN: u32 = 0x7fff_ffff;
    let mut maxima = simd.splat_word(0);
    for chunk in values.chunks(LANES) {
        maxima = maxima.max(load(simd, chunk, 0.0).bits() & ALL_BUT_SIGN);
    }
    f32::from_bits(reduce(maxima.to_array(), u32::max))
}

/// The least scale at which every value fits in int16, and their L2 norm is at most `max_norm`. It
/// is zero if all values are negligible, so that any other scale is a normal number.
#[inline(always)]
pub(super) fn int16_scale<S: Simd>(simd: S, values: &[f32], max_norm: f32) -> f32 {
    const NEGLIGIBLE: f32 = 1e-30;
    const MAX_INT16: f32 = i16::MAX as f32;
    let largest = max_abs(simd, values);
    if largest < NEGLIGIBLE {
        return 0.0;
    }
    // The norm is taken relative to the largest value, so that no square overflows.
    let inverse = largest.recip();
    let mut squares = simd.splat(0.0);
    for chunk in values.chunks(LANES) {
        let x = load(simd, chunk, 0.0) * inverse;
        squares = x.mul_add(x, squares);
    }
    let relative_norm = sum_lanes(squares).sqrt();
    largest * (relative_norm / max_norm).max(1.0 / MAX_INT16)
}

/// The integers that are nearest to `values * factor`, which must fit.
#[inline(always)]
pub(super) fn round_to_int16<S: Simd>(simd: S, values: Floats<S>, factor: f32) -> [i16; LANES] {
    let biased = values.mul_add(simd.splat(factor), simd.splat(ROUNDING_BIAS));
    let mut integers = [0; LANES];
    for (integer, word) in integers.iter_mut().zip(biased.bits().to_array()) {
        *integer = word as i16;
    }
    integers
}

/// Two to the power of an integer that [`ROUNDING_BIAS`] has left in the low bits.
#[inline(always)]
fn power_of_two<S: Simd>(biased_exponent: Floats<S>) -> Floats<S> {
    ((biased_exponent.bits() << MANTISSA_BITS) + 1f32.to_bits()).floats()
}

/// `e` to the power of `x`, within two units in the last place.
#[inline(always)]
pub(super) fn exp<S: Simd>(simd: S, x: Floats<S>) -> Floats<S> {
    /// A larger input is cut to this, so that the result stays finite.
    const MAX_INPUT: f32 = 88.0;
    /// Below this the result is zero, which keeps slow subnormal numbers out of later products.
    const MIN_INPUT: f32 = -80.0;
    /// ln 2 is taken in two parts. The high part times any exponent is exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = -2.121_944_4e-4;
    /// The Taylor series, from its term of the seventh power down.
    const HIGHEST_COEFFICIENT: f32 = 1.0 / 5040.0;
    const COEFFICIENTS: [f32; 7] = [
        1.0 / 720.0,
        1.0 / 120.0,
        1.0 / 24.0,
        1.0 / 6.0,
        0.5,
        1.0,
        1.0,
    ];

    let max_input = simd.splat(MAX_INPUT);
    let x = max_input.if_less(x, max_input, x);
    // This splits `x` into `exponent * ln 2 + remainder`.
    let log2_e = simd.splat(std::f32::consts::LOG2_E);
    let biased_exponent = x.mul_add(log2_e, simd.splat(ROUNDING_BIAS));
    let exponent = biased_exponent - ROUNDING_BIAS;
    let remainder = exponent.mul_add(simd.splat(-LN_2_HIGH), x);
    let remainder = exponent.mul_add(simd.splat(-LN_2_LOW), remainder);
    let mut series = simd.splat(HIGHEST_COEFFICIENT);
    for coefficient in COEFFICIENTS {
        series = series.mul_add(remainder, simd.splat(coefficient));
    }
    let result = series * power_of_two(biased_exponent);
    x.if_less(simd.splat(MIN_INPUT), simd.splat(0.0), result)
}

/// Two to the power of `x`, which is at most zero. It is within 4e-6, which is as near as attention's
/// weights of 16 bits can use, and it keeps NaN.
#[inline(always)]
pub(super) fn fast_exp2<S: Simd>(simd: S, x: Floats<S>) -> Floats<S> {
    /// This keeps slow subnormal numbers out of the products with scales.
    const MIN_INPUT: f32 = -40.0;
    /// A minimax polynomial for -1/2 to 1/2, from the highest power down.
    const POLYNOMIAL: [f32; 5] = [0.009_582_854, 0.055_906_426, 0.240_240_99, 0.693_124_2, 1.0];

    // The instruction returns its second operand if that is NaN.
    let x = simd.splat(MIN_INPUT).max(x);
    let biased_exponent = x + ROUNDING_BIAS;
    let fraction = x - (biased_exponent - ROUNDING_BIAS);
    let mut series = simd.splat(POLYNOMIAL[0]);
    for coefficient in &POLYNOMIAL[1..] {
        series = series.mul_add(fraction, simd.splat(*coefficient));
    }
    series * power_of_two(biased_exponent)
}

/// `x * sigmoid(gate)`.
#[inline(always)]
pub(super) fn times_sigmoid<S: Simd>(simd: S, x: Floats<S>, gate: Floats<S>) -> Floats<S> {
    x / (exp(simd, -gate) + 1.0)
}
