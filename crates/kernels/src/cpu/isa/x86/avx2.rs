//! AVX2, where a vector of 16 lanes takes two registers.

use std::arch::asm;
use std::arch::x86_64::*;

use bytemuck::must_cast;

use super::integer_ops::{IntegerOps, integer_instructions};
use crate::cpu::isa::fearless::{Fearless, FearlessLevel};
use crate::cpu::isa::vector::{LANES, Simd, Words};

/// AVX2 with FMA and F16C.
pub type Avx2 = Fearless<fearless_simd::Avx2>;

impl FearlessLevel for fearless_simd::Avx2 {
    #[inline(always)]
    fn look_up_bytes(self, table: [u8; 16], words: [u32; LANES]) -> [u32; LANES] {
        let [low, high]: [__m256i; 2] = must_cast(words);
        // SAFETY: `self` proves AVX2.
        let entries = unsafe {
            let table = _mm256_broadcastsi128_si256(must_cast(table));
            [
                _mm256_shuffle_epi8(table, low),
                _mm256_shuffle_epi8(table, high),
            ]
        };
        must_cast(entries)
    }

    #[inline(always)]
    fn widen_halves(self, halves: [u16; LANES]) -> [u32; LANES] {
        let [low, high]: [__m128i; 2] = must_cast(halves);
        // SAFETY: `self` proves the AVX2 level, which includes F16C.
        let wide = unsafe { [_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)] };
        must_cast(wide)
    }
}

impl IntegerOps for Avx2 {
    fn detect() -> Option<Self> {
        fearless_simd::Level::new().as_avx2().map(Fearless)
    }

    fn has_vnni() -> bool {
        is_x86_feature_detected!("avxvnni")
    }

    #[inline(always)]
    unsafe fn enter_vnni<T>(self, work: impl FnOnce() -> T) -> T {
        // These must include every feature of `fearless_simd`'s level, or its code is not inlined.
        #[target_feature(
            enable = "avx2,bmi1,bmi2,cmpxchg16b,f16c,fma,fxsr,lzcnt,movbe,popcnt,xsave,avxvnni"
        )]
        fn with_avx_vnni<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: `self` proves the AVX2 level, and the caller proves VNNI.
        unsafe { with_avx_vnni(work) }
    }

    integer_instructions! {
        registers: [__m256i; 2],
        { madd_u8_i8(a, b) => _mm256_maddubs_epi16 }
        { madd_i16(a, b) => _mm256_madd_epi16 }
        { compute_now(sum) => opaque }
        unsafe { vnni_i16(sum, a, b) => _mm256_dpwssd_avx_epi32 }
        unsafe { vnni_u8_i8(sum, a, b) => _mm256_dpbusd_avx_epi32 }
    }
}

/// Returns its operand in a way that the compiler cannot see through.
#[target_feature(enable = "avx2")]
#[inline]
fn opaque(mut sum: __m256i) -> __m256i {
    // SAFETY: this holds no instruction. It is not `pure`, so that it stays where it is.
    unsafe { asm!("/* {} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags)) };
    sum
}
