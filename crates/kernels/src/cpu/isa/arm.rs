//! NEON with `sdot`, and with i8mm's `smmla`. Stable Rust has intrinsics for neither.

#![allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep values in registers"
)]

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
use std::ops::Range;

use bytemuck::{Zeroable, must_cast};

use super::dot::{BitWidth, Codes, Dot, QuadDot, Sums, each_step};
use super::fearless::FearlessLevel;
use super::portable::{Baseline as Neon, Portable};
use super::vector::{LANES, Simd, Words};
use crate::quantized::STEPS;

/// The registers that hold one vector of 16 lanes.
const REGISTERS_PER_VECTOR: usize = 4;
type Registers = [int32x4_t; REGISTERS_PER_VECTOR];

/// NEON with `sdot`, and perhaps with i8mm.
#[derive(Clone, Copy, Debug)]
pub struct NeonDot<const I8MM: bool>(Portable);

pub type Sdot = NeonDot<false>;
pub type I8mm = NeonDot<true>;

impl FearlessLevel for fearless_simd::Neon {
    #[inline(always)]
    fn look_up_bytes(self, table: [u8; 16], words: [u32; LANES]) -> [u32; LANES] {
        let mut registers: [uint8x16_t; REGISTERS_PER_VECTOR] = must_cast(words);
        for bytes in &mut registers {
            // SAFETY: all of AArch64 has NEON.
            *bytes = unsafe { vqtbl1q_u8(must_cast(table), *bytes) };
        }
        must_cast(registers)
    }

    #[inline(always)]
    fn widen_halves(self, halves: [u16; LANES]) -> [u32; LANES] {
        let halves: [uint16x8_t; 2] = must_cast(halves);
        let mut wide: [[uint32x4_t; 2]; 2] = Zeroable::zeroed();
        for (halves, [low, high]) in halves.into_iter().zip(&mut wide) {
            // SAFETY: all of AArch64 has these, and they touch only their operands.
            unsafe {
                asm!(
                    "fcvtl {low:v}.4s, {halves:v}.4h",
                    "fcvtl2 {high:v}.4s, {halves:v}.8h",
                    low = out(vreg) *low,
                    high = lateout(vreg) *high,
                    halves = in(vreg) halves,
                    options(pure, nomem, nostack),
                );
            }
        }
        must_cast(wide)
    }
}

/// Defines an intrinsic for an instruction that adds products of `a` and `b` to `sum`.
macro_rules! intrinsic {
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
intrinsic!(sdot, "dotprod", "sdot {:v}.4s, {:v}.16b, {:v}.16b");
intrinsic!(smmla, "i8mm", "smmla {:v}.4s, {:v}.16b, {:v}.16b");

impl<const I8MM: bool> NeonDot<I8MM> {
    pub fn detect() -> Option<Self> {
        let found = is_aarch64_feature_detected!("dotprod")
            && (!I8MM || is_aarch64_feature_detected!("i8mm"));
        found.then(|| Self(Portable::new()))
    }

    /// The dot products of two rows with one panel.
    ///
    /// `smmla` multiplies eight inputs of two rows by those of two outputs, for a 2 by 2 square of
    /// sums. So this takes two steps at a time, and sorts the squares by row at the end.
    #[inline(always)]
    fn dot_two_rows<const PANELS: usize>(
        self,
        codes: &Codes<Neon, PANELS>,
        panel: usize,
        rows: [&[u32; STEPS]; 2],
        steps: Range<usize>,
    ) -> [Words<Neon>; 2] {
        assert!(I8MM);
        let mut squares: [[int32x4_t; 2]; REGISTERS_PER_VECTOR] = Zeroable::zeroed();
        each_step!(step in steps => if step.is_multiple_of(2) {
            let next = step | 1;
            let x = must_cast([rows[0][step], rows[0][next], rows[1][step], rows[1][next]]);
            let first: Registers = must_cast(codes[step][panel].to_array());
            let second: Registers = must_cast(codes[next][panel].to_array());
            for (register, [low, high]) in squares.iter_mut().enumerate() {
                // SAFETY: `self` proves i8mm, as asserted above.
                unsafe {
                    *low = smmla(*low, x, vzip1q_s32(first[register], second[register]));
                    *high = smmla(*high, x, vzip2q_s32(first[register], second[register]));
                }
            }
        });

        let mut first_row: [int64x2_t; REGISTERS_PER_VECTOR] = Zeroable::zeroed();
        let mut second_row = first_row;
        for register in 0..REGISTERS_PER_VECTOR {
            let [low, high]: [int64x2_t; 2] = must_cast(squares[register]);
            // SAFETY: all of AArch64 has NEON.
            unsafe {
                first_row[register] = vzip1q_s64(low, high);
                second_row[register] = vzip2q_s64(low, high);
            }
        }
        let simd = self.simd();
        [
            simd.words(must_cast(first_row)),
            simd.words(must_cast(second_row)),
        ]
    }
}

impl<const I8MM: bool> QuadDot for NeonDot<I8MM> {
    #[inline(always)]
    fn add_quad(self, sum: Words<Neon>, codes: Words<Neon>, x: u32) -> Words<Neon> {
        let mut sums: Registers = must_cast(sum.to_array());
        let codes: Registers = must_cast(codes.to_array());
        for register in 0..REGISTERS_PER_VECTOR {
            // SAFETY: `self` proves `sdot`.
            sums[register] =
                unsafe { sdot(sums[register], codes[register], vdupq_n_s32(x as i32)) };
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
    fn add_int16_products(self, sum: Words<Neon>, a: Words<Neon>, b: Words<Neon>) -> Words<Neon> {
        self.0.add_int16_products(sum, a, b)
    }

    #[inline(always)]
    fn add_byte_products<W: BitWidth, const ROWS: usize, const PANELS: usize>(
        self,
        sums: &mut Sums<Neon, ROWS, PANELS>,
        codes: &Codes<Neon, PANELS>,
        rows: [&[u32; STEPS]; ROWS],
        steps: Range<usize>,
        factors: Option<[Words<Neon>; PANELS]>,
    ) {
        if const { !I8MM || ROWS % 2 == 1 } {
            self.add_quads(sums, codes, rows, steps, factors);
            return;
        }
        for pair in 0..ROWS / 2 {
            let two_rows = [rows[2 * pair], rows[2 * pair + 1]];
            for panel in 0..PANELS {
                let dots = self.dot_two_rows(codes, panel, two_rows, steps.clone());
                for (row_sums, dots) in sums[2 * pair..].iter_mut().zip(dots) {
                    let scaled = match factors {
                        Some(factors) => dots * factors[panel],
                        None => dots,
                    };
                    row_sums[panel] = row_sums[panel] + scaled;
                }
            }
        }
    }
}
