//! Integer dot products. They are exact, so any order and any instructions give the same sums.

#![allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep values in registers"
)]

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::{Line, Simd, Words};
use crate::quantized::STEPS;

/// For each step of a block and each panel, the codes of four inputs a lane.
pub type Codes<S, const PANELS: usize> = [[Words<S>; PANELS]; STEPS];
/// For each row and each panel.
pub type Sums<S, const ROWS: usize, const PANELS: usize> = [[Words<S>; PANELS]; ROWS];

/// A block of activations whose products with [bounded](crate::cpu::product::bounded) codes can be
/// summed in 16 bits for four steps.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct BoundedBlock {
    pub bytes: [u32; STEPS],
    /// For each four steps, what the two 16-bit sums start from so that the middle code is zero.
    pub starts: [u32; 2],
}

/// The dot products of one instruction set. A value proves that the processor has them.
pub trait Dot: Copy {
    type Simd: Simd;
    /// Whether codes are read as signed bytes.
    const SIGNED_CODES: bool = false;
    /// Whether [`bounded_bytes`](Self::bounded_bytes) takes the middle code as zero, and not as 128.
    const CENTRES_BOUNDED_CODES: bool = Self::SIGNED_CODES;
    /// The most rows whose sums it can keep in registers.
    const BOUNDED_ROWS: usize = 2;
    /// The rows that [`bytes`](Self::bytes) is given at once. Two hide the latency of the sums.
    const BYTE_ROWS: usize = 2;

    fn simd(self) -> Self::Simd;

    /// Runs `work` in a function that is compiled for these instructions.
    fn enter<T>(self, work: impl FnOnce() -> T) -> T;

    /// Adds to each lane the products of its two int16.
    fn pairs(
        self,
        sum: Words<Self::Simd>,
        a: Words<Self::Simd>,
        b: Words<Self::Simd>,
    ) -> Words<Self::Simd>;

    /// Adds the products of `steps` of the codes, which have `BITS` bits, with each row's signed
    /// bytes, times the panels' `factors`, which fit in 16 bits. Codes of 8 bits have no factors.
    fn bytes<const BITS: usize, const ROWS: usize, const PANELS: usize>(
        self,
        sums: &mut Sums<Self::Simd, ROWS, PANELS>,
        codes: &Codes<Self::Simd, PANELS>,
        rows: [&[u32; STEPS]; ROWS],
        steps: Range<usize>,
        factors: Option<[Words<Self::Simd>; PANELS]>,
    );

    /// Adds the products of a block of each panel's bounded codes with each row's.
    #[inline(always)]
    fn bounded_bytes<const ROWS: usize, const PANELS: usize>(
        self,
        sums: &mut Sums<Self::Simd, ROWS, PANELS>,
        codes: [&[Line; STEPS]; PANELS],
        rows: [&BoundedBlock; ROWS],
    ) {
        let simd = self.simd();
        let sign_bits: u32 = if Self::SIGNED_CODES { 0x8080_8080 } else { 0 };
        let mut loaded = [[simd.splat_word(0); PANELS]; STEPS];
        for step in 0..STEPS {
            for panel in 0..PANELS {
                loaded[step][panel] = simd.line(&codes[panel][step]) ^ sign_bits;
            }
        }
        let mut bytes = [&rows[0].bytes; ROWS];
        for row in 0..ROWS {
            bytes[row] = &rows[row].bytes;
        }
        self.bytes::<8, ROWS, PANELS>(sums, &loaded, bytes, 0..STEPS, None);
    }
}

/// An instruction that sums four products of bytes in each lane.
pub(super) trait Quads: Dot {
    fn quads(self, sum: Words<Self::Simd>, codes: Words<Self::Simd>, x: u32) -> Words<Self::Simd>;

    /// [`Dot::bytes`], with that instruction.
    #[inline(always)]
    fn by_quads<const ROWS: usize, const PANELS: usize>(
        self,
        sums: &mut Sums<Self::Simd, ROWS, PANELS>,
        codes: &Codes<Self::Simd, PANELS>,
        rows: [&[u32; STEPS]; ROWS],
        steps: Range<usize>,
        factors: Option<[Words<Self::Simd>; PANELS]>,
    ) {
        let zeros = [[self.simd().splat_word(0); PANELS]; ROWS];
        let mut dots = if factors.is_some() { zeros } else { *sums };
        each_step!(step in steps => for row in 0..ROWS {
            for panel in 0..PANELS {
                dots[row][panel] = self.quads(dots[row][panel], codes[step][panel], rows[row][step]);
            }
        });
        for row in 0..ROWS {
            for panel in 0..PANELS {
                sums[row][panel] = match factors {
                    Some(factors) => sums[row][panel] + dots[row][panel] * factors[panel],
                    None => dots[row][panel],
                };
            }
        }
    }
}

/// A loop over some of a block's steps that is always unrolled, or the codes would leave the registers.
macro_rules! each_step {
    ($step:ident in $steps:expr => $body:expr) => {
        each_step!(@ $step, $steps, $body, 0 1 2 3 4 5 6 7)
    };
    (@ $step:ident, $steps:expr, $body:expr, $($index:literal)*) => {{$(
        let $step: usize = $index;
        if $steps.start <= $step && $step < $steps.end {
            $body
        }
    )*}};
}
pub(in crate::cpu) use each_step;
