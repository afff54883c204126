//! Slices as vectors, and the reductions and functions that all instruction sets share.

use super::isa::{Floats, LANES, Simd, Words};

/// Adding this leaves the nearest integer in the low bits.
pub(super) const ROUND: f32 = 12_582_912.0;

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
pub(super) fn swapped<S: Simd, const DISTANCE: usize>(simd: S, lanes: Floats<S>) -> Floats<S> {
    let before = lanes.to_array();
    let mut after = before;
    for (lane, value) in after.iter_mut().enumerate() {
        *value = before[lane ^ DISTANCE];
    }
    simd.floats(after)
}

/// Joins each lane with the one half the width away, until one is left.
#[inline(always)]
fn reduce<T: Copy>(mut lanes: [T; LANES], join: impl Fn(T, T) -> T) -> T {
    for width in [8, 4, 2, 1] {
        for lane in 0..width {
            lanes[lane] = join(lanes[lane], lanes[lane + width]);
        }
    }
    lanes[0]
}

/// Adds the lanes, in one fixed order.
#[inline(always)]
pub(super) fn total<S: Simd>(lanes: Floats<S>) -> f32 {
    reduce(lanes.to_array(), |a, b| a + b)
}

#[inline(always)]
pub(super) fn integer_total<S: Simd>(lanes: Words<S>) -> i32 {
    reduce(lanes.to_array(), u32::wrapping_add) as i32
}

#[inline(always)]
pub(super) fn sum_of_squares<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let mut sums = simd.splat(0.0);
    for chunk in values.chunks(LANES) {
        let x = load(simd, chunk, 0.0);
        sums = x.mul_add(x, sums);
    }
    total(sums)
}

#[inline(always)]
pub(super) fn largest<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let mut best = simd.splat(f32::NEG_INFINITY);
    for chunk in values.chunks(LANES) {
        best = best.max(load(simd, chunk, f32::NEG_INFINITY));
    }
    largest_lane(best)
}

#[inline(always)]
pub(super) fn largest_lane<S: Simd>(lanes: Floats<S>) -> f32 {
    reduce(lanes.to_array(), |a, b| if a > b { a } else { b })
}

/// The largest absolute value, or NaN if there is one.
#[inline(always)]
pub(super) fn largest_size<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let mut best = simd.splat_word(0);
    for chunk in values.chunks(LANES) {
        best = best.max(load(simd, chunk, 0.0).bits() & 0x7fff_ffff);
    }
    f32::from_bits(reduce(best.to_array(), u32::max))
}

/// The least scale at which every value fits in int16, and their L2 norm in `most_norm`. It is zero
/// if all are negligible, so that any other is a normal number.
#[inline(always)]
pub(super) fn int16_scale<S: Simd>(simd: S, values: &[f32], most_norm: f32) -> f32 {
    const NEGLIGIBLE: f32 = 1e-30;
    let largest = largest_size(simd, values);
    if largest < NEGLIGIBLE {
        return 0.0;
    }
    // Relative to the largest, so that no square overflows.
    let inverse = largest.recip();
    let mut squares = simd.splat(0.0);
    for values in values.chunks(LANES) {
        let x = load(simd, values, 0.0) * inverse;
        squares = x.mul_add(x, squares);
    }
    largest * (total(squares).sqrt() / most_norm).max(1.0 / 32_767.0)
}

/// The integers that are nearest to `values * factor`, which must fit.
#[inline(always)]
pub(super) fn round_to_int16<S: Simd>(simd: S, values: Floats<S>, factor: f32) -> [i16; LANES] {
    let rounded = values
        .mul_add(simd.splat(factor), simd.splat(ROUND))
        .bits()
        .to_array();
    let mut integers = [0; LANES];
    for (integer, word) in integers.iter_mut().zip(rounded) {
        *integer = word as i16;
    }
    integers
}

/// `e` to the power of `x`, within two units in the last place. Below -80 it is zero, which
/// keeps slow subnormal numbers out of later products.
#[inline(always)]
pub(super) fn exp<S: Simd>(simd: S, x: Floats<S>) -> Floats<S> {
    // ln 2 in two parts, of which the first times any exponent is exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    const TAYLOR: [f32; 7] = [
        1.0 / 720.0,
        1.0 / 120.0,
        1.0 / 24.0,
        1.0 / 6.0,
        0.5,
        1.0,
        1.0,
    ];

    let most = simd.splat(88.0);
    let x = most.if_less(x, most, x);
    let rounded = x.mul_add(simd.splat(std::f32::consts::LOG2_E), simd.splat(ROUND));
    let power = rounded - ROUND;
    let rest = power.mul_add(simd.splat(-LN_2[1]), power.mul_add(simd.splat(-LN_2[0]), x));
    let mut series = simd.splat(1.0 / 5040.0);
    for coefficient in TAYLOR {
        series = series.mul_add(rest, simd.splat(coefficient));
    }
    let two_to_power = ((rounded.bits() << 23) + 1f32.to_bits()).floats();
    x.if_less(simd.splat(-80.0), simd.splat(0.0), series * two_to_power)
}

/// `x * sigmoid(gate)`.
#[inline(always)]
pub(super) fn times_sigmoid<S: Simd>(simd: S, x: Floats<S>, gate: Floats<S>) -> Floats<S> {
    x / (exp(simd, -gate) + 1.0)
}
