//! Arithmetic on 16 lanes. The width is fixed, so that sums are the same on every processor.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, u32x16};

pub(super) const LANES: usize = 16;

/// One cache line of values.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(64))]
pub struct Line(pub [f32; LANES]);

// SAFETY: a `Line` is 16 floats without padding, so any bytes are one, and zeros too.
unsafe impl bytemuck::Zeroable for Line {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Line {}

/// Loads the first 16 of `values`, or all of them followed by `fill`.
#[inline(always)]
pub(super) fn load<S: Simd>(simd: S, values: &[f32], fill: f32) -> f32x16<S> {
    match values.first_chunk() {
        Some(full) => f32x16::load_array_ref(simd, full),
        None => f32x16::load_array(simd, padded(values, fill)),
    }
}

#[cold]
fn padded(values: &[f32], fill: f32) -> [f32; LANES] {
    std::array::from_fn(|lane| values.get(lane).copied().unwrap_or(fill))
}

/// Stores as many lanes as `values` has room for.
#[inline(always)]
pub(super) fn store<S: Simd>(lanes: f32x16<S>, values: &mut [f32]) {
    match values.first_chunk_mut() {
        Some(full) => lanes.store_array(full),
        None => values.copy_from_slice(&lanes.to_array()[..values.len()]),
    }
}

/// Adds the lanes, in one fixed order.
#[inline(always)]
pub(super) fn total<S: Simd>(lanes: f32x16<S>) -> f32 {
    let (low, high) = lanes.split();
    let (low, high) = (low + high).split();
    let [a, b, c, d] = (low + high).to_array();
    (a + c) + (b + d)
}

#[inline(always)]
pub(super) fn sum_of_squares<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let mut sums = f32x16::splat(simd, 0.0);
    for chunk in values.chunks(LANES) {
        let x = load(simd, chunk, 0.0);
        sums = x.mul_add_precise(x, sums);
    }
    total(sums)
}

#[inline(always)]
pub(super) fn largest<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let mut best = f32x16::splat(simd, f32::NEG_INFINITY);
    for chunk in values.chunks(LANES) {
        best = best.max(load(simd, chunk, f32::NEG_INFINITY));
    }
    best.reduce_max()
}

/// `e` to the power of `x`, within two units in the last place. Below -80 it is zero, which
/// keeps slow subnormal numbers out of later products.
#[inline(always)]
pub(super) fn exp<S: Simd>(simd: S, x: f32x16<S>) -> f32x16<S> {
    // Adding this leaves the nearest integer in the low bits.
    const ROUND: f32 = 12_582_912.0;
    // ln 2 in two parts, of which the first times any exponent is exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    const TAYLOR: [f32; 7] = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

    let x = x.simd_gt(88.0).select(f32x16::splat(simd, 88.0), x);
    let rounded = x.mul_add_precise(std::f32::consts::LOG2_E, ROUND);
    let power = rounded - ROUND;
    let rest = power.mul_add_precise(-LN_2[1], power.mul_add_precise(-LN_2[0], x));
    let mut series = f32x16::splat(simd, 1.0 / 5040.0);
    for coefficient in TAYLOR {
        series = series.mul_add_precise(rest, coefficient);
    }
    let two_to_power: f32x16<S> =
        ((rounded.bitcast::<u32x16<S>>() << 23) + 1f32.to_bits()).bitcast();
    x.simd_lt(-80.0).select(f32x16::splat(simd, 0.0), series * two_to_power)
}

/// `x * sigmoid(gate)`.
#[inline(always)]
pub(super) fn times_sigmoid<S: Simd>(simd: S, x: f32x16<S>, gate: f32x16<S>) -> f32x16<S> {
    x / (exp(simd, -gate) + 1.0)
}
