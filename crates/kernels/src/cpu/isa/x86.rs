//! AVX2 and AVX-512, each with VNNI and without. `fearless_simd`'s AVX-512 starts at Ice Lake, so
//! these vectors are our own.

#![allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep values in registers"
)]

use std::arch::asm;
use std::arch::x86_64::*;
use std::ops::Range;

use bytemuck::must_cast;

use super::dot::{Quads, Sums, each_step};
use super::portable::Fearless;
use super::{BoundedBlock, Codes, Dot, LANES, Line, Simd, Vectors, Words};
use crate::quantized::STEPS;

pub type Avx2 = Fearless<fearless_simd::Avx2>;

/// AVX-512 F, BW, DQ and VL, which all its processors since Skylake have.
#[derive(Clone, Copy, Debug)]
pub struct Avx512(());

#[derive(Clone, Copy, Debug)]
pub struct Avx2Dot<const VNNI: bool>(Avx2);

#[derive(Clone, Copy, Debug)]
pub struct Avx512Dot<const VNNI: bool>(Avx512);

impl From<Avx2> for Vectors {
    fn from(simd: Avx2) -> Self {
        Self::Avx2(simd)
    }
}

impl From<Avx512> for Vectors {
    fn from(simd: Avx512) -> Self {
        Self::Avx512(simd)
    }
}

impl<const VNNI: bool> Avx2Dot<VNNI> {
    pub fn detect() -> Option<Self> {
        let avx2 = fearless_simd::Level::new().as_avx2()?;
        (!VNNI || is_x86_feature_detected!("avxvnni")).then_some(Self(Fearless(avx2)))
    }
}

impl<const VNNI: bool> Avx512Dot<VNNI> {
    pub fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && (!VNNI || is_x86_feature_detected!("avx512vnni"));
        found.then_some(Self(Avx512(())))
    }
}

/// Calls `work` with these features, which the token at hand must prove.
macro_rules! with_features {
    ($features:literal, $work:expr) => {{
        #[target_feature(enable = $features)]
        fn entered<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: only `detect` makes a token, after it has found these features.
        unsafe { entered($work) }
    }};
}

/// Methods that are one instruction, on operands of the same bits.
macro_rules! instructions {
    ($($name:ident($($operand:ident),*) $instruction:ident;)*) => {$(
        #[inline(always)]
        fn $name(self, $($operand: __m512i),*) -> __m512i {
            // SAFETY: `self` proves AVX-512.
            must_cast(unsafe { $instruction($(must_cast($operand)),*) })
        }
    )*};
}

impl Simd for Avx512 {
    type Raw = __m512i;
    const REGISTERS: usize = 32;

    #[inline(never)]
    fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        with_features!("avx512f,avx512bw,avx512dq,avx512vl", work)
    }

    #[inline(always)]
    fn pack(self, lanes: [u32; LANES]) -> __m512i {
        must_cast(lanes)
    }

    #[inline(always)]
    fn unpack(self, a: __m512i) -> [u32; LANES] {
        must_cast(a)
    }

    #[inline(always)]
    fn broadcast(self, bits: u32) -> __m512i {
        // SAFETY: `self` proves AVX-512.
        unsafe { _mm512_set1_epi32(bits as i32) }
    }

    instructions! {
        add_f32(a, b) _mm512_add_ps;
        sub_f32(a, b) _mm512_sub_ps;
        mul_f32(a, b) _mm512_mul_ps;
        div_f32(a, b) _mm512_div_ps;
        min_f32(a, b) _mm512_min_ps;
        max_f32(a, b) _mm512_max_ps;
        mul_add_f32(a, b, c) _mm512_fmadd_ps;
        add_u32(a, b) _mm512_add_epi32;
        sub_u32(a, b) _mm512_sub_epi32;
        mul_u32(a, b) _mm512_mullo_epi32;
        max_u32(a, b) _mm512_max_epu32;
        add_u16(a, b) _mm512_add_epi16;
        mul_u16(a, b) _mm512_mullo_epi16;
        and(a, b) _mm512_and_epi32;
        or(a, b) _mm512_or_epi32;
        xor(a, b) _mm512_xor_epi32;
        i32_to_f32(a) _mm512_cvtepi32_ps;
    }

    #[inline(always)]
    fn select_less_f32(self, [a, b]: [__m512i; 2], [then, otherwise]: [__m512i; 2]) -> __m512i {
        // SAFETY: `self` proves AVX-512.
        unsafe {
            let less = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(must_cast(a), must_cast(b));
            _mm512_mask_blend_epi32(less, otherwise, then)
        }
    }

    #[inline(always)]
    fn shl(self, a: __m512i, places: u32) -> __m512i {
        // SAFETY: `self` proves AVX-512.
        unsafe { _mm512_sllv_epi32(a, self.broadcast(places)) }
    }

    #[inline(always)]
    fn shr(self, a: __m512i, places: u32) -> __m512i {
        // SAFETY: `self` proves AVX-512.
        unsafe { _mm512_srlv_epi32(a, self.broadcast(places)) }
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16], a: __m512i) -> __m512i {
        // SAFETY: `self` proves AVX-512.
        unsafe { _mm512_shuffle_epi8(_mm512_broadcast_i32x4(must_cast(table)), a) }
    }

    #[inline(always)]
    fn f16_to_f32(self, halves: [u16; LANES]) -> __m512i {
        // SAFETY: `self` proves AVX-512.
        must_cast(unsafe { _mm512_cvtph_ps(must_cast(halves)) })
    }
}

