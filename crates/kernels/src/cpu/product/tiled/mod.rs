//! The integer matmuls on AMX's tiles.
//!
//! Tiles multiply bytes, so a number of 16 bits is two *planes*: its low bytes and its high ones.
//! A chunk of weights is unpacked into planes once, and all rows pass over it. The integer sums are
//! those of the vector kernels, and are scaled in f32 by the same operations in the same order. So
//! the bits are the same, and a pass can choose between the two by its number of rows.
//!
//! Each kernel multiplies two tiles of rows by two of weights, for four tiles of sums:
//!
//! | Weights | The two tiles of rows | The two tiles of weights |
//! |---|---|---|
//! | int16 | The planes of 16 rows | The planes of a panel |
//! | K-quants | 32 rows | The planes of a panel's codes times their integer scales |
//! | Blocks of 32 | 32 rows | A panel's even and odd blocks, each beside zeros |
//! | Those of `--quantize` | 32 rows | Two panels |

mod blocks;
mod bounded;
mod int16;
pub(super) mod rows;
mod square;
mod superblocks;
mod unpack;

use self::square::Multiplier;
use super::Packed;
use super::activations::Rounding;
use super::pieces::Pieces;
use crate::WeightType;
use crate::cpu::instruction_set::TileUnit;
use crate::cpu::isa::Isa;
use crate::cpu::isa::tiles::TileModel;

/// The panels of a piece.
pub(super) const PANELS: usize = 2;

/// Whether tiles beat vectors for so many rows. A tile costs the same for 1 row as for 16, and most
/// weights must be unpacked for it. These limits come from counting instructions, not from timings.
pub(super) fn is_faster(rounding: Rounding, rows: usize) -> bool {
    match rounding {
        Rounding::None => false,
        Rounding::Bounded => rows >= 4,
        Rounding::Int16 | Rounding::Blocks { .. } | Rounding::Superblocks { .. } => rows >= 12,
    }
}

pub(super) fn multiply(isa: Isa, unit: TileUnit, weights: &Packed, pieces: Pieces<PANELS>) {
    match unit {
        #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
        TileUnit::Amx(amx) => multiply_on(isa, &mut amx.tiles(), weights, pieces),
        TileUnit::Model => multiply_on(isa, &mut TileModel::default(), weights, pieces),
    }
}

fn multiply_on(isa: Isa, tiles: &mut dyn Multiplier, weights: &Packed, mut pieces: Pieces<PANELS>) {
    while let Some(piece) = pieces.next() {
        let WeightType::Quantized(form) = weights.weight_type else {
            int16::multiply(isa, tiles, piece);
            continue;
        };
        match weights.rounding {
            Rounding::Bounded => bounded::multiply(isa, tiles, piece),
            Rounding::Superblocks { .. } => superblocks::multiply(isa, tiles, form, piece),
            Rounding::Blocks { .. } => blocks::multiply(isa, tiles, form, piece),
            Rounding::None | Rounding::Int16 => unreachable!("these codes are not for tiles"),
        }
    }
}
