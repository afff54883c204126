//! Integer matmuls by Winograd's inner product, for AVX2 without VNNI.
//!
//! `x₀w₀ + x₁w₁ = (x₀ + w₁)(x₁ + w₀) − x₀x₁ − w₀w₁`. The last two terms belong to one row and to one
//! output, so they are summed once and not for each pair of the two. That leaves one multiplication
//! and three additions where there were two of each. AMD's cores add in four pipes and multiply in
//! two, and Zen 3 does a fifth more of this in a cycle. In integers the identity is exact, so the
//! bits are those of the other kernels.

#![allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep values in registers"
)]

pub(super) mod blocks;
pub(super) mod int16;

use super::Packed;
use super::activations::Rounding;
use super::codes::dot_bits;
use super::pieces::Pieces;
use crate::WeightType;
use crate::cpu::isa::{Dot, Isa, Line, Simd, Words};

/// The rows whose sums fit in AVX2's registers, beside the operands.
const ROWS_AT_ONCE: usize = 4;

/// Whether so many rows repay the work that is done once for the weights.
pub(super) fn is_faster(isa: Isa, weights: &Packed, rows: usize) -> bool {
    isa.adds_faster_than_it_multiplies()
        && match (weights.rounding, weights.weight_type) {
            (Rounding::Int16, _) => rows >= 8,
            // Without VNNI, whole bytes overflow the instruction that narrower codes take.
            (Rounding::Blocks { .. }, WeightType::Quantized(form)) => {
                dot_bits(form) == 8 && rows >= 3
            }
            _ => false,
        }
}

pub(super) fn multiply(isa: Isa, weights: &Packed, pieces: Pieces<1>) {
    fn multiply_with<D: Dot>(dot: D, weights: &Packed, pieces: Pieces<1>) {
        match weights.weight_type {
            WeightType::Quantized(form) => blocks::multiply(dot, form, pieces),
            _ => int16::multiply(dot, pieces),
        }
    }
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2(dot) => multiply_with(dot, weights, pieces),
        // No pass picks this, but it keeps the kernels compiled and checked on any processor.
        _ => multiply_with(crate::cpu::isa::portable::Portable::new(), weights, pieces),
    }
}

/// Adds `(x₀ + w₁)(x₁ + w₀)` for both int16 of each word. Each sum of two must fit in 16 bits.
#[inline(always)]
fn add_step<'a, D: Dot, const ROWS: usize>(
    dot: D,
    sums: &mut [Words<D::Simd>; ROWS],
    weights: &[Line; 2],
    x: impl Fn(usize) -> &'a [u32; 2],
) {
    let simd = dot.simd();
    let first_weights = simd.line(&weights[0]);
    let second_weights = simd.line(&weights[1]);
    for row in 0..ROWS {
        let [first, second] = x(row);
        let left = simd.splat_word(*first).add_halves(second_weights);
        let right = simd.splat_word(*second).add_halves(first_weights);
        sums[row] = dot.pairs(sums[row], left, right);
    }
    // Hoisting the next step's operands would push sums out of the registers.
    std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
}

/// The sum of `x₀x₁` over a row's steps.
#[inline(always)]
fn row_term(steps: &[[u32; 2]]) -> u32 {
    let mut sum = 0i32;
    for [a, b, c, d] in bytemuck::cast_slice::<_, [i16; 4]>(steps) {
        sum = sum.wrapping_add(i32::from(*a) * i32::from(*c) + i32::from(*b) * i32::from(*d));
    }
    sum.cast_unsigned()
}
