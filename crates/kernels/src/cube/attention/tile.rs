//! The shape of one workgroup's part of attention: some query heads that share a KV head.

use super::mma::MmaAttentionTile;
use super::scalar::ScalarTile;
use crate::cube::arithmetic::Arithmetic;
use crate::cube::capabilities::Capabilities;
use crate::{HeadShape, KvFormat};

/// The kind of tile depends only on the model and its precision. Its height changes no bit.
#[derive(Clone, Copy, Debug)]
pub(in crate::cube) enum AttentionTile {
    Scalar(ScalarTile),
    Mma(MmaAttentionTile),
}

impl AttentionTile {
    /// The tile for prefill.
    pub fn tallest(capabilities: &Capabilities, arithmetic: Arithmetic, heads: HeadShape) -> Self {
        let uses_mma = arithmetic == Arithmetic::Bf16 && heads.kv_format == KvFormat::F16;
        match MmaAttentionTile::tallest(heads.head_size) {
            Some(tile) if uses_mma => Self::Mma(tile),
            _ => Self::Scalar(ScalarTile::tallest(capabilities, heads.head_size)),
        }
    }

    /// A tile that is no taller than `rows` need, for decoding.
    pub fn shortened_to(self, rows: usize) -> Self {
        match self {
            Self::Scalar(tile) => Self::Scalar(tile.shortened_to(rows)),
            Self::Mma(tile) => Self::Mma(tile.shortened_to(rows)),
        }
    }

    pub fn height(self) -> usize {
        match self {
            Self::Scalar(tile) => tile.height,
            Self::Mma(tile) => tile.height,
        }
    }
}
