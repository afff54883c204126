//! Turns packed weights into the bytes that tiles multiply.

use crate::cpu::isa::{Line, Simd, Words};
use crate::cpu::product::codes::EVEN_BYTES;

const ODD_BYTES: u32 = 0xff00_ff00;

/// The low bytes and the high bytes of the int16 in two vectors. In each word, those of `first`
/// and of `second` take turns.
#[inline(always)]
pub(super) fn byte_planes<S: Simd>(first: Words<S>, second: Words<S>) -> [Line; 2] {
    let low = first & EVEN_BYTES | second << 8 & ODD_BYTES;
    let high = first >> 8 & EVEN_BYTES | second & ODD_BYTES;
    [low.to_line(), high.to_line()]
}

/// The planes of `(code - zero) * factor`, for the four codes of each word. `factors` has a 16-bit
/// number in each word's lower half.
#[inline(always)]
pub(super) fn scaled_planes<S: Simd>(
    simd: S,
    codes: Words<S>,
    zero: u8,
    factors: Words<S>,
) -> [Line; 2] {
    let less_zero = simd.splat_word(bytemuck::must_cast([-i16::from(zero); 2]));
    let factors = factors & 0xffff | factors << 16;
    let even = (codes & EVEN_BYTES)
        .add_halves(less_zero)
        .mul_halves(factors);
    let odd = (codes >> 8 & EVEN_BYTES)
        .add_halves(less_zero)
        .mul_halves(factors);
    byte_planes(even, odd)
}
