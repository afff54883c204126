//! Small device functions that many kernels use.

use cubecl::prelude::*;

/// Four values, which a device loads in one instruction.
pub(super) type Vec4<E = f32> = Vector<E, Const<4>>;
pub(super) type Vec2<E> = Vector<E, Const<2>>;

/// Stands for minus infinity, which fast math does not have.
pub(super) const LOWEST: f32 = -3.0e38;

/// The exponential of more than this comes too near to overflowing f32.
const MAX_EXPONENT: f32 = 80.0;
/// Below this, five terms of the series give `ln(1 + x)` to f32's precision.
const LOG_SERIES_LIMIT: f32 = 0.06;

/// The vector size with which rows of `width` can be read.
pub(super) fn vector_size(width: usize) -> usize {
    if width.is_multiple_of(4) { 4 } else { 1 }
}

/// Reads a table's entry as an index or a count.
#[cube]
pub(super) fn read_usize(table: &Array<u32>, index: usize) -> usize {
    table[index] as usize
}

/// Reads a table's entry as the bits of a float.
#[cube]
pub(super) fn read_f32(table: &Array<u32>, index: usize) -> f32 {
    f32::reinterpret(table[index])
}

/// Reads four values from `column` on, with zeros past the row's end. The row must exist.
#[cube]
pub(super) fn read_vec4<N: Size>(
    x: &Array<Vector<f32, N>>,
    row: usize,
    column: usize,
    width: usize,
) -> Vec4 {
    let mut values = Vec4::<f32>::new(0.0);
    let size = x.vector_size();
    if comptime!(size == 4) {
        if column < width {
            values = Vec4::<f32>::cast_from(x.read_unchecked((row * width + column) / 4));
        }
    } else {
        #[unroll]
        for index in 0..4usize {
            if column + index < width {
                values[index] = f32::cast_from(x[row * width + column + index]);
            }
        }
    }
    values
}

/// Writes four values from `column` on, and leaves out those past the row's end.
#[cube]
pub(super) fn write_vec4<N: Size>(
    x: &mut Array<Vector<f32, N>>,
    row: usize,
    column: usize,
    width: usize,
    values: Vec4,
) {
    let size = x.vector_size();
    if comptime!(size == 4) {
        if column < width {
            x[(row * width + column) / 4] = Vector::<f32, N>::cast_from(values);
        }
    } else {
        #[unroll]
        for index in 0..4usize {
            if column + index < width {
                x[row * width + column + index] = Vector::<f32, N>::cast_from(values[index]);
            }
        }
    }
}

#[cube]
pub(super) fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + f32::exp(select(x < -MAX_EXPONENT, MAX_EXPONENT, -x)))
}

/// `ln(1 + x)`. WGSL has no such function, and its `log` is coarse near one.
#[cube]
pub(super) fn ln_1p(x: f32) -> f32 {
    let series = x * (1.0 - x * (0.5 - x * (1.0 / 3.0 - x * (0.25 - x * 0.2))));
    select(f32::abs(x) < LOG_SERIES_LIMIT, series, f32::ln(1.0 + x))
}

/// What RMSNorm multiplies a row by.
#[cube]
pub(super) fn inverse_rms(sum_of_squares: f32, width: usize, epsilon: f32) -> f32 {
    1.0 / f32::sqrt(sum_of_squares / width as f32 + epsilon)
}

/// Adds the dot product of `a` and `b` to `sum`, one term at a time and in order.
#[cube]
pub(super) fn add_dot4(a: Vec4, b: Vec4, sum: f32) -> f32 {
    let after_one = fma(a[0], b[0], sum);
    let after_two = fma(a[1], b[1], after_one);
    let after_three = fma(a[2], b[2], after_two);
    fma(a[3], b[3], after_three)
}
