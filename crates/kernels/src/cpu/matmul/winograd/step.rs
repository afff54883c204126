//! One step of Winograd's inner product: four inputs, as two words of two int16 each.

use crate::cpu::isa::{Dot, Line, Simd, Words, keep_in_order};

/// The rows whose sums fit in AVX2's registers, beside the operands.
pub const MAX_TILE_ROWS: usize = 4;

/// Adds `(x₀ + w₁)(x₁ + w₀)` for both int16 of each word. Each of the two sums must fit in int16.
#[inline(always)]
pub fn add_step<'a, D: Dot, const ROWS: usize>(
    dot: D,
    sums: &mut [Words<D::Simd>; ROWS],
    weights: &[Line; 2],
    step_of_row: impl Fn(usize) -> &'a [u32; 2],
) {
    let simd = dot.simd();
    let w0 = simd.line(&weights[0]);
    let w1 = simd.line(&weights[1]);
    for row in 0..ROWS {
        let [x0, x1] = step_of_row(row);
        let left = simd.splat_word(*x0).add_halves(w1);
        let right = simd.splat_word(*x1).add_halves(w0);
        sums[row] = dot.add_int16_products(sums[row], left, right);
    }
    keep_in_order();
}

/// The sum of `x₀x₁` over some steps of a row.
#[inline(always)]
pub fn row_term(steps: &[[u32; 2]]) -> u32 {
    let mut sum = 0i32;
    for [x0, x1] in bytemuck::cast_slice::<_, [[i16; 2]; 2]>(steps) {
        let low = i32::from(x0[0]) * i32::from(x1[0]);
        let high = i32::from(x0[1]) * i32::from(x1[1]);
        sum = sum.wrapping_add(low + high);
    }
    sum.cast_unsigned()
}
