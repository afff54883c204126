//! AVX-512, where a vector of 16 lanes is one register.
//!
//! `fearless_simd`'s AVX-512 needs Ice Lake or later, so this implementation is our own.

use std::arch::asm;
use std::arch::x86_64::*;

use bytemuck::must_cast;

use super::integer_ops::{IntegerOps, integer_instructions};
use crate::cpu::isa::vector::{LANES, Simd, Words};

/// AVX-512 F, BW, DQ and VL, which all its processors since Skylake have.
#[derive(Clone, Copy, Debug)]
pub struct Avx512(());

/// Implements methods that are a single instruction.
macro_rules! instructions {
    ($($name:ident($($operand:ident),*) => $instruction:ident,)*) => {$(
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
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        fn with_avx512<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: only `detect` makes a token, after it has found these features.
        unsafe { with_avx512(work) }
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
        add_f32(a, b) => _mm512_add_ps,
        sub_f32(a, b) => _mm512_sub_ps,
        mul_f32(a, b) => _mm512_mul_ps,
        div_f32(a, b) => _mm512_div_ps,
        min_f32(a, b) => _mm512_min_ps,
        max_f32(a, b) => _mm512_max_ps,
        mul_add_f32(a, b, c) => _mm512_fmadd_ps,
        add_u32(a, b) => _mm512_add_epi32,
        sub_u32(a, b) => _mm512_sub_epi32,
        mul_u32(a, b) => _mm512_mullo_epi32,
        max_u32(a, b) => _mm512_max_epu32,
        add_u16(a, b) => _mm512_add_epi16,
        mul_u16(a, b) => _mm512_mullo_epi16,
        and(a, b) => _mm512_and_epi32,
        or(a, b) => _mm512_or_epi32,
        xor(a, b) => _mm512_xor_epi32,
        i32_to_f32(a) => _mm512_cvtepi32_ps,
    }

    #[inline(always)]
    fn select_less_f32(self, a: __m512i, b: __m512i, then: __m512i, otherwise: __m512i) -> __m512i {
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

impl IntegerOps for Avx512 {
    fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl");
        found.then_some(Self(()))
    }

    fn has_vnni() -> bool {
        is_x86_feature_detected!("avx512vnni")
    }

    #[inline(always)]
    unsafe fn enter_vnni<T>(self, work: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        fn with_avx512_vnni<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: `self` proves AVX-512, and the caller proves VNNI.
        unsafe { with_avx512_vnni(work) }
    }

    integer_instructions! {
        registers: [__m512i; 1],
        { madd_u8_i8(a, b) => _mm512_maddubs_epi16 }
        { madd_i16(a, b) => _mm512_madd_epi16 }
        { compute_now(sum) => opaque }
        unsafe { vnni_i16(sum, a, b) => _mm512_dpwssd_epi32 }
        unsafe { vnni_u8_i8(sum, a, b) => _mm512_dpbusd_epi32 }
    }
}

/// Returns its operand in a way that the compiler cannot see through.
#[target_feature(enable = "avx512f")]
#[inline]
fn opaque(mut sum: __m512i) -> __m512i {
    // SAFETY: this holds no instruction. It is not `pure`, so that it stays where it is.
    unsafe { asm!("/* {} */", inout(zmm_reg) sum, options(nomem, nostack, preserves_flags)) };
    sum
}
