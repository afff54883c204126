//! Vectors of 16 lanes. The width is fixed, so that sums are the same on every processor.

use std::ops;
use std::sync::atomic::{Ordering, compiler_fence};

/// The lanes of a vector.
pub const LANES: usize = 16;

/// One cache line of values.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(64))]
pub struct Line(pub [f32; LANES]);

// SAFETY: a `Line` is 16 floats, for which zero bytes are valid.
unsafe impl bytemuck::Zeroable for Line {}
// SAFETY: a `Line` is 16 floats without padding, so any bytes are valid.
unsafe impl bytemuck::Pod for Line {}

/// The operations of one width of register. A value proves that the processor has them.
///
/// An instruction set implements the methods on [`Raw`](Self::Raw) bits. Kernels use the operators
/// of [`Floats`] and [`Words`] instead.
pub trait Simd: Copy {
    /// The bits of 16 lanes.
    type Raw: Copy;
    /// How many vectors of 16 lanes the registers hold.
    const REGISTERS: usize;

    /// Runs `work` in a function that is compiled for these instructions.
    fn enter<T>(self, work: impl FnOnce() -> T) -> T;

    fn pack(self, lanes: [u32; LANES]) -> Self::Raw;
    fn unpack(self, a: Self::Raw) -> [u32; LANES];
    fn broadcast(self, bits: u32) -> Self::Raw;

