//! Splits int16 into the two planes of bytes that tiles multiply.

use bytemuck::{Pod, Zeroable};

use super::square::{CHUNK_STEPS, Operand, PANELS};
use crate::cpu::isa::tiles::TILE_ROWS;
use crate::cpu::isa::{Line, Simd, Words};
use crate::cpu::matmul::codes::EVEN_BYTES;

const ODD_BYTES: u32 = !EVEN_BYTES;
const PLANE_LINES: usize = CHUNK_STEPS * TILE_ROWS;

/// One panel's chunk of int16 weights. Each is `256 * high + low`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct WeightPlanes {
    pub low: [Line; PLANE_LINES],
    pub high: [Line; PLANE_LINES],
}

impl WeightPlanes {
    /// Room for the planes of each panel, at the front of some spare lines.
    pub fn in_spare(spare: &mut [Line]) -> &mut [Self] {
        bytemuck::cast_slice_mut(&mut spare[..PANELS * 2 * PLANE_LINES])
    }

    /// The low and the high plane, as the two tiles of weights in a matmul of two by two AMX tiles.
    pub fn operands(&self) -> [Operand<'_>; 2] {
        [Operand::unsigned(&self.low), Operand::signed(&self.high)]
    }
}

/// The low bytes and the high bytes of the int16 in two vectors. In each word, the bytes of `first`
/// and of `second` take turns.
#[inline(always)]
pub fn byte_planes<S: Simd>(first: Words<S>, second: Words<S>) -> [Line; 2] {
    let low = (first & EVEN_BYTES) | (second << 8 & ODD_BYTES);
    let high = (first >> 8 & EVEN_BYTES) | (second & ODD_BYTES);
    [low.to_line(), high.to_line()]
}

/// The [`byte_planes`] of `(code - zero_code) * scale`, for the four codes of each word. `scales`
/// has an int16 in each word's lower half.
#[inline(always)]
pub fn scaled_planes<S: Simd>(
    simd: S,
    codes: Words<S>,
    zero_code: u8,
    scales: Words<S>,
) -> [Line; 2] {
    let minus_zero_code = simd.splat_word(bytemuck::must_cast([-i16::from(zero_code); 2]));
    let scales_twice = (scales & 0xffff) | (scales << 16);
    let even = (codes & EVEN_BYTES).add_halves(minus_zero_code);
    let odd = (codes >> 8 & EVEN_BYTES).add_halves(minus_zero_code);
    byte_planes(even.mul_halves(scales_twice), odd.mul_halves(scales_twice))
}
