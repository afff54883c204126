//! Intel's AMX, on Linux. Stable Rust has neither intrinsics nor feature detection for it.

use std::arch::asm;
use std::arch::x86_64::{__cpuid_count, _xgetbv};
use std::marker::PhantomData;
use std::sync::LazyLock;

use super::tiles::{Sign, TILE_REGISTERS, TILE_ROWS, Tile, Tiles, agree_with_model};
use super::vector::Line;

/// Proves that the processor has byte tiles, and that this process may use them.
#[derive(Clone, Copy, Debug)]
pub struct Amx(());

/// The operand of `ldtilecfg`. With palette 0, it releases the tiles.
#[derive(Default)]
#[repr(C, align(64))]
struct TileConfig {
    palette: u8,
    start_row: u8,
    reserved: [u8; 14],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

/// This thread's tile registers, in the shape that [`Tiles`] has.
///
/// Another library on the thread, such as torch, may have set another shape and rely on it. So
/// each use sets ours, and puts their shape back. No library keeps data in tiles between calls.
pub struct AmxTiles {
    previous: TileConfig,
    /// The registers belong to one thread.
    not_send: PhantomData<*const ()>,
}

impl Amx {
    pub fn detect() -> Option<Self> {
        static USABLE: LazyLock<bool> = LazyLock::new(|| {
            has_byte_tiles() && request_permission() && agree_with_model(&mut Amx(()).tiles())
        });
        USABLE.then_some(Self(()))
    }

    /// Configures this thread's tile registers, until the result is dropped.
    pub fn tiles(self) -> AmxTiles {
        let mut config = TileConfig {
            palette: 1,
            ..TileConfig::default()
        };
        config.row_bytes[..TILE_REGISTERS].fill(size_of::<Line>() as u16);
        config.rows[..TILE_REGISTERS].fill(TILE_ROWS as u8);
        let mut previous = TileConfig::default();
        // SAFETY: `self` proves the instructions, and both operands have the 64 bytes that they use.
        unsafe {
            asm!(
                "sttilecfg [{previous}]",
                "ldtilecfg [{config}]",
                previous = in(reg) &raw mut previous,
                config = in(reg) &raw const config,
                options(nostack, preserves_flags),
            );
        }
        AmxTiles {
            previous,
            not_send: PhantomData,
        }
    }
}

impl Drop for AmxTiles {
    fn drop(&mut self) {
        // SAFETY: `self` proves the instruction, and the processor itself wrote the operand.
        unsafe {
            asm!("ldtilecfg [{}]", in(reg) &raw const self.previous, options(nostack, readonly, preserves_flags));
        }
    }
}

/// Whether the processor has int8 tiles, and the system saves them when it switches threads.
fn has_byte_tiles() -> bool {
    const OSXSAVE: u32 = 1 << 27;
    const AMX_TILE_AND_INT8: u32 = 0b11 << 24;
    const TILE_STATE_IS_SAVED: u64 = 0b11 << 17;
    const EXTENDED_FEATURES_LEAF: u32 = 7;

    let max_leaf = __cpuid_count(0, 0).eax;
    if max_leaf < EXTENDED_FEATURES_LEAF || __cpuid_count(1, 0).ecx & OSXSAVE == 0 {
        return false;
    }
    let features = __cpuid_count(EXTENDED_FEATURES_LEAF, 0).edx;
    if features & AMX_TILE_AND_INT8 != AMX_TILE_AND_INT8 {
        return false;
    }
    // SAFETY: OSXSAVE says that the instruction is there.
    let saved_by_the_system = unsafe { _xgetbv(0) };
    saved_by_the_system & TILE_STATE_IS_SAVED == TILE_STATE_IS_SAVED
}

/// Linux refuses if a thread's signal stack is too small for the tiles, and so may a sandbox.
fn request_permission() -> bool {
    const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_long = 18;
    // SAFETY: the call takes no pointer, and only grants a permission.
    unsafe {
        libc::syscall(
            libc::SYS_arch_prctl,
            ARCH_REQ_XCOMP_PERM,
            XFEATURE_XTILEDATA,
        ) == 0
    }
}

// The compiler never uses tile registers, and keeps these statements in order.
impl Tiles for AmxTiles {
    #[inline(always)]
    fn zero<const TILE: usize>(&mut self) {
        // SAFETY: `self` proves that the tiles are configured.
        unsafe { asm!("tilezero tmm{}", const TILE, options(nostack, nomem, preserves_flags)) };
    }

    #[inline(always)]
    fn load<const TILE: usize>(&mut self, lines: &[Line], stride: usize) {
        assert!((TILE_ROWS - 1) * stride < lines.len());
        // SAFETY: `self` proves that the tiles are configured, and each row lies in `lines`.
        unsafe {
            asm!(
                "tileloadd tmm{tile}, [{start} + {stride}]",
                tile = const TILE,
                start = in(reg) lines.as_ptr(),
                stride = in(reg) stride * size_of::<Line>(),
                options(nostack, readonly, preserves_flags),
            );
        }
    }

    #[inline(always)]
    fn store<const TILE: usize>(&mut self, tile: &mut Tile) {
        // SAFETY: `self` proves that the tiles are configured, to the size of `tile`.
        unsafe {
            asm!(
                "tilestored [{start} + {stride}], tmm{tile}",
                tile = const TILE,
                start = in(reg) tile.as_mut_ptr(),
                stride = in(reg) size_of::<Line>(),
                options(nostack, preserves_flags),
            );
        }
    }

    #[inline(always)]
    fn multiply<const SUMS: usize, const X: usize, const WEIGHTS: usize>(
        &mut self,
        x_sign: Sign,
        weight_sign: Sign,
    ) {
        macro_rules! multiply {
            ($instruction:literal) => {
                // SAFETY: `self` proves that the tiles are configured, in shapes that match.
                unsafe {
                    asm!(
                        concat!($instruction, " tmm{}, tmm{}, tmm{}"),
                        const SUMS, const X, const WEIGHTS,
                        options(nostack, nomem, preserves_flags),
                    )
                }
            };
        }
        match (x_sign, weight_sign) {
            (Sign::Signed, Sign::Signed) => multiply!("tdpbssd"),
            (Sign::Signed, Sign::Unsigned) => multiply!("tdpbsud"),
            (Sign::Unsigned, Sign::Signed) => multiply!("tdpbusd"),
            (Sign::Unsigned, Sign::Unsigned) => multiply!("tdpbuud"),
        }
    }
}
