//! Integer dot products. They are exact, so any order and any instructions give the same sums.
//!
//! Each lane of a vector belongs to one output, and holds the weights of four inputs as bytes. Those
//! four inputs are a *step*, and eight steps are a block of 32 inputs.

#![allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep values in registers"
)]

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::vector::{Line, Simd, Words};
use crate::quantized::STEPS;

/// One block of weights, as `codes[step][panel]`.
pub type Codes<S, const PANELS: usize> = [[Words<S>; PANELS]; STEPS];
/// Integer sums, as `sums[row][panel]`.
pub type Sums<S, const ROWS: usize, const PANELS: usize> = [[Words<S>; PANELS]; ROWS];

/// The width of a code, as a type. A trait's constant cannot be passed on as a const generic
/// argument, but its associated type can be passed on.
pub trait BitWidth {
    const BITS: usize;
}

/// Codes of `N` bits.
pub struct Bits<const N: usize>;

impl<const N: usize> BitWidth for Bits<N> {
    const BITS: usize = N;
}

/// A block of activations so small that four steps of their products with bounded codes fit in
/// 16 bits.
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
    /// Whether [`add_bounded_products`](Self::add_bounded_products) takes code 128 as zero.
    /// Otherwise the caller corrects for it.
    const CENTRES_BOUNDED_CODES: bool = Self::SIGNED_CODES;
    /// The most rows whose sums [`add_bounded_products`](Self::add_bounded_products) can keep in
    /// registers.
    const BOUNDED_ROWS: usize = 2;
    /// The rows to give [`add_byte_products`](Self::add_byte_products) at once. Two are enough to
    /// hide the latency of the sums.
    const BYTE_ROWS: usize = 2;

    fn simd(self) -> Self::Simd;

    /// Runs `work` in a function that is compiled for these instructions.
    fn enter<T>(self, work: impl FnOnce() -> T) -> T;

    /// Takes each lane of `a` and `b` as two int16, and adds their two products to that of `sum`.
    fn add_int16_products(
        self,
        sum: Words<Self::Simd>,
        a: Words<Self::Simd>,
        b: Words<Self::Simd>,
    ) -> Words<Self::Simd>;

    /// Adds the products of some `steps` of the codes with each row's signed bytes.
    ///
    /// If there are `factors`, each panel's products are multiplied by its own. They must fit in
    /// 16 bits, and codes of 8 bits cannot have any.
    fn add_byte_products<W: BitWidth, const ROWS: usize, const PANELS: usize>(
        self,
        sums: &mut Sums<Self::Simd, ROWS, PANELS>,
        codes: &Codes<Self::Simd, PANELS>,
        rows: [&[u32; STEPS]; ROWS],
        steps: Range<usize>,
        factors: Option<[Words<Self::Simd>; PANELS]>,
    );

    /// Adds the products of a block of each panel's bounded codes with a block of each row.
    #[inline(always)]
    fn add_bounded_products<const ROWS: usize, const PANELS: usize>(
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
        self.add_byte_products::<Bits<8>, ROWS, PANELS>(sums, &loaded, bytes, 0..STEPS, None);
    }
}

/// An instruction set that sums four products of bytes in each lane, as VNNI and `sdot` do.
pub(super) trait QuadDot: Dot {
    /// Adds the products of each lane's four codes with the four signed bytes of `x`.
    fn add_quad(
        self,
        sum: Words<Self::Simd>,
        codes: Words<Self::Simd>,
        x: u32,
    ) -> Words<Self::Simd>;

    /// Implements [`Dot::add_byte_products`] with [`add_quad`](Self::add_quad).
    #[inline(always)]
    fn add_quads<const ROWS: usize, const PANELS: usize>(
        self,
        sums: &mut Sums<Self::Simd, ROWS, PANELS>,
        codes: &Codes<Self::Simd, PANELS>,
        rows: [&[u32; STEPS]; ROWS],
        steps: Range<usize>,
        factors: Option<[Words<Self::Simd>; PANELS]>,
    ) {
        let zeros = [[self.simd().splat_word(0); PANELS]; ROWS];
        let mut dots = if factors.is_some() { zeros } else { *sums };
        each_step!(step in steps => {
            for row in 0..ROWS {
                for panel in 0..PANELS {
                    let dot = &mut dots[row][panel];
                    *dot = self.add_quad(*dot, codes[step][panel], rows[row][step]);
                }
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

/// A `for` loop over some of a block's eight steps that is always unrolled.
///
/// If the compiler kept a loop, the codes would be indexed at run time and could not stay in
/// registers.
macro_rules! each_step {
    ($step:ident in $steps:expr => $body:expr) => {
        each_step!(@unrolled $step, $steps, $body, [0 1 2 3 4 5 6 7])
    };
    (@unrolled $step:ident, $steps:expr, $body:expr, [$($index:literal)*]) => {{$(
        let $step: usize = $index;
        if $steps.start <= $step && $step < $steps.end {
            $body
        }
    )*}};
}
pub(in crate::cpu) use each_step;
