//! Vectors of 16 lanes. The width is fixed, so that sums are the same on every processor.

use std::ops;

pub const LANES: usize = 16;

/// One cache line of values.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(64))]
pub struct Line(pub [f32; LANES]);

// SAFETY: a `Line` is 16 floats without padding, so any bytes are one, and zeros too.
unsafe impl bytemuck::Zeroable for Line {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Line {}

/// The operations of one width of register. A value proves that the processor has them.
pub trait Simd: Copy {
    /// The bits of 16 lanes.
    type Raw: Copy;
    /// How many of them the registers hold.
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
    fn select_less_f32(self, compared: [Self::Raw; 2], choices: [Self::Raw; 2]) -> Self::Raw;

    fn add_u32(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    fn sub_u32(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    fn mul_u32(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    fn max_u32(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    /// On each half of each lane, as is the next.
    fn add_u16(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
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
        Floats(self.broadcast(value.to_bits()), self)
    }

    #[inline(always)]
    fn splat_word(self, word: u32) -> Words<Self> {
        Words(self.broadcast(word), self)
    }

    #[inline(always)]
    fn floats(self, values: [f32; LANES]) -> Floats<Self> {
        self.words(bytemuck::must_cast(values)).floats()
    }

    #[inline(always)]
    fn words(self, words: [u32; LANES]) -> Words<Self> {
        Words(self.pack(words), self)
    }

    /// The bits of a line.
    #[inline(always)]
    fn line(self, line: &Line) -> Words<Self> {
        self.floats(line.0).bits()
    }

    #[inline(always)]
    fn halves(self, halves: [u16; LANES]) -> Floats<Self> {
        Floats(self.f16_to_f32(halves), self)
    }
}

#[derive(Clone, Copy)]
pub struct Floats<S: Simd>(S::Raw, S);

/// Integers, whose arithmetic wraps.
#[derive(Clone, Copy)]
pub struct Words<S: Simd>(pub(super) S::Raw, pub(super) S);

macro_rules! operators {
    ($vector:ident, $scalar:ty, $splat:ident: $($operator:ident $name:ident $method:ident),*) => {$(
        impl<S: Simd> ops::$operator for $vector<S> {
            type Output = Self;

            #[inline(always)]
            fn $name(self, other: Self) -> Self {
                Self(self.1.$method(self.0, other.0), self.1)
            }
        }

        impl<S: Simd> ops::$operator<$scalar> for $vector<S> {
            type Output = Self;

            #[inline(always)]
            fn $name(self, other: $scalar) -> Self {
                Self(self.1.$method(self.0, self.1.$splat(other).0), self.1)
            }
        }
    )*};
}
operators!(Floats, f32, splat: Add add add_f32, Sub sub sub_f32, Mul mul mul_f32, Div div div_f32);
operators!(Words, u32, splat_word: Add add add_u32, Sub sub sub_u32, Mul mul mul_u32);
operators!(Words, u32, splat_word: BitAnd bitand and, BitOr bitor or, BitXor bitxor xor);

impl<S: Simd> ops::Neg for Floats<S> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        (self.bits() ^ (1 << 31)).floats()
    }
}

impl<S: Simd> ops::Shl<u32> for Words<S> {
    type Output = Self;

    #[inline(always)]
    fn shl(self, places: u32) -> Self {
        Self(self.1.shl(self.0, places), self.1)
    }
}

impl<S: Simd> ops::Shr<u32> for Words<S> {
    type Output = Self;

    #[inline(always)]
    fn shr(self, places: u32) -> Self {
        Self(self.1.shr(self.0, places), self.1)
    }
}

impl<S: Simd> Floats<S> {
    #[inline(always)]
    pub fn bits(self) -> Words<S> {
        Words(self.0, self.1)
    }

    #[inline(always)]
    pub fn to_array(self) -> [f32; LANES] {
        bytemuck::must_cast(self.bits().to_array())
    }

    #[inline(always)]
    pub fn mul_add(self, factor: Self, term: Self) -> Self {
        Self(self.1.mul_add_f32(self.0, factor.0, term.0), self.1)
    }

    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        Self(self.1.max_f32(self.0, other.0), self.1)
    }

    #[inline(always)]
    pub fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
        Self(
            self.1
                .select_less_f32([self.0, other.0], [then.0, otherwise.0]),
            self.1,
        )
    }
}

impl<S: Simd> Words<S> {
    /// The same bits.
    #[inline(always)]
    pub fn floats(self) -> Floats<S> {
        Floats(self.0, self.1)
    }

    /// The nearest floats to the signed integers.
    #[inline(always)]
    pub fn to_float(self) -> Floats<S> {
        Floats(self.1.i32_to_f32(self.0), self.1)
    }

    #[inline(always)]
    pub fn to_array(self) -> [u32; LANES] {
        self.1.unpack(self.0)
    }

    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        Self(self.1.max_u32(self.0, other.0), self.1)
    }

    #[inline(always)]
    pub fn to_line(self) -> Line {
        Line(self.floats().to_array())
    }

    /// Takes each word as two numbers of 16 bits.
    #[inline(always)]
    pub fn add_halves(self, other: Self) -> Self {
        Self(self.1.add_u16(self.0, other.0), self.1)
    }

    /// Takes each word as two numbers of 16 bits.
    #[inline(always)]
    pub fn mul_halves(self, other: Self) -> Self {
        Self(self.1.mul_u16(self.0, other.0), self.1)
    }

    #[inline(always)]
    pub fn look_up(self, table: [u8; 16]) -> Self {
        Self(self.1.look_up(table, self.0), self.1)
    }

    /// Widens the finite f16 in each word's lower half. No subnormal f32 arises: most of Q6_K's
    /// scales would be one, and arithmetic on them is many times slower.
    #[inline(always)]
    pub fn widen_f16(self) -> Floats<S> {
        const LEAST_NORMAL: f32 = 1.0 / 16384.0;
        let normal = (((self & 0x7fff) << 13) + (112 << 23)).floats();
        // This takes a subnormal's implied bit away, and is no smaller for any other value.
        let size = self
            .1
            .min_f32(normal.0, (normal + (normal - LEAST_NORMAL)).0);
        (Self(size, self.1) | (self & 0x8000) << 16).floats()
    }
}
