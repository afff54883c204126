//! [`Simd`] on top of the `fearless_simd` crate, for SSE2, AVX2, NEON and plain Rust.

use fearless_simd::prelude::{Select, SimdBase, SimdFloat, SimdInt};
use fearless_simd::{Bytes, f32x16, i32x16, u16x32, u32x16};

use super::vector::{LANES, Simd};

/// A token of `fearless_simd`, as one of ours.
#[derive(Clone, Copy, Debug)]
pub struct Fearless<L>(pub(super) L);

/// What differs between the levels of `fearless_simd`.
///
/// It has no table lookup and no f16. The defaults here emulate them, and are too long to inline.
pub trait FearlessLevel: fearless_simd::Simd {
    /// See [`Simd::REGISTERS`].
    const REGISTERS: usize = 8;

    /// See [`Simd::mul_add_f32`].
    #[inline(always)]
    fn fused_mul_add(a: f32x16<Self>, b: f32x16<Self>, c: f32x16<Self>) -> f32x16<Self> {
        a.mul_add_precise(b, c)
    }

    /// See [`Simd::look_up`].
    #[inline(never)]
    fn look_up_bytes(self, table: [u8; 16], words: [u32; LANES]) -> [u32; LANES] {
        let indices: [u8; 4 * LANES] = bytemuck::must_cast(words);
        bytemuck::must_cast(indices.map(|index| table[usize::from(index & 15)]))
    }

    /// The bits of 16 f16 as f32.
    #[inline(never)]
    fn widen_halves(self, halves: [u16; LANES]) -> [u32; LANES] {
        let words = Fearless(self).words(halves.map(u32::from));
        // Infinities and NaN have an exponent of all ones, and only that carries into bit 15.
        let is_not_finite = ((words & 0x7fff) + 0x400) >> 15;
        let full_exponent = (is_not_finite * 0xff) << 23;
        (words.widen_f16().bits() | full_exponent).to_array()
    }
}

/// Implements methods of two operands, whose bits are read as the given type of vector.
macro_rules! binary_methods {
    ($vector:ident { $($name:ident($a:ident, $b:ident) => $result:expr,)* }) => {$(
        #[inline(always)]
        fn $name(self, a: Self::Raw, b: Self::Raw) -> Self::Raw {
            let $a: $vector<L> = a.bitcast();
            let $b: $vector<L> = b.bitcast();
            $result.bitcast()
        }
    )*};
}

impl<L: FearlessLevel> Simd for Fearless<L> {
    type Raw = u32x16<L>;
    const REGISTERS: usize = L::REGISTERS;

    #[inline(never)]
    fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        self.0.vectorize(work)
    }

    #[inline(always)]
    fn pack(self, lanes: [u32; LANES]) -> Self::Raw {
        u32x16::load_array(self.0, lanes)
    }

    #[inline(always)]
    fn unpack(self, a: Self::Raw) -> [u32; LANES] {
        a.to_array()
    }

    #[inline(always)]
    fn broadcast(self, bits: u32) -> Self::Raw {
        u32x16::splat(self.0, bits)
    }

    binary_methods! {
        f32x16 {
            add_f32(a, b) => a + b,
            sub_f32(a, b) => a - b,
            mul_f32(a, b) => a * b,
            div_f32(a, b) => a / b,
            min_f32(a, b) => a.min(b),
            max_f32(a, b) => a.max(b),
        }
    }

    binary_methods! {
        u16x32 {
            add_u16(a, b) => a + b,
            mul_u16(a, b) => a * b,
        }
    }

    binary_methods! {
        u32x16 {
            add_u32(a, b) => a + b,
            sub_u32(a, b) => a - b,
            mul_u32(a, b) => a * b,
            max_u32(a, b) => a.max(b),
            and(a, b) => a & b,
            or(a, b) => a | b,
            xor(a, b) => a ^ b,
        }
    }

    #[inline(always)]
    fn mul_add_f32(self, a: Self::Raw, b: Self::Raw, c: Self::Raw) -> Self::Raw {
        L::fused_mul_add(a.bitcast(), b.bitcast(), c.bitcast()).bitcast()
    }

    #[inline(always)]
    fn select_less_f32(
        self,
        a: Self::Raw,
        b: Self::Raw,
        then: Self::Raw,
        otherwise: Self::Raw,
    ) -> Self::Raw {
        let a: f32x16<L> = a.bitcast();
        let b: f32x16<L> = b.bitcast();
        a.simd_lt(b).select(then, otherwise)
    }

    #[inline(always)]
    fn shl(self, a: Self::Raw, places: u32) -> Self::Raw {
        a << places
    }

    #[inline(always)]
    fn shr(self, a: Self::Raw, places: u32) -> Self::Raw {
        a >> places
    }

    #[inline(always)]
    fn i32_to_f32(self, a: Self::Raw) -> Self::Raw {
        a.bitcast::<i32x16<L>>().to_float::<f32x16<L>>().bitcast()
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16], a: Self::Raw) -> Self::Raw {
        self.pack(self.0.look_up_bytes(table, a.to_array()))
    }

    #[inline(always)]
    fn f16_to_f32(self, halves: [u16; LANES]) -> Self::Raw {
        self.pack(self.0.widen_halves(halves))
    }
}
