//! Integer dot products on x86.
//!
//! With VNNI, one instruction sums four products of bytes into 32 bits. Without it, products of
//! bytes are summed in 16 bits for as long as they fit, and only then widened.

#![allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep values in registers"
)]

use std::ops::Range;

use super::integer_ops::IntegerOps;
use crate::cpu::isa::dot::{BitWidth, Bits, BoundedBlock, Codes, Dot, QuadDot, Sums, each_step};
use crate::cpu::isa::vector::{Line, Words, keep_in_order};
use crate::quantized::STEPS;

/// Two int16 of 1. Multiplying by this adds a lane's two 16-bit sums into 32 bits.
const TWO_ONES: u32 = 0x0001_0001;
const LOW_NIBBLES: u32 = 0x0f0f_0f0f;
/// The steps whose sum fits in 16 bits, for bounded codes and for VNNI's sums of 4-bit codes.
const STEPS_IN_INT16: usize = 4;

/// The dot products of one width of register, with VNNI or without.
#[derive(Clone, Copy, Debug)]
pub struct X86Dot<S, const VNNI: bool>(S);

impl<S: IntegerOps, const VNNI: bool> X86Dot<S, VNNI> {
    pub fn detect() -> Option<Self> {
        let simd = S::detect()?;
        (!VNNI || S::has_vnni()).then_some(Self(simd))
    }

    /// [`Dot::add_byte_products`] with VNNI, for codes of up to 4 bits that have factors.
    ///
    /// The sum of four steps fits in 16 bits, so one instruction can scale it and add it.
    #[inline(always)]
    fn add_scaled_nibble_quads<const ROWS: usize, const PANELS: usize>(
        self,
        sums: &mut Sums<S, ROWS, PANELS>,
        codes: &Codes<S, PANELS>,
        rows: [&[u32; STEPS]; ROWS],
        steps: Range<usize>,
        factors: [Words<S>; PANELS],
    ) {
        let zero = self.0.splat_word(0);
        let mut dots = *sums;
        each_step!(step in steps => {
            let done = step - steps.start;
            let starts_run = done.is_multiple_of(STEPS_IN_INT16);
            let ends_run = (done + 1).is_multiple_of(STEPS_IN_INT16) || step + 1 == steps.end;
            for row in 0..ROWS {
                for panel in 0..PANELS {
                    let dot = &mut dots[row][panel];
                    let so_far = if starts_run { zero } else { *dot };
                    *dot = self.add_quad(so_far, codes[step][panel], rows[row][step]);
                    if ends_run {
                        let factor = factors[panel] & 0xffff;
                        sums[row][panel] = self.add_int16_products(sums[row][panel], *dot, factor);
                    }
                }
            }
        });
    }

    /// [`Dot::add_byte_products`] without VNNI, for codes of fewer than 8 bits.
    #[inline(always)]
    fn add_through_int16<W: BitWidth, const ROWS: usize, const PANELS: usize>(
        self,
        sums: &mut Sums<S, ROWS, PANELS>,
        codes: &Codes<S, PANELS>,
        rows: [&[u32; STEPS]; ROWS],
        steps: Range<usize>,
        factors: Option<[Words<S>; PANELS]>,
    ) {
        let simd = self.0;
        // A step adds two products of less than 2^(BITS + 7) each, and an int16 holds 2^15.
        let steps_that_fit = 128 >> W::BITS;
        let mut short_sums = *sums;
        each_step!(step in steps => {
            let done = step - steps.start;
            for row in 0..ROWS {
                let x = simd.splat_word(rows[row][step]);
                for panel in 0..PANELS {
                    let products = simd.madd_u8_i8(codes[step][panel], x);
                    let short_sum = &mut short_sums[row][panel];
                    *short_sum = if done.is_multiple_of(steps_that_fit) {
                        products
                    } else {
                        simd.compute_now(short_sum.add_halves(products))
                    };
                }
            }
            if (done + 1).is_multiple_of(steps_that_fit) || step + 1 == steps.end {
                for panel in 0..PANELS {
                    let factor_twice = match factors {
                        Some(factors) => factors[panel] & 0xffff | factors[panel] << 16,
                        None => simd.splat_word(TWO_ONES),
                    };
                    for row in 0..ROWS {
                        let widened = simd.madd_i16(short_sums[row][panel], factor_twice);
                        sums[row][panel] = sums[row][panel] + widened;
                    }
                }
            }
            if ROWS > 2 {
                keep_in_order();
            }
        });
    }

