//! The vectors that `fearless_simd` has, and dot products in plain Rust.

use std::ops::Range;

use fearless_simd::prelude::{Select, SimdBase, SimdFloat, SimdInt};
use fearless_simd::{Bytes, f32x16, i32x16, u16x32, u32x16};

use super::dot::{Quads, Sums};
use super::{Codes, Dot, LANES, Simd, Vectors, Words};
use crate::quantized::STEPS;

#[derive(Clone, Copy, Debug)]
pub struct Fearless<S>(pub(super) S);

/// What every processor of this architecture has.
#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
pub type Baseline = Fearless<fearless_simd::Sse2>;
#[cfg(target_arch = "aarch64")]
pub type Baseline = Fearless<fearless_simd::Neon>;
#[cfg(not(any(target_arch = "x86", target_arch = "x86_64", target_arch = "aarch64")))]
pub type Baseline = Fearless<fearless_simd::Fallback>;

impl From<Baseline> for Vectors {
    fn from(simd: Baseline) -> Self {
        Self::Baseline(simd)
    }
}

macro_rules! binary {
    ($lanes:ident: $($name:ident $a:ident $b:ident $result:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, a: Self::Raw, b: Self::Raw) -> Self::Raw {
            let ($a, $b): ($lanes<S>, $lanes<S>) = (a.bitcast(), b.bitcast());
            $result.bitcast()
        }
    )*};
}

impl<S: fearless_simd::Simd> Simd for Fearless<S> {
    type Raw = u32x16<S>;
    const REGISTERS: usize = 8;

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

    binary! { f32x16:
        add_f32 a b a + b;
        sub_f32 a b a - b;
        mul_f32 a b a * b;
        div_f32 a b a / b;
        min_f32 a b a.min(b);
        max_f32 a b a.max(b);
    }

    binary! { u16x32:
        add_u16 a b a + b;
        mul_u16 a b a * b;
    }

    binary! { u32x16:
        add_u32 a b a + b;
        sub_u32 a b a - b;
        mul_u32 a b a * b;
        max_u32 a b a.max(b);
        and a b a & b;
        or a b a | b;
        xor a b a ^ b;
    }

    #[inline(always)]
    fn mul_add_f32(self, a: Self::Raw, b: Self::Raw, c: Self::Raw) -> Self::Raw {
        let (a, b, c): (f32x16<S>, f32x16<S>, f32x16<S>) = (a.bitcast(), b.bitcast(), c.bitcast());
        a.mul_add_precise(b, c).bitcast()
    }

    #[inline(always)]
    fn select_less_f32(
        self,
        [a, b]: [Self::Raw; 2],
        [then, otherwise]: [Self::Raw; 2],
    ) -> Self::Raw {
        a.bitcast::<f32x16<S>>()
            .simd_lt(b.bitcast::<f32x16<S>>())
            .select(then, otherwise)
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
        a.bitcast::<i32x16<S>>().to_float::<f32x16<S>>().bitcast()
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16], a: Self::Raw) -> Self::Raw {
        #[cfg(target_arch = "x86_64")]
        if self.0.level().as_avx2().is_some() {
            use std::arch::x86_64::{__m256i, _mm256_broadcastsi128_si256, _mm256_shuffle_epi8};
            let [low, high]: [__m256i; 2] = bytemuck::must_cast(a.to_array());
            // SAFETY: the level is AVX2.
            let found = unsafe {
                let table = _mm256_broadcastsi128_si256(bytemuck::must_cast(table));
                [
                    _mm256_shuffle_epi8(table, low),
                    _mm256_shuffle_epi8(table, high),
                ]
            };
            return self.pack(bytemuck::must_cast(found));
        }
        #[cfg(target_arch = "aarch64")]
        return self.pack(super::arm::look_up(table, a.to_array()));
        #[cfg(not(target_arch = "aarch64"))]
        {
            let bytes: [u8; 4 * LANES] = bytemuck::must_cast(a.to_array());
            self.pack(bytemuck::must_cast(
                bytes.map(|byte| table[usize::from(byte & 15)]),
            ))
        }
    }

    #[inline(always)]
    fn f16_to_f32(self, halves: [u16; LANES]) -> Self::Raw {
        #[cfg(target_arch = "x86_64")]
        if self.0.level().as_avx2().is_some() {
            use std::arch::x86_64::{__m128i, _mm256_cvtph_ps};
            let [low, high]: [__m128i; 2] = bytemuck::must_cast(halves);
            // SAFETY: the AVX2 level includes F16C.
            let wide = unsafe { [_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)] };
            return self.pack(bytemuck::must_cast(wide));
        }
        #[cfg(target_arch = "aarch64")]
        return self.pack(super::arm::widen_f16(halves));
        #[cfg(not(target_arch = "aarch64"))]
        {
            let words = self.words(halves.map(u32::from));
            // Infinities and NaN keep their exponent of all ones.
            let beyond = ((((words & 0x7fff) + 0x400) >> 15) * 0xff) << 23;
            (words.widen_f16().bits() | beyond).0
        }
    }
}

