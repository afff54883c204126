//! The instruction sets. All work on 16 lanes, in one register or in several, and give the same bits.

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
pub(super) mod amx;
#[cfg(target_arch = "aarch64")]
pub(super) mod arm;
mod dot;
pub(super) mod portable;
pub(super) mod tiles;
mod vector;
#[cfg(target_arch = "x86_64")]
pub(super) mod x86;

pub(super) use self::dot::{BoundedBlock, Codes, Dot, each_step};
use self::portable::Portable;
pub(super) use self::vector::{Floats, LANES, Line, Simd, Words};

/// An instruction set that this processor has. Each token proves its own features.
#[derive(Clone, Copy, Debug)]
pub(super) enum Isa {
    Portable(Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2Dot<false>),
    #[cfg(target_arch = "x86_64")]
    AvxVnni(x86::Avx2Dot<true>),
    #[cfg(target_arch = "x86_64")]
    Avx512(x86::Avx512Dot<false>),
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni(x86::Avx512Dot<true>),
    #[cfg(target_arch = "aarch64")]
    Sdot(arm::NeonDot<false>),
    #[cfg(target_arch = "aarch64")]
    I8mm(arm::NeonDot<true>),
}

impl Isa {
    /// All that this processor has, from the slowest to the fastest.
    pub fn all() -> Vec<Self> {
        let found = [
            Some(Self::Portable(Portable::new())),
            #[cfg(target_arch = "x86_64")]
            x86::Avx2Dot::detect().map(Self::Avx2),
            #[cfg(target_arch = "x86_64")]
            x86::Avx2Dot::detect().map(Self::AvxVnni),
            #[cfg(target_arch = "x86_64")]
            x86::Avx512Dot::detect().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            x86::Avx512Dot::detect().map(Self::Avx512Vnni),
            #[cfg(target_arch = "aarch64")]
            arm::NeonDot::detect().map(Self::Sdot),
            #[cfg(target_arch = "aarch64")]
            arm::NeonDot::detect().map(Self::I8mm),
        ];
        found.into_iter().flatten().collect()
    }

    pub fn fastest() -> Self {
        Self::all().pop().expect("the portable code runs anywhere")
    }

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

    /// Whether [Winograd's inner product](super::product::winograd) pays.
    pub fn adds_faster_than_it_multiplies(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => true,
            _ => false,
        }
    }

    /// How many vectors its registers hold.
    pub fn registers(self) -> usize {
        fn of<S: Simd>(_: S) -> usize {
            S::REGISTERS
        }
        with_simd!(self, simd => of(simd))
    }
}

/// Evaluates an expression with the [`Dot`] of an [`Isa`]. The expression enters it where it wants.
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

/// An [`Isa`] without its dot products, so that code which needs none is compiled less often.
pub(super) enum Vectors {
    Baseline(portable::Baseline),
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(x86::Avx512),
}

impl From<Isa> for Vectors {
    fn from(isa: Isa) -> Self {
        with_dot!(isa, dot => dot.simd().into())
    }
}

/// Evaluates an expression in the vectors of an [`Isa`]. What it calls must be `inline(always)`.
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

/// Starts fetching a cache line into the second-level cache. Any address will do.
#[inline(always)]
pub(super) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// The same into the first-level cache, from the second. Arm's cores see this coming themselves.
#[inline(always)]
pub(super) fn prefetch_near(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    let _ = address;
}
