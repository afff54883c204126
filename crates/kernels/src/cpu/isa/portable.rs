//! The instruction set that runs anywhere: baseline vectors, and dot products in plain Rust.
//!
//! On Arm this is NEON, and real machines without `sdot` run it. On x86 it is SSE2, which serves as
//! the tests' reference and for processors from before AVX2. There it is kept small and not fast:
//! with its emulated instructions inlined into tall tiles, it was two fifths of the CPU's code.

use std::ops::Range;

use super::dot::{BitWidth, Codes, Dot, QuadDot, Sums};
use super::fearless::Fearless;
use super::vector::{LANES, Simd, Words};
use crate::quantized::STEPS;

/// The vectors that every processor of this architecture has.
pub type Baseline = Fearless<baseline::Level>;

#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
mod baseline {
    pub use fearless_simd::Sse2 as Level;
    use fearless_simd::f32x16;
    use fearless_simd::prelude::SimdFloat;

    use crate::cpu::isa::fearless::FearlessLevel;

    pub const MAX_ROWS: usize = 1;

    pub fn detect() -> Level {
        fearless_simd::Level::new()
            .as_sse2()
            .expect("Rust assumes SSE2")
    }

    impl FearlessLevel for Level {
        const REGISTERS: usize = 4;

        /// SSE2 has no such instruction, and the emulation is too long to inline.
        #[inline(never)]
        fn fused_mul_add(a: f32x16<Self>, b: f32x16<Self>, c: f32x16<Self>) -> f32x16<Self> {
            a.mul_add_precise(b, c)
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod baseline {
    pub use fearless_simd::Neon as Level;

    pub const MAX_ROWS: usize = 2;

    pub fn detect() -> Level {
        fearless_simd::Level::new()
            .as_neon()
            .expect("Rust assumes NEON")
    }
}

#[cfg(not(any(target_arch = "x86", target_arch = "x86_64", target_arch = "aarch64")))]
mod baseline {
    pub use fearless_simd::Fallback as Level;

    use crate::cpu::isa::fearless::FearlessLevel;

    pub const MAX_ROWS: usize = 2;

    pub fn detect() -> Level {
        Level::new()
    }

    impl FearlessLevel for Level {}
}

/// Dot products that run anywhere. The tests compare every other instruction set with these.
#[derive(Clone, Copy, Debug)]
pub struct Portable(Baseline);

impl Portable {
    pub fn new() -> Self {
        Self(Fearless(baseline::detect()))
    }

    /// On x86-64, the kernels of all formats share one copy of this.
    #[cfg_attr(target_arch = "x86_64", inline(never))]
    #[cfg_attr(not(target_arch = "x86_64"), inline(always))]
    fn add_products_of_any_width<const ROWS: usize, const PANELS: usize>(
        self,
        sums: &mut Sums<Baseline, ROWS, PANELS>,
        codes: &Codes<Baseline, PANELS>,
        rows: [&[u32; STEPS]; ROWS],
        steps: Range<usize>,
        factors: Option<[Words<Baseline>; PANELS]>,
    ) {
        self.add_quads(sums, codes, rows, steps, factors);
    }
}

impl Dot for Portable {
    type Simd = Baseline;
    const BOUNDED_ROWS: usize = baseline::MAX_ROWS;
    const BYTE_ROWS: usize = baseline::MAX_ROWS;

    #[inline(always)]
    fn simd(self) -> Baseline {
        self.0
    }

    fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        self.0.enter(work)
    }

    #[inline(always)]
    fn add_int16_products(
        self,
        sum: Words<Baseline>,
        a: Words<Baseline>,
        b: Words<Baseline>,
    ) -> Words<Baseline> {
        let a: [[i16; 2]; LANES] = bytemuck::must_cast(a.to_array());
        let b: [[i16; 2]; LANES] = bytemuck::must_cast(b.to_array());
        let mut sums: [i32; LANES] = bytemuck::must_cast(sum.to_array());
        for ((sum, a), b) in sums.iter_mut().zip(a).zip(b) {
            // Lanes whose results are not used may hold anything, so these wrap as instructions do.
            *sum = sum.wrapping_add(i32::from(a[0]) * i32::from(b[0]));
            *sum = sum.wrapping_add(i32::from(a[1]) * i32::from(b[1]));
        }
        self.0.words(bytemuck::must_cast(sums))
    }

    #[inline(always)]
    fn add_byte_products<W: BitWidth, const ROWS: usize, const PANELS: usize>(
        self,
        sums: &mut Sums<Baseline, ROWS, PANELS>,
        codes: &Codes<Baseline, PANELS>,
        rows: [&[u32; STEPS]; ROWS],
        steps: Range<usize>,
        factors: Option<[Words<Baseline>; PANELS]>,
    ) {
        self.add_products_of_any_width(sums, codes, rows, steps, factors);
    }
}

impl QuadDot for Portable {
    /// Widens the even and the odd bytes to int16, and multiplies them as pairs.
    #[inline(always)]
    fn add_quad(self, sum: Words<Baseline>, codes: Words<Baseline>, x: u32) -> Words<Baseline> {
        const EVEN_BYTES: u32 = 0x00ff_00ff;
        let sign_extend = |byte: u8| u32::from(i16::from(byte.cast_signed()).cast_unsigned());
        let [x0, x1, x2, x3] = x.to_le_bytes().map(sign_extend);
        let even_x = self.0.splat_word(x0 | x2 << 16);
        let odd_x = self.0.splat_word(x1 | x3 << 16);
        let sum = self.add_int16_products(sum, codes & EVEN_BYTES, even_x);
        self.add_int16_products(sum, codes >> 8 & EVEN_BYTES, odd_x)
    }
}