/// The integer instructions of one width. Those of VNNI panic without it.
trait Integers: Quads {
    fn madd_u8_i8(self, a: Words<Self::Simd>, b: Words<Self::Simd>) -> Words<Self::Simd>;
    fn madd_i16(self, a: Words<Self::Simd>, b: Words<Self::Simd>) -> Words<Self::Simd>;
    fn vnni_i16(
        self,
        sum: Words<Self::Simd>,
        a: Words<Self::Simd>,
        b: Words<Self::Simd>,
    ) -> Words<Self::Simd>;
    fn vnni_u8_i8(
        self,
        sum: Words<Self::Simd>,
        a: Words<Self::Simd>,
        b: Words<Self::Simd>,
    ) -> Words<Self::Simd>;
    /// Keeps the compiler from regrouping or postponing sums, which would need more registers than there are.
    fn in_order(self, sum: Words<Self::Simd>) -> Words<Self::Simd>;

    /// [`Dot::bytes`] with VNNI, for nibbles. Four steps' sums fit in 16 bits, where one
    /// instruction scales and adds them.
    #[inline(always)]
    fn by_short_quads<const ROWS: usize, const PANELS: usize>(
        self,
        sums: &mut Sums<Self::Simd, ROWS, PANELS>,
        codes: &Codes<Self::Simd, PANELS>,
        rows: [&[u32; STEPS]; ROWS],
        steps: Range<usize>,
        factors: [Words<Self::Simd>; PANELS],
    ) {
        let (zero, mut dots) = (self.simd().splat_word(0), *sums);
        each_step!(step in steps => for row in 0..ROWS {
            for panel in 0..PANELS {
                let (done, dot) = (step - steps.start, &mut dots[row][panel]);
                *dot = self.quads(if done % 4 == 0 { zero } else { *dot }, codes[step][panel], rows[row][step]);
                if done % 4 == 3 || step + 1 == steps.end {
                    sums[row][panel] = self.vnni_i16(sums[row][panel], *dot, factors[panel] & 0xffff);
                }
            }
        });
    }