    /// [`Dot::add_byte_products`] without VNNI, for codes of 8 bits. A single step of those can
    /// overflow 16 bits, so the low and the high nibbles are multiplied apart.
    #[inline(always)]
    fn add_nibble_by_nibble<const ROWS: usize, const PANELS: usize>(
        self,
        sums: &mut Sums<S, ROWS, PANELS>,
        codes: &Codes<S, PANELS>,
        rows: [&[u32; STEPS]; ROWS],
        steps: Range<usize>,
    ) {
        let mut low = *codes;
        let mut high = *codes;
        each_step!(step in steps => {
            for panel in 0..PANELS {
                low[step][panel] = codes[step][panel] & LOW_NIBBLES;
                high[step][panel] = codes[step][panel] >> 4 & LOW_NIBBLES;
            }
        });
        let sixteen = Some([self.0.splat_word(16); PANELS]);
        self.add_through_int16::<Bits<4>, ROWS, PANELS>(sums, &low, rows, steps.clone(), None);
        self.add_through_int16::<Bits<4>, ROWS, PANELS>(sums, &high, rows, steps, sixteen);
    }
}

impl<S: IntegerOps, const VNNI: bool> QuadDot for X86Dot<S, VNNI> {
    #[inline(always)]
    fn add_quad(self, sum: Words<S>, codes: Words<S>, x: u32) -> Words<S> {
        assert!(VNNI);
        // SAFETY: `self` proves VNNI, as just asserted.
        unsafe { self.0.vnni_u8_i8(sum, codes, self.0.splat_word(x)) }
    }
}

impl<S: IntegerOps, const VNNI: bool> Dot for X86Dot<S, VNNI> {
    type Simd = S;
    const CENTRES_BOUNDED_CODES: bool = !VNNI;
    // Without VNNI fewer rows fit, because each also needs registers for its 16-bit sums.
    const BOUNDED_ROWS: usize = match S::REGISTERS {
        32 if VNNI => 12,
        32 => 6,
        _ if VNNI => 6,
        _ => 4,
    };
    // Plain AVX2 has no registers left for a block's codes, so more rows share each load of them.
    const BYTE_ROWS: usize = if !VNNI && S::REGISTERS < 32 { 4 } else { 2 };

    #[inline(always)]
    fn simd(self) -> S {
        self.0
    }

    #[inline(never)]
    fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        if VNNI {
            // SAFETY: `detect` makes a token with `VNNI` only after it has found it.
            unsafe { self.0.enter_vnni(work) }
        } else {
            self.0.enter(work)
        }
    }

    #[inline(always)]
    fn add_int16_products(self, sum: Words<S>, a: Words<S>, b: Words<S>) -> Words<S> {
        let simd = self.0;
        if VNNI {
            // SAFETY: `detect` makes a token with `VNNI` only after it has found it.
            unsafe { simd.vnni_i16(sum, a, b) }
        } else {
            simd.compute_now(sum + simd.madd_i16(a, b))
        }
    }

    #[inline(always)]
    fn add_byte_products<W: BitWidth, const ROWS: usize, const PANELS: usize>(
        self,
        sums: &mut Sums<S, ROWS, PANELS>,
        codes: &Codes<S, PANELS>,
        rows: [&[u32; STEPS]; ROWS],
        steps: Range<usize>,
        factors: Option<[Words<S>; PANELS]>,
    ) {
        if const { VNNI && W::BITS <= 4 }
            && let Some(factors) = factors
        {
            self.add_scaled_nibble_quads(sums, codes, rows, steps, factors);
        } else if VNNI {
            self.add_quads(sums, codes, rows, steps, factors);
        } else if const { W::BITS < 8 } {
            self.add_through_int16::<W, ROWS, PANELS>(sums, codes, rows, steps, factors);
        } else {
            self.add_nibble_by_nibble(sums, codes, rows, steps);
        }
    }

    /// Without VNNI, the 16-bit sums wrap on the way, and the bounds make them right at the end.
    #[inline(always)]
    fn add_bounded_products<const ROWS: usize, const PANELS: usize>(
        self,
        sums: &mut Sums<S, ROWS, PANELS>,
        codes: [&[Line; STEPS]; PANELS],
        rows: [&BoundedBlock; ROWS],
    ) {
        let simd = self.0;
        let ones = simd.splat_word(TWO_ONES);
        let mut short_sums = *sums;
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
                        *sum = self.add_quad(*sum, weights[panel], x);
                        continue;
                    }
                    let short_sum = &mut short_sums[row][panel];
                    if step.is_multiple_of(STEPS_IN_INT16) {
                        *short_sum = simd.splat_word(rows[row].starts[step / STEPS_IN_INT16]);
                    }
                    let products = simd.madd_u8_i8(weights[panel], simd.splat_word(x));
                    *short_sum = simd.compute_now(short_sum.add_halves(products));
                    if (step + 1).is_multiple_of(STEPS_IN_INT16) {
                        *sum = simd.compute_now(*sum + simd.madd_i16(*short_sum, ones));
                    }
                }
            }
            keep_in_order();
        });
    }
}
