//! NEON with `sdot`, and with i8mm's `smmla`. Stable Rust has intrinsics for neither.

#![allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep values in registers"
)]

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
use std::ops::Range;

use bytemuck::must_cast;

use super::dot::{Quads, Sums, each_step};
use super::portable::{Baseline as Neon, Portable};
use super::{Codes, Dot, LANES, Simd, Words};
use crate::quantized::STEPS;

type Registers = [int32x4_t; 4];

#[derive(Clone, Copy, Debug)]
pub struct NeonDot<const I8MM: bool>(Portable);

#[inline(always)]
pub(super) fn widen_f16(halves: [u16; LANES]) -> [u32; LANES] {
    let halves: [uint16x8_t; 2] = must_cast(halves);
    let mut wide: [[uint32x4_t; 2]; 2] = bytemuck::Zeroable::zeroed();
    for (halves, [low, high]) in halves.into_iter().zip(&mut wide) {
        // SAFETY: all of AArch64 has these, and they touch only their operands.
        unsafe {
            asm!(
                "fcvtl {low:v}.4s, {halves:v}.4h",
                "fcvtl2 {high:v}.4s, {halves:v}.8h",
                low = out(vreg) *low, high = lateout(vreg) *high, halves = in(vreg) halves,
                options(pure, nomem, nostack),
            );
        }
    }
    must_cast(wide)
}

#[inline(always)]
pub(super) fn look_up(table: [u8; 16], words: [u32; LANES]) -> [u32; LANES] {
    let mut registers: [uint8x16_t; 4] = must_cast(words);
    for bytes in &mut registers {
        // SAFETY: all of AArch64 has NEON.
        *bytes = unsafe { vqtbl1q_u8(must_cast(table), *bytes) };
    }
    must_cast(registers)
}

macro_rules! accumulating {
    ($name:ident, $feature:literal, $instruction:literal) => {
        #[target_feature(enable = $feature)]
        #[inline]
        fn $name(mut sum: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
            // SAFETY: the feature is enabled, and the instruction touches only its operands.
            unsafe {
                asm!($instruction, inout(vreg) sum, in(vreg) a, in(vreg) b,
                    options(pure, nomem, nostack, preserves_flags));
            }
            sum
        }
    };
}
accumulating!(sdot, "dotprod", "sdot {:v}.4s, {:v}.16b, {:v}.16b");
accumulating!(smmla, "i8mm", "smmla {:v}.4s, {:v}.16b, {:v}.16b");

impl<const I8MM: bool> NeonDot<I8MM> {
    pub fn detect() -> Option<Self> {
        let found = is_aarch64_feature_detected!("dotprod")
            && (!I8MM || is_aarch64_feature_detected!("i8mm"));
        found.then(|| Self(Portable::new()))
    }

    /// The products of two rows. `smmla` takes eight inputs of two rows and of two outputs.
    #[inline(always)]
    fn two_rows<const PANELS: usize>(
        self,
        codes: &Codes<Neon, PANELS>,
        panel: usize,
        rows: [&[u32; STEPS]; 2],
        steps: Range<usize>,
    ) -> [Words<Neon>; 2] {
        assert!(I8MM);
        let mut squares: [[int32x4_t; 2]; 4] = bytemuck::Zeroable::zeroed();
        each_step!(step in steps => if step.is_multiple_of(2) {
            let next = step | 1;
            let x = must_cast([rows[0][step], rows[0][next], rows[1][step], rows[1][next]]);
            let [first, second]: [Registers; 2] =
                must_cast([codes[step][panel].to_array(), codes[next][panel].to_array()]);
            for (at, [low, high]) in squares.iter_mut().enumerate() {
                // SAFETY: `self` proves i8mm, as asserted above.
                unsafe {
                    *low = smmla(*low, x, vzip1q_s32(first[at], second[at]));
                    *high = smmla(*high, x, vzip2q_s32(first[at], second[at]));
                }
            }
        });
        let mut by_row: [[int64x2_t; 4]; 2] = bytemuck::Zeroable::zeroed();
        for at in 0..4 {
            let [low, high]: [int64x2_t; 2] = must_cast(squares[at]);
            // SAFETY: all of AArch64 has NEON.
            (by_row[0][at], by_row[1][at]) =
                unsafe { (vzip1q_s64(low, high), vzip2q_s64(low, high)) };
        }
        [
            self.simd().words(must_cast(by_row[0])),
            self.simd().words(must_cast(by_row[1])),
        ]
    }
}

impl<const I8MM: bool> Quads for NeonDot<I8MM> {
    #[inline(always)]
    fn quads(self, sum: Words<Neon>, codes: Words<Neon>, x: u32) -> Words<Neon> {
        let [mut sums, codes]: [Registers; 2] = must_cast([sum.to_array(), codes.to_array()]);
        for at in 0..4 {
            // SAFETY: `self` proves `sdot`.
            sums[at] = unsafe { sdot(sums[at], codes[at], vdupq_n_s32(x as i32)) };
        }
        self.simd().words(must_cast(sums))
    }
}

impl<const I8MM: bool> Dot for NeonDot<I8MM> {
    type Simd = Neon;
    const SIGNED_CODES: bool = true;

    #[inline(always)]
    fn simd(self) -> Neon {
        self.0.simd()
    }

    #[inline(never)]
    fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "dotprod")]
        fn with_sdot<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        #[target_feature(enable = "dotprod,i8mm")]
        fn with_i8mm<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: only `detect` makes a token, after it has found these features.
        unsafe {
            if I8MM {
                with_i8mm(work)
            } else {
                with_sdot(work)
            }
        }
    }

    #[inline(always)]
    fn pairs(self, sum: Words<Neon>, a: Words<Neon>, b: Words<Neon>) -> Words<Neon> {
        self.0.pairs(sum, a, b)
    }

    #[inline(always)]
    fn bytes<const BITS: usize, const ROWS: usize, const PANELS: usize>(
        self,
        sums: &mut Sums<Neon, ROWS, PANELS>,
        codes: &Codes<Neon, PANELS>,
        rows: [&[u32; STEPS]; ROWS],
        steps: Range<usize>,
        factors: Option<[Words<Neon>; PANELS]>,
    ) {
        if const { !I8MM || ROWS % 2 == 1 } {
            return self.by_quads(sums, codes, rows, steps, factors);
        }
        for pair in 0..ROWS / 2 {
            for panel in 0..PANELS {
                let dots = self.two_rows(
                    codes,
                    panel,
                    [rows[2 * pair], rows[2 * pair + 1]],
                    steps.clone(),
                );
                for (sums, dots) in sums[2 * pair..].iter_mut().zip(dots) {
                    sums[panel] =
                        sums[panel] + factors.map_or(dots, |factors| dots * factors[panel]);
                }
            }
        }
    }
}