    /// [`Dot::bounded_bytes`]. Without VNNI, four steps are summed in 16 bits. Those sums wrap on
    /// the way, and the bounds make them right at the end.
    #[inline(always)]
    fn bounded<const VNNI: bool, const ROWS: usize, const PANELS: usize>(
        self,
        sums: &mut Sums<Self::Simd, ROWS, PANELS>,
        codes: [&[Line; STEPS]; PANELS],
        rows: [&BoundedBlock; ROWS],
    ) {
        let simd = self.simd();
        let ones = simd.splat_word(0x0001_0001);
        let mut halves = *sums;
        let steps = 0..STEPS;
        each_step!(step in steps => {
            let mut weights = sums[0];
            for panel in 0..PANELS {
                weights[panel] = simd.line(&codes[panel][step]);
            }
            for row in 0..ROWS {
                let x = rows[row].bytes[step];
                for panel in 0..PANELS {
                    let sum = &mut sums[row][panel];
                    if VNNI {
                        *sum = self.quads(*sum, weights[panel], x);
                        continue;
                    }
                    let half = &mut halves[row][panel];
                    if step.is_multiple_of(4) {
                        *half = simd.splat_word(rows[row].starts[step / 4]);
                    }
                    let products = self.madd_u8_i8(weights[panel], simd.splat_word(x));
                    *half = self.in_order(half.add_halves(products));
                    if step % 4 == 3 {
                        *sum = self.in_order(*sum + self.madd_i16(*half, ones));
                    }
                }
            }
            // Hoisting the next step's weights would push sums out of the registers.
            std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
        });
    }

    /// [`Dot::bytes`] without VNNI: products are summed in 16 bits for as many steps as fit.
    #[inline(always)]
    fn by_halves<const BITS: usize, const ROWS: usize, const PANELS: usize>(
        self,
        sums: &mut Sums<Self::Simd, ROWS, PANELS>,
        codes: &Codes<Self::Simd, PANELS>,
        rows: [&[u32; STEPS]; ROWS],
        steps: Range<usize>,
        factors: Option<[Words<Self::Simd>; PANELS]>,
    ) {
        let (simd, run) = (self.simd(), 128 >> BITS);
        let mut halves = *sums;
        each_step!(step in steps => {
            let done = step - steps.start;
            for row in 0..ROWS {
                let x = simd.splat_word(rows[row][step]);
                for panel in 0..PANELS {
                    let products = self.madd_u8_i8(codes[step][panel], x);
                    let half = &mut halves[row][panel];
                    *half = if done.is_multiple_of(run) { products } else { self.in_order(half.add_halves(products)) };
                }
            }
            if (done + 1).is_multiple_of(run) || step + 1 == steps.end {
                for panel in 0..PANELS {
                    let twice = match factors {
                        Some(factors) => factors[panel] & 0xffff | factors[panel] << 16,
                        None => simd.splat_word(0x0001_0001),
                    };
                    for row in 0..ROWS {
                        sums[row][panel] = sums[row][panel] + self.madd_i16(halves[row][panel], twice);
                    }
                }
            }
            if ROWS > 2 {
                // Hoisting the next step's operands would push sums out of the registers.
                std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
            }
        });
    }
}

/// Methods that are one instruction for each of a vector's registers.
macro_rules! by_register {
    ($register:ty, $count:literal, $($name:ident($($operand:ident),*) $instruction:ident if $needs:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($operand: Words<Self::Simd>),*) -> Words<Self::Simd> {
            assert!($needs);
            $(let $operand: [$register; $count] = must_cast($operand.to_array());)*
            let mut results: [$register; $count] = bytemuck::Zeroable::zeroed();
            for at in 0..$count {
                // SAFETY: `self` proves this width, and VNNI where that was just asserted.
                results[at] = unsafe { $instruction($($operand[at]),*) };
            }
            self.0.words(must_cast(results))
        }
    )*};
}

