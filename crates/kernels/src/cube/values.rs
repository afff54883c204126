//! Small functions that many kernels use.

use cubecl::prelude::*;

/// Four values, which a device loads at once.
pub(super) type Quad<E = f32> = Vector<E, Const<4>>;

/// Stands for minus infinity, which fast math does not have.
pub(super) const LOWEST: f32 = -3.0e38;

/// The vector size with which rows of `width` can be read.
pub(super) fn vector_size(width: usize) -> usize {
    if width.is_multiple_of(4) { 4 } else { 1 }
}

#[cube]
pub(super) fn at(table: &Array<u32>, index: usize) -> usize {
    table[index] as usize
}

#[cube]
pub(super) fn number(table: &Array<u32>, index: usize) -> f32 {
    f32::reinterpret(table[index])
}

/// Four values of a row that exists, from `column` on, with zeros past its end.
#[cube]
pub(super) fn read_quad<N: Size>(
    x: &Array<Vector<f32, N>>,
    row: usize,
    column: usize,
    width: usize,
) -> Quad {
    let mut quad = Quad::<f32>::new(0.0);
    let size = x.vector_size();
    if comptime!(size == 4) {
        if column < width {
            quad = Quad::<f32>::cast_from(x.read_unchecked((row * width + column) / 4));
        }
    } else {
        #[unroll]
        for index in 0..4usize {
            if column + index < width {
                quad[index] = f32::cast_from(x[row * width + column + index]);
            }
        }
    }
    quad
}

#[cube]
pub(super) fn write_quad<N: Size>(
    x: &mut Array<Vector<f32, N>>,
    row: usize,
    column: usize,
    width: usize,
    quad: Quad,
) {
    let size = x.vector_size();
    if comptime!(size == 4) {
        if column < width {
            x[(row * width + column) / 4] = Vector::<f32, N>::cast_from(quad);
        }
    } else {
        #[unroll]
        for index in 0..4usize {
            if column + index < width {
                x[row * width + column + index] = Vector::<f32, N>::cast_from(quad[index]);
            }
        }
    }
}

#[cube]
pub(super) fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + f32::exp(select(x < -80.0, 80.0, -x)))
}

/// WGSL has no such function, and its `log` is coarse near one.
#[cube]
pub(super) fn log_of_one_plus(x: f32) -> f32 {
    let series = x * (1.0 - x * (0.5 - x * (1.0 / 3.0 - x * (0.25 - x * 0.2))));
    select(f32::abs(x) < 0.06, series, f32::ln(1.0 + x))
}

#[cube]
pub(super) fn inverse_rms(squares: f32, width: usize, epsilon: f32) -> f32 {
    1.0 / f32::sqrt(squares / width as f32 + epsilon)
}

/// Adds four products to `sum`, in order.
#[cube]
pub(super) fn chain(a: Quad, b: Quad, sum: f32) -> f32 {
    fma(
        a[3],
        b[3],
        fma(a[2], b[2], fma(a[1], b[1], fma(a[0], b[0], sum))),
    )
}
