//! Integer matmuls by Winograd's inner product, for AVX2 without VNNI.
//!
//! `x₀w₀ + x₁w₁ = (x₀ + w₁)(x₁ + w₀) − x₀x₁ − w₀w₁`
//!
//! The *row term* `x₀x₁` does not depend on the output, and the *output term* `w₀w₁` does not depend
//! on the row. So each is summed once, and not for every pair of a row and an output. That leaves one
//! multiplication and three additions where there were two of each. AMD's cores add in four pipes and
//! multiply in two, and Zen 3 does a fifth more of this in a cycle. In integers the identity is
//! exact, so the bits are those of the other kernels.

#![allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep values in registers"
)]

pub mod block_quant;
pub mod int16;
mod step;