macro_rules! dot {
    ($token:ident, $simd:ty, $count:literal of $register:ty, $class:ident, $base:literal, $with_vnni:literal,
     $madd_u8_i8:ident, $madd_i16:ident, $vnni_i16:ident, $vnni_u8_i8:ident) => {
        const _: () = {
            #[target_feature(enable = $base)]
            #[inline]
            fn opaque(mut sum: $register) -> $register {
                // SAFETY: this holds no instruction. It is not `pure`, so that it stays where it is.
                unsafe { asm!("/* {} */", inout($class) sum, options(nomem, nostack, preserves_flags)) };
                sum
            }

            impl<const VNNI: bool> Integers for $token<VNNI> {
                by_register! { $register, $count,
                    madd_u8_i8(a, b) $madd_u8_i8 if true;
                    madd_i16(a, b) $madd_i16 if true;
                    vnni_i16(sum, a, b) $vnni_i16 if VNNI;
                    vnni_u8_i8(sum, a, b) $vnni_u8_i8 if VNNI;
                    in_order(sum) opaque if true;
                }
            }
        };

        impl<const VNNI: bool> Quads for $token<VNNI> {
            #[inline(always)]
            fn quads(self, sum: Words<$simd>, codes: Words<$simd>, x: u32) -> Words<$simd> {
                self.vnni_u8_i8(sum, codes, self.0.splat_word(x))
            }
        }

        impl<const VNNI: bool> Dot for $token<VNNI> {
            type Simd = $simd;
            const CENTRES_BOUNDED_CODES: bool = !VNNI;
            // Without VNNI, each row also has sums of 16 bits.
            const BOUNDED_ROWS: usize = match (<$simd>::REGISTERS, VNNI) {
                (32, true) => 12,
                (32, false) | (_, true) => 6,
                (_, false) => 4,
            };
            // AVX2's registers cannot hold a block's codes, so more rows share each load of them.
            const BYTE_ROWS: usize = if !VNNI && <$simd>::REGISTERS < 32 { 4 } else { 2 };

            #[inline(always)]
            fn simd(self) -> $simd {
                self.0
            }

            #[inline(never)]
            fn enter<T>(self, work: impl FnOnce() -> T) -> T {
                if VNNI { with_features!($with_vnni, work) } else { self.0.enter(work) }
            }

            #[inline(always)]
            fn pairs(self, sum: Words<$simd>, a: Words<$simd>, b: Words<$simd>) -> Words<$simd> {
                if VNNI { self.vnni_i16(sum, a, b) } else { self.in_order(sum + self.madd_i16(a, b)) }
            }

            #[inline(always)]
            fn bounded_bytes<const ROWS: usize, const PANELS: usize>(
                self,
                sums: &mut Sums<$simd, ROWS, PANELS>,
                codes: [&[Line; STEPS]; PANELS],
                rows: [&BoundedBlock; ROWS],
            ) {
                self.bounded::<VNNI, ROWS, PANELS>(sums, codes, rows);
            }

            #[inline(always)]
            fn bytes<const BITS: usize, const ROWS: usize, const PANELS: usize>(
                self,
                sums: &mut Sums<$simd, ROWS, PANELS>,
                codes: &Codes<$simd, PANELS>,
                rows: [&[u32; STEPS]; ROWS],
                steps: Range<usize>,
                factors: Option<[Words<$simd>; PANELS]>,
            ) {
                if const { VNNI && BITS <= 4 } && let Some(factors) = factors {
                    self.by_short_quads(sums, codes, rows, steps, factors);
                } else if VNNI {
                    self.by_quads(sums, codes, rows, steps, factors);
                } else if const { BITS < 8 } {
                    self.by_halves::<BITS, ROWS, PANELS>(sums, codes, rows, steps, factors);
                } else {
                    // Whole bytes would overflow 16 bits at once, so each nibble goes alone.
                    let (mut low, mut high) = (*codes, *codes);
                    each_step!(step in steps => for panel in 0..PANELS {
                        low[step][panel] = codes[step][panel] & 0x0f0f_0f0f;
                        high[step][panel] = codes[step][panel] >> 4 & 0x0f0f_0f0f;
                    });
                    let sixteen = Some([self.0.splat_word(16); PANELS]);
                    self.by_halves::<4, ROWS, PANELS>(sums, &low, rows, steps.clone(), None);
                    self.by_halves::<4, ROWS, PANELS>(sums, &high, rows, steps, sixteen);
                }
            }
        }
    };
}

dot! {
    Avx2Dot, Avx2, 2 of __m256i, ymm_reg, "avx2",
    "avx2,bmi1,bmi2,cmpxchg16b,f16c,fma,fxsr,lzcnt,movbe,popcnt,xsave,avxvnni",
    _mm256_maddubs_epi16, _mm256_madd_epi16,
    _mm256_dpwssd_avx_epi32, _mm256_dpbusd_avx_epi32
}
dot! {
    Avx512Dot, Avx512, 1 of __m512i, zmm_reg, "avx512f",
    "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni",
    _mm512_maddubs_epi16, _mm512_madd_epi16,
    _mm512_dpwssd_epi32, _mm512_dpbusd_epi32
}