/// Runs anywhere, and is what the tests compare the others with.
#[derive(Clone, Copy, Debug)]
pub struct Portable(Baseline);

impl Portable {
    pub fn new() -> Self {
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        let baseline = fearless_simd::Level::new()
            .as_sse2()
            .expect("Rust assumes SSE2");
        #[cfg(target_arch = "aarch64")]
        let baseline = fearless_simd::Level::new()
            .as_neon()
            .expect("Rust assumes NEON");
        #[cfg(not(any(target_arch = "x86", target_arch = "x86_64", target_arch = "aarch64")))]
        let baseline = fearless_simd::Fallback::new();
        Self(Fearless(baseline))
    }
}

impl Dot for Portable {
    type Simd = Baseline;

    #[inline(always)]
    fn simd(self) -> Baseline {
        self.0
    }

    fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        self.0.enter(work)
    }

    #[inline(always)]
    fn pairs(
        self,
        sum: Words<Baseline>,
        a: Words<Baseline>,
        b: Words<Baseline>,
    ) -> Words<Baseline> {
        let [a, b]: [[[i16; 2]; LANES]; 2] = bytemuck::must_cast([a.to_array(), b.to_array()]);
        let mut sums: [i32; LANES] = bytemuck::must_cast(sum.to_array());
        for ((sum, a), b) in sums.iter_mut().zip(a).zip(b) {
            // Lanes whose results are not used may hold anything, so these wrap as instructions do.
            *sum = sum.wrapping_add(i32::from(a[0]) * i32::from(b[0]));
            *sum = sum.wrapping_add(i32::from(a[1]) * i32::from(b[1]));
        }
        self.0.words(bytemuck::must_cast(sums))
    }

    #[inline(always)]
    fn bytes<const BITS: usize, const ROWS: usize, const PANELS: usize>(
        self,
        sums: &mut Sums<Baseline, ROWS, PANELS>,
        codes: &Codes<Baseline, PANELS>,
        rows: [&[u32; STEPS]; ROWS],
        steps: Range<usize>,
        factors: Option<[Words<Baseline>; PANELS]>,
    ) {
        self.by_quads(sums, codes, rows, steps, factors);
    }
}

impl Quads for Portable {
    #[inline(always)]
    fn quads(self, sum: Words<Baseline>, codes: Words<Baseline>, x: u32) -> Words<Baseline> {
        let [a, b, c, d] = x
            .to_le_bytes()
            .map(|byte| u32::from(i16::from(byte as i8) as u16));
        let sum = self.pairs(sum, codes & 0x00ff_00ff, self.0.splat_word(a | c << 16));
        self.pairs(
            sum,
            codes >> 8 & 0x00ff_00ff,
            self.0.splat_word(b | d << 16),
        )
    }
}
