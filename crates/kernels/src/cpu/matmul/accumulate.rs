//! Scales exact integer dot products, and adds them to a row's f32 sums.
//!
//! This is the only floating-point arithmetic of an integer matmul. The vector, Winograd and AMX
//! kernels all end in these functions, which is why they give the same bits.

#![allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep values in registers"
)]

use super::codes::{EVEN_BYTES, SIGN_BITS};
use super::layout::BlockLines;
use super::rounding::int8::Superblock;
use super::scales::{IntegerScales, chunk_scale, minimum_unit};
use super::tile::CHUNK_BLOCKS;
use crate::Quantized;
use crate::cpu::isa::{Dot, Floats, Line, Simd, Words};

/// Adds the dot products of int16 or of bounded bytes, which have a scale on each side.
#[inline(always)]
pub fn add_scaled<S: Simd>(
    simd: S,
    dots: Words<S>,
    weight_scales: &Line,
    x_scale: f32,
    sums: &mut Line,
) {
    let term = dots.to_float() * simd.floats(weight_scales.0);
    sums.0 = term
        .mul_add(simd.splat(x_scale), simd.floats(sums.0))
        .to_array();
}

/// Adds what a block's offsets contribute: each times the sum of the block's activations. It comes
/// before [`add_block_dots`].
#[inline(always)]
pub fn add_block_offsets<S: Simd>(
    simd: S,
    offsets: Floats<S>,
    x_sum: f32,
    sums: Floats<S>,
) -> Floats<S> {
    offsets.mul_add(simd.splat(x_sum), sums)
}

/// Adds the dot products of a block that has a float scale.
#[inline(always)]
pub fn add_block_dots<S: Simd>(
    dots: Words<S>,
    x_scale: f32,
    weight_scales: Floats<S>,
    sums: Floats<S>,
) -> Floats<S> {
    (dots.to_float() * x_scale).mul_add(weight_scales, sums)
}

/// Adds a chunk of a K-quant. `dots` has all of the weights' scales in it, and lacks that of `x`.
#[inline(always)]
pub fn add_superblock<S: Simd>(simd: S, dots: Floats<S>, x: &Superblock, sums: &mut Line) {
    sums.0 = dots
        .mul_add(simd.splat(x.scale), simd.floats(sums.0))
        .to_array();
}

/// What turns the integer sum over one panel's chunk of a K-quant into floats.
///
/// The kernel sums `scale * code * x`. From that, each block's offset times the sum of its `x` must
/// still be subtracted. The offset is the block's minimum, or else its scale times the zero code.
pub struct SuperblockScaling<D: Dot> {
    dot: D,
    layout: IntegerScales,
    /// The minima, or else the scales plus 128, as `offsets[pair of blocks][half]`. Each word has
    /// those of the two blocks as int16.
    offsets: [[Words<D::Simd>; 2]; CHUNK_BLOCKS / 2],
    scale_unit: Floats<D::Simd>,
    minimum_unit: Floats<D::Simd>,
}

impl<D: Dot> SuperblockScaling<D> {
    /// `layout` must be a constant where this is inlined, so that the branches on it disappear.
    #[inline(always)]
    pub fn new(
        dot: D,
        layout: IntegerScales,
        form: Quantized,
        panel: &[Line],
        blocks: &[BlockLines],
    ) -> Self {
        let simd = dot.simd();
        let mut offsets = [[simd.splat_word(0); 2]; CHUNK_BLOCKS / 2];
        for pair in 0..CHUNK_BLOCKS / 2 {
            let bytes = simd.line(&panel[blocks[2 * pair].second_scales as usize]);
            for half in 0..layout.per_block() {
                offsets[pair][half] = match layout {
                    IntegerScales::BytesWithMinima => bytes >> 8 & EVEN_BYTES,
                    IntegerScales::NibblesWithMinima => {
                        bytes >> (8 * half as u32 + 4) & 0x000f_000f
                    }
                    IntegerScales::SignedPerBlock => {
                        (bytes ^ SIGN_BITS) >> (8 * (pair as u32 % 2)) & EVEN_BYTES
                    }
                    IntegerScales::SignedPerHalfBlock => {
                        (bytes ^ SIGN_BITS) >> (8 * half as u32) & EVEN_BYTES
                    }
                };
            }
        }
        let two_halves = simd.line(&panel[blocks[0].first_scales as usize]);
        Self {
            dot,
            layout,
            offsets,
            scale_unit: chunk_scale(simd, form, panel, blocks),
            minimum_unit: minimum_unit(two_halves),
        }
    }

    /// The chunk's dot products with a row's bytes, from the kernel's integer `total`.
    /// `zero_code` matters only without minima.
    #[inline(always)]
    pub fn apply(&self, total: Words<D::Simd>, x: &Superblock, zero_code: u8) -> Floats<D::Simd> {
        let simd = self.dot.simd();
        let has_minima = self.layout.has_minima();
        // Signed scales had 128 added, and this takes that back.
        let start = if has_minima { 0 } else { x.total * -128 };
        let mut offset = simd.splat_word(start.cast_unsigned());
        for pair in 0..CHUNK_BLOCKS / 2 {
            for half in 0..self.layout.per_block() {
                let x_sums = match self.layout.per_block() {
                    1 => x.block_sums[pair],
                    _ => x.half_block_sums[pair][half],
                };
                offset = self.dot.add_int16_products(
                    offset,
                    self.offsets[pair][half],
                    simd.splat_word(x_sums),
                );
            }
        }
        if has_minima {
            let scaled = total.to_float() * self.scale_unit;
            offset.to_float().mul_add(self.minimum_unit, scaled)
        } else {
            (total - offset * u32::from(zero_code)).to_float() * self.scale_unit
        }
    }
}
