//! The dot products of a block's unsigned codes with signed bytes. They are integers below 2²⁴, and
//! so exact in any order and with any instructions.

#![allow(clippy::needless_range_loop, reason = "constant ranges keep values in registers")]

use fearless_simd::prelude::*;

use crate::quantized::{BLOCK, STEPS};

/// For each step of a block, and each of a panel's two vectors, four bytes a lane.
type Words<S> = [[<S as Simd>::u32s; 2]; STEPS];

/// Whether the processor has an integer dot product. Otherwise floats stand in.
#[inline(always)]
pub(super) fn is_native<S: Simd>(_: S) -> bool {
    cfg!(target_arch = "x86_64") && S::f32s::LEN >= 8
}

#[inline(always)]
pub(super) fn to_float<S: Simd>(integers: S::u32s) -> S::f32s {
    integers.bitcast::<S::i32s>().to_float()
}

#[inline(always)]
pub(super) fn widen<S: Simd>(simd: S, codes: &Words<S>) -> [[S::f32s; 2]; BLOCK] {
    let mut floats = [[S::f32s::splat(simd, 0.0); 2]; BLOCK];
    for input in 0..BLOCK {
        for vector in 0..2 {
            let code = (codes[input / 4][vector] >> (input % 4 * 8) as u32) & 255;
            floats[input][vector] = to_float::<S>(code);
        }
    }
    floats
}

#[inline(always)]
pub(super) fn of_floats<S: Simd>(simd: S, codes: &[[S::f32s; 2]], x: &[f32]) -> [S::f32s; 2] {
    let mut sums = [[S::f32s::splat(simd, 0.0); 4]; 2];
    for (input, (codes, &x)) in codes.iter().zip(x).enumerate() {
        for vector in 0..2 {
            sums[vector][input % 4] = codes[vector].mul_add(x, sums[vector][input % 4]);
        }
    }
    let [a, b] = sums;
    [(a[0] + a[1]) + (a[2] + a[3]), (b[0] + b[1]) + (b[2] + b[3])]
}

/// Codes of `BITS` bits, ready for the processor's dot product.
pub(super) struct Codes<S: Simd, const BITS: usize> {
    /// Whole bytes would overflow AVX2's 16-bit sums, so there they are cut into nibbles.
    digits: [Words<S>; 2],
}

impl<S: Simd, const BITS: usize> Codes<S, BITS> {
    const DIGITS: usize = if BITS == 8 && S::u32s::LEN == 8 { 2 } else { 1 };

    #[inline(always)]
    pub fn new(bytes: Words<S>) -> Self {
        let mut digits = [bytes; 2];
        if Self::DIGITS == 2 {
            for step in 0..STEPS {
                for vector in 0..2 {
                    digits[0][step][vector] = bytes[step][vector] & 0x0f0f_0f0f;
                    digits[1][step][vector] = (bytes[step][vector] >> 4) & 0x0f0f_0f0f;
                }
            }
        }
        Self { digits }
    }

    /// The products with each row of `x`, over `steps` steps from `first` on.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub fn times<const ROWS: usize>(
        &self,
        simd: S,
        x: [&[u32; STEPS]; ROWS],
        first: usize,
        steps: usize,
    ) -> [[S::f32s; 2]; ROWS] {
        use std::arch::x86_64::*;

        let mut sums = [[S::u32s::splat(simd, 0); 2]; ROWS];
        macro_rules! raw {
            ($vector:expr) => {
                std::mem::transmute_copy(&$vector)
            };
        }
        // SAFETY: 16 lanes mean the AVX-512 level, which includes VNNI, and 8 lanes mean AVX2. Each
        // branch takes vectors for registers of just that many lanes.
        unsafe {
            if S::u32s::LEN == 16 {
                for step in first..first + steps {
                    for row in 0..ROWS {
                        let x = _mm512_set1_epi32(x[row][step] as i32);
                        for vector in 0..2 {
                            let (sum, codes) = (sums[row][vector], self.digits[0][step][vector]);
                            sums[row][vector] =
                                raw!(_mm512_dpbusd_epi32(raw!(sum), raw!(codes), x));
                        }
                    }
                }
            } else {
                assert_eq!(S::u32s::LEN, 8);
                // This many steps fit in 16-bit sums.
                let run = steps.min(128 >> (BITS / Self::DIGITS));
                for turn in 0..Self::DIGITS * steps / run {
                    let (digit, start) = (turn % Self::DIGITS, first + turn / Self::DIGITS * run);
                    let mut pairs = [[_mm256_setzero_si256(); 2]; ROWS];
                    for step in start..start + run {
                        for row in 0..ROWS {
                            let x = _mm256_set1_epi32(x[row][step] as i32);
                            for vector in 0..2 {
                                let products =
                                    _mm256_maddubs_epi16(raw!(self.digits[digit][step][vector]), x);
                                let sum = _mm256_add_epi16(pairs[row][vector], products);
                                pairs[row][vector] = if ROWS > 1 { in_order(sum) } else { sum };
                            }
                        }
                    }
                    for row in 0..ROWS {
                        for vector in 0..2 {
                            let wide = _mm256_madd_epi16(
                                pairs[row][vector],
                                _mm256_set1_epi16(1 << (4 * digit)),
                            );
                            sums[row][vector] =
                                raw!(_mm256_add_epi32(raw!(sums[row][vector]), wide));
                        }
                    }
                }
            }
        }
        let mut floats = [[S::f32s::splat(simd, 0.0); 2]; ROWS];
        for row in 0..ROWS {
            floats[row] = [to_float::<S>(sums[row][0]), to_float::<S>(sums[row][1])];
        }
        floats
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub fn times<const ROWS: usize>(
        &self,
        _: S,
        _: [&[u32; STEPS]; ROWS],
        _: usize,
        _: usize,
    ) -> [[S::f32s; 2]; ROWS] {
        unreachable!("only x86-64 has a dot product")
    }
}

/// Keeps the compiler from regrouping sums, which would need more than 16 registers.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
fn in_order(mut sum: std::arch::x86_64::__m256i) -> std::arch::x86_64::__m256i {
    // SAFETY: this holds no instruction.
    unsafe { std::arch::asm!("/* {} */", inout(ymm_reg) sum, options(nostack, preserves_flags)) };
    sum
}
