//! The shape of one workgroup's part of a matmul. It decides the speed, and never a bit of the
//! result.

use super::mma::MmaTile;
use super::staged::StagedTile;
use crate::WeightType;
use crate::cube::arithmetic::Arithmetic;
use crate::cube::capabilities::Capabilities;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::cube) enum MatmulTile {
    Staged(StagedTile),
    Mma(MmaTile),
}

/// What a tile is chosen for.
#[derive(Clone, Copy)]
pub(in crate::cube) struct MatmulSize {
    pub rows: usize,
    pub outputs: usize,
    /// Without a type, the tile's height suits weights of any type.
    pub weight_type: Option<WeightType>,
}

impl MatmulTile {
    /// The largest tile that the rows make good use of, and that leaves work for the whole device.
    pub fn choose(capabilities: &Capabilities, arithmetic: Arithmetic, size: MatmulSize) -> Self {
        let staged = |cores| StagedTile::choose(capabilities, cores, size.rows, size.outputs);
        match arithmetic {
            Arithmetic::F32 => Self::Staged(staged(None)),
            Arithmetic::F16 => Self::Staged(staged(capabilities.tensor_cores)),
            Arithmetic::Bf16 => Self::Mma(MmaTile::choose(capabilities, size)),
        }
    }

    /// A tile of the same height whose weights, of this type, fit in registers.
    pub(super) fn narrowed_for(self, weight_type: WeightType) -> Self {
        match self {
            Self::Staged(_) => self,
            Self::Mma(tile) => Self::Mma(tile.narrowed_for(weight_type)),
        }
    }

    pub fn rows(self) -> usize {
        match self {
            Self::Staged(tile) => tile.rows,
            Self::Mma(tile) => tile.rows(),
        }
    }

    pub fn columns(self) -> usize {
        match self {
            Self::Staged(tile) => tile.columns,
            Self::Mma(tile) => tile.columns(),
        }
    }

    /// Whether the kernel for this tile can compute a prologue as it reads its input.
    pub(super) fn fuses_prologue(self) -> bool {
        match self {
            Self::Staged(tile) => tile.fuses_prologue(),
            Self::Mma(tile) => tile.fuses_prologue(),
        }
    }
}
