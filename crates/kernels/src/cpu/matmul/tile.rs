//! The shapes that kernels work in: how many inputs, rows and panels they take at once.

use crate::cpu::isa::Simd;
use crate::quantized::BLOCK;

/// The inputs that a kernel takes at a time. A chunk of a panel stays in L1.
pub const CHUNK: usize = 256;
// Attention multiplies a chunk of positions as one chunk of inputs.
const _: () = assert!(CHUNK == crate::kv_blocks::ATTENTION_CHUNK);
/// The blocks of a chunk.
pub const CHUNK_BLOCKS: usize = CHUNK / BLOCK;

/// The vectors of 16 lanes that AVX-512's registers hold.
const MANY_REGISTERS: usize = 32;
/// The same for AVX2 and NEON. Only SSE2 has fewer.
const FEW_REGISTERS: usize = 8;

/// The most rows whose f32 or int16 sums fit in the registers, beside the operands.
pub const fn tile_rows<S: Simd>(panels: usize) -> usize {
    match S::REGISTERS {
        MANY_REGISTERS => 12,
        FEW_REGISTERS if panels == 1 => 6,
        FEW_REGISTERS => 2,
        _ => 1,
    }
}

/// Whether the f32 and int16 kernels take two panels at once. They do so to fill AVX-512's
/// registers, or to hide the latency of the sums when there are too few rows for that.
pub const fn takes_two_panels(registers: usize, rows: usize) -> bool {
    registers == MANY_REGISTERS || (registers == FEW_REGISTERS && rows <= 2)
}

/// Whether the int8 kernels take two panels at once, which needs registers for the codes of both.
pub const fn int8_takes_two_panels(registers: usize) -> bool {
    registers == MANY_REGISTERS
}

/// Cuts `rows` rows into tiles of at most `max_height`, tallest first, and evaluates the body for
/// each. The body gets the tile's first row, and its height as a constant.
///
/// This is a macro because a closure cannot be generic over a constant. Each height is another copy
/// of the body, so there are few of them, and 6 is used only where it is the tallest.
macro_rules! each_tile {
    ($rows:expr, $max_height:expr, |$first:ident, $height:ident| $body:expr) => {
        each_tile!(@heights [12 8 6 4 2 1], $rows, $max_height, $first, $height, $body)
    };
    (@heights [$($candidate:literal)*], $rows:expr, $max_height:expr, $first:ident, $height:ident, $body:expr) => {{
        let mut $first = 0;
        $(if const { $candidate <= $max_height && ($candidate != 6 || $max_height == 6) } {
            const $height: usize = $candidate;
            while $rows - $first >= $height {
                $body;
                $first += $height;
            }
        })*
    }};
}
pub(in crate::cpu) use each_tile;
