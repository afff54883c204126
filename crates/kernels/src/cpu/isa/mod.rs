//! The instruction sets, and the macros that pick one at run time.
//!
//! Every instruction set works on vectors of 16 lanes, in one register or in several, so all give
//! the same bits. A kernel is generic over a *token*: a value without data that can only be made on
//! a processor that has the instructions. [`Simd`] tokens offer arithmetic, and [`Dot`] tokens add
//! integer dot products.
//!
//! A token's `enter` runs a closure in a function that is compiled for those instructions. The
//! closure and all that it calls must be `#[inline(always)]`. Whatever is not inlined is compiled
//! without the instructions, and runs about ten times slower.

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
pub(super) mod amx;
#[cfg(target_arch = "aarch64")]
mod arm;
mod dot;
mod fearless;
mod portable;
mod prefetch;
pub(super) mod tiles;
mod vector;
#[cfg(target_arch = "x86_64")]
mod x86;

pub(super) use self::dot::{BitWidth, Bits, BoundedBlock, Codes, Dot, each_step};
use self::portable::Portable;
pub(super) use self::prefetch::{prefetch, prefetch_near};
pub(super) use self::vector::{Floats, LANES, Line, Simd, Words, keep_in_order};

/// An instruction set that this processor has. Each variant holds the token that proves it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Isa {
    Portable(Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2Dot),
    #[cfg(target_arch = "x86_64")]
    AvxVnni(x86::AvxVnniDot),
    #[cfg(target_arch = "x86_64")]
    Avx512(x86::Avx512Dot),
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni(x86::Avx512VnniDot),
    #[cfg(target_arch = "aarch64")]
    Sdot(arm::Sdot),
    #[cfg(target_arch = "aarch64")]
    I8mm(arm::I8mm),
}

impl Isa {
    /// Every instruction set that this processor has, from the slowest to the fastest.
    pub fn all() -> Vec<Self> {
        let found = [
            Some(Self::Portable(Portable::new())),
            #[cfg(target_arch = "x86_64")]
            x86::Avx2Dot::detect().map(Self::Avx2),
            #[cfg(target_arch = "x86_64")]
            x86::AvxVnniDot::detect().map(Self::AvxVnni),
            #[cfg(target_arch = "x86_64")]
            x86::Avx512Dot::detect().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            x86::Avx512VnniDot::detect().map(Self::Avx512Vnni),
            #[cfg(target_arch = "aarch64")]
            arm::Sdot::detect().map(Self::Sdot),
            #[cfg(target_arch = "aarch64")]
            arm::I8mm::detect().map(Self::I8mm),
        ];
        found.into_iter().flatten().collect()
    }

    pub fn fastest() -> Self {
        Self::all().pop().expect("the portable code runs anywhere")
    }

    /// What a setting calls it.
    pub fn id(self) -> &'static str {
        match self {
            Self::Portable(_) => "portable",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Self::AvxVnni(_) => "avx-vnni",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni(_) => "avx512-vnni",
            #[cfg(target_arch = "aarch64")]
            Self::Sdot(_) => "sdot",
            #[cfg(target_arch = "aarch64")]
            Self::I8mm(_) => "i8mm",
        }
    }

    /// What a report calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Portable(_) if cfg!(target_arch = "aarch64") => "NEON",
            Self::Portable(_) => "portable",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "AVX2",
            #[cfg(target_arch = "x86_64")]
            Self::AvxVnni(_) => "AVX2, AVX-VNNI",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "AVX-512",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni(_) => "AVX-512, VNNI",
            #[cfg(target_arch = "aarch64")]
            Self::Sdot(_) => "NEON, sdot",
            #[cfg(target_arch = "aarch64")]
            Self::I8mm(_) => "NEON, i8mm",
        }
    }

    /// Whether it pays to trade multiplications for additions, as Winograd's inner product does.
    pub fn adds_faster_than_it_multiplies(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => true,
            _ => false,
        }
    }

    /// How many vectors of 16 lanes its registers hold.
    pub fn registers(self) -> usize {
        fn registers_of<S: Simd>(_: S) -> usize {
            S::REGISTERS
        }
        with_dot!(self, dot => registers_of(dot.simd()))
    }
}

/// Evaluates an expression with the [`Dot`] token of an [`Isa`].
///
/// This does not enable the instructions: the expression calls [`Dot::enter`] around its hot loop.
macro_rules! with_dot {
    ($isa:expr, $dot:ident => $work:expr) => {{
        use crate::cpu::isa::Isa;
        match $isa {
            Isa::Portable($dot) => $work,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2($dot) => $work,
            #[cfg(target_arch = "x86_64")]
            Isa::AvxVnni($dot) => $work,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512($dot) => $work,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Vnni($dot) => $work,
            #[cfg(target_arch = "aarch64")]
            Isa::Sdot($dot) => $work,
            #[cfg(target_arch = "aarch64")]
            Isa::I8mm($dot) => $work,
        }
    }};
}
pub(super) use with_dot;

/// An [`Isa`] without its dot products. Code that needs none is then compiled once for each width
/// of register, and not again for VNNI or i8mm.
pub(super) enum Vectors {
    Baseline(portable::Baseline),
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(x86::Avx512),
}

impl From<Isa> for Vectors {
    fn from(isa: Isa) -> Self {
        match isa {
            Isa::Portable(dot) => Self::Baseline(dot.simd()),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(dot) => Self::Avx2(dot.simd()),
            #[cfg(target_arch = "x86_64")]
            Isa::AvxVnni(dot) => Self::Avx2(dot.simd()),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(dot) => Self::Avx512(dot.simd()),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Vnni(dot) => Self::Avx512(dot.simd()),
            #[cfg(target_arch = "aarch64")]
            Isa::Sdot(dot) => Self::Baseline(dot.simd()),
            #[cfg(target_arch = "aarch64")]
            Isa::I8mm(dot) => Self::Baseline(dot.simd()),
        }
    }
}

/// Evaluates an expression with the [`Simd`] token of an [`Isa`], and with its instructions enabled.
///
/// Whatever the expression calls must be `#[inline(always)]`.
macro_rules! with_simd {
    ($isa:expr, $simd:pat => $work:expr) => {{
        use crate::cpu::isa::{Simd, Vectors};
        macro_rules! enter {
            ($token:ident) => {
                Simd::enter(
                    $token,
                    #[inline(always)]
                    || {
                        let $simd = $token;
                        $work
                    },
                )
            };
        }
        match Vectors::from($isa) {
            Vectors::Baseline(token) => enter!(token),
            #[cfg(target_arch = "x86_64")]
            Vectors::Avx2(token) => enter!(token),
            #[cfg(target_arch = "x86_64")]
            Vectors::Avx512(token) => enter!(token),
        }
    }};
}
pub(super) use with_simd;