    fn add_f32(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    fn sub_f32(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    fn mul_f32(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    fn div_f32(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    fn min_f32(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    fn max_f32(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    /// `a * b + c`, rounded once.
    fn mul_add_f32(self, a: Self::Raw, b: Self::Raw, c: Self::Raw) -> Self::Raw;
    /// `then` where `a < b`, and elsewhere `otherwise`.
    fn select_less_f32(
        self,
        a: Self::Raw,
        b: Self::Raw,
        then: Self::Raw,
        otherwise: Self::Raw,
    ) -> Self::Raw;

    fn add_u32(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    fn sub_u32(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    fn mul_u32(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    fn max_u32(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    /// Takes each lane as two numbers of 16 bits.
    fn add_u16(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    /// Takes each lane as two numbers of 16 bits.
    fn mul_u16(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    fn and(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    fn or(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    fn xor(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    fn shl(self, a: Self::Raw, places: u32) -> Self::Raw;
    fn shr(self, a: Self::Raw, places: u32) -> Self::Raw;
    fn i32_to_f32(self, a: Self::Raw) -> Self::Raw;
    fn f16_to_f32(self, halves: [u16; LANES]) -> Self::Raw;
    /// Replaces each byte, which is below 16, by that entry of `table`.
    fn look_up(self, table: [u8; 16], a: Self::Raw) -> Self::Raw;

    #[inline(always)]
    fn splat(self, value: f32) -> Floats<Self> {
        Floats::new(self, self.broadcast(value.to_bits()))
    }

    #[inline(always)]
    fn splat_word(self, word: u32) -> Words<Self> {
        Words::new(self, self.broadcast(word))
    }

    #[inline(always)]
    fn floats(self, values: [f32; LANES]) -> Floats<Self> {
        self.words(bytemuck::must_cast(values)).floats()
    }

    #[inline(always)]
    fn words(self, words: [u32; LANES]) -> Words<Self> {
        Words::new(self, self.pack(words))
    }

    /// Loads a line as integers.
    #[inline(always)]
    fn line(self, line: &Line) -> Words<Self> {
        self.floats(line.0).bits()
    }

    /// Widens 16 f16.
    #[inline(always)]
    fn halves(self, halves: [u16; LANES]) -> Floats<Self> {
        Floats::new(self, self.f16_to_f32(halves))
    }
}

/// Keeps the compiler from moving loads across this point. It emits no instruction.
///
/// A kernel calls this after each step. Otherwise the compiler loads the operands of later steps
/// early, and those push the sums out of the registers.
#[inline(always)]
pub fn keep_in_order() {
    compiler_fence(Ordering::SeqCst);
}

/// 16 lanes of f32.
#[derive(Clone, Copy)]
pub struct Floats<S: Simd> {
    raw: S::Raw,
    simd: S,
}

/// 16 lanes of 32-bit integers, whose arithmetic wraps.
#[derive(Clone, Copy)]
pub struct Words<S: Simd> {
    raw: S::Raw,
    simd: S,
}

/// Implements operators between two vectors, and between a vector and a scalar.
macro_rules! operators {
    ($vector:ident with $scalar:ident by $splat:ident {
        $($operator:ident::$name:ident => $method:ident,)*
    }) => {$(
        impl<S: Simd> ops::$operator for $vector<S> {
            type Output = Self;

            #[inline(always)]
            fn $name(self, other: Self) -> Self {
                Self::new(self.simd, self.simd.$method(self.raw, other.raw))
            }
        }

        impl<S: Simd> ops::$operator<$scalar> for $vector<S> {
            type Output = Self;

            #[inline(always)]
            fn $name(self, other: $scalar) -> Self {
                let other = self.simd.$splat(other);
                Self::new(self.simd, self.simd.$method(self.raw, other.raw))
            }
        }
    )*};
}

operators! {
    Floats with f32 by splat {
        Add::add => add_f32,
        Sub::sub => sub_f32,
        Mul::mul => mul_f32,
        Div::div => div_f32,
    }
}

operators! {
    Words with u32 by splat_word {
        Add::add => add_u32,
        Sub::sub => sub_u32,
        Mul::mul => mul_u32,
        BitAnd::bitand => and,
        BitOr::bitor => or,
        BitXor::bitxor => xor,
    }
}

impl<S: Simd> ops::Neg for Floats<S> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        const SIGN_BIT: u32 = 1 << 31;
        (self.bits() ^ SIGN_BIT).floats()
    }
}

impl<S: Simd> ops::Shl<u32> for Words<S> {
    type Output = Self;

    #[inline(always)]
    fn shl(self, places: u32) -> Self {
        Self::new(self.simd, self.simd.shl(self.raw, places))
    }
}

impl<S: Simd> ops::Shr<u32> for Words<S> {
    type Output = Self;

    #[inline(always)]
    fn shr(self, places: u32) -> Self {
        Self::new(self.simd, self.simd.shr(self.raw, places))
    }
}

impl<S: Simd> Floats<S> {
    #[inline(always)]
    fn new(simd: S, raw: S::Raw) -> Self {
        Self { raw, simd }
    }

    /// Reads the same bits as integers.
    #[inline(always)]
    pub fn bits(self) -> Words<S> {
        Words::new(self.simd, self.raw)
    }

    #[inline(always)]
    pub fn to_array(self) -> [f32; LANES] {
        bytemuck::must_cast(self.bits().to_array())
    }

    /// `self * factor + term`, rounded once.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, term: Self) -> Self {
        let result = self.simd.mul_add_f32(self.raw, factor.raw, term.raw);
        Self::new(self.simd, result)
    }

    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        Self::new(self.simd, self.simd.max_f32(self.raw, other.raw))
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        Self::new(self.simd, self.simd.min_f32(self.raw, other.raw))
    }

    /// `then` in the lanes where `self < other`, and `otherwise` in the rest.
    #[inline(always)]
    pub fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
        let simd = self.simd;
        let chosen = simd.select_less_f32(self.raw, other.raw, then.raw, otherwise.raw);
        Self::new(simd, chosen)
    }
}

impl<S: Simd> Words<S> {
    #[inline(always)]
    fn new(simd: S, raw: S::Raw) -> Self {
        Self { raw, simd }
    }

    /// Reads the same bits as floats.
    #[inline(always)]
    pub fn floats(self) -> Floats<S> {
        Floats::new(self.simd, self.raw)
    }

    /// Converts signed integers to the nearest floats.
    #[inline(always)]
    pub fn to_float(self) -> Floats<S> {
        Floats::new(self.simd, self.simd.i32_to_f32(self.raw))
    }

    #[inline(always)]
    pub fn to_array(self) -> [u32; LANES] {
        self.simd.unpack(self.raw)
    }

    #[inline(always)]
    pub fn to_line(self) -> Line {
        Line(self.floats().to_array())
    }

    /// Compares the words as unsigned.
    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        Self::new(self.simd, self.simd.max_u32(self.raw, other.raw))
    }

    /// Takes each word as two numbers of 16 bits.
    #[inline(always)]
    pub fn add_halves(self, other: Self) -> Self {
        Self::new(self.simd, self.simd.add_u16(self.raw, other.raw))
    }

    /// Takes each word as two numbers of 16 bits.
    #[inline(always)]
    pub fn mul_halves(self, other: Self) -> Self {
        Self::new(self.simd, self.simd.mul_u16(self.raw, other.raw))
    }

    /// Replaces each byte, which is below 16, by that entry of `table`.
    #[inline(always)]
    pub fn look_up(self, table: [u8; 16]) -> Self {
        Self::new(self.simd, self.simd.look_up(table, self.raw))
    }

    /// Widens the finite f16 in each word's lower half.
    ///
    /// The usual trick goes through a subnormal f32, on which arithmetic is many times slower. Most
    /// of Q6_K's scales would be one, so this avoids them.
    #[inline(always)]
    pub fn widen_f16(self) -> Floats<S> {
        const MIN_NORMAL_F16: f32 = 1.0 / 16384.0;
        const EXTRA_MANTISSA_BITS: u32 = 13;
        const EXTRA_EXPONENT_BIAS: u32 = (127 - 15) << 23;
        let as_normal = (((self & 0x7fff) << EXTRA_MANTISSA_BITS) + EXTRA_EXPONENT_BIAS).floats();
        // A subnormal has no implied leading bit, and this takes it away. For any other value the
        // result is no smaller than `as_normal`, so the minimum picks the right one.
        let as_subnormal = as_normal + (as_normal - MIN_NORMAL_F16);
        let magnitude = as_normal.min(as_subnormal);
        let sign = (self & 0x8000) << 16;
        (magnitude.bits() | sign).floats()
    }
}
