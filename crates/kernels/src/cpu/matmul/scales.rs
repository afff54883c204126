//! Reads the scales and the offsets of quantized panels.

use super::codes::signed_byte;
use super::layout::BlockLines;
use crate::cpu::isa::{Floats, Line, Simd, Words};
use crate::{Quantized, Scales};

/// How a K-quant stores the integers that scale its blocks.
///
/// A *minimum* is an integer offset that is subtracted. Without minima, the middle code is zero.
#[derive(Clone, Copy)]
pub enum IntegerScales {
    /// A byte of scale and a byte of minimum for each block.
    BytesWithMinima,
    /// A nibble of scale and a nibble of minimum for each half of a block.
    NibblesWithMinima,
    /// A signed byte for each block.
    SignedPerBlock,
    /// A signed byte for each half of a block.
    SignedPerHalfBlock,
}

impl IntegerScales {
    pub fn of(scales: Scales) -> Self {
        match scales {
            Scales::Superblock => Self::BytesWithMinima,
            Scales::SuperblockNibbles => Self::NibblesWithMinima,
            Scales::SuperblockBytes => Self::SignedPerBlock,
            Scales::SuperblockHalves => Self::SignedPerHalfBlock,
            _ => unreachable!("{scales:?} has no integer scales"),
        }
    }

    #[inline(always)]
    pub const fn has_minima(self) -> bool {
        matches!(self, Self::BytesWithMinima | Self::NibblesWithMinima)
    }

    /// How many scales a block has: one, or one for each half.
    #[inline(always)]
    pub const fn per_block(self) -> usize {
        match self {
            Self::BytesWithMinima | Self::SignedPerBlock => 1,
            Self::NibblesWithMinima | Self::SignedPerHalfBlock => 2,
        }
    }

    /// The scale of one half of block number `index`, from the block's [`block_scale_bits`].
    #[inline(always)]
    pub fn read<S: Simd>(self, bits: Words<S>, index: usize, half: usize) -> Words<S> {
        match self {
            Self::BytesWithMinima => bits & 0xff,
            Self::NibblesWithMinima => bits >> (8 * half as u32) & 0xf,
            // A word has the scales of four blocks, in the order 0, 2, 1, 3.
            Self::SignedPerBlock => signed_byte(bits, index / 2 % 2),
            Self::SignedPerHalfBlock => signed_byte(bits, half),
        }
    }
}

/// A weight is `scale * code + offset`. Each lane belongs to one output.
#[derive(Clone, Copy)]
pub struct ScaleAndOffset<S: Simd> {
    pub scale: Floats<S>,
    pub offset: Floats<S>,
}

/// The 16 bits of scales that belong to block number `index`, in the lower half of each word.
#[inline(always)]
pub fn block_scale_bits<S: Simd>(
    simd: S,
    panel: &[Line],
    block: BlockLines,
    index: usize,
) -> Words<S> {
    let two_blocks = simd.line(&panel[block.second_scales as usize]);
    if index % 2 == 1 {
        two_blocks >> 16
    } else {
        two_blocks
    }
}

/// The float that a K-quant's integer scales count in, for the chunk that has `blocks`.
#[inline(always)]
pub fn chunk_scale<S: Simd>(
    simd: S,
    form: Quantized,
    panel: &[Line],
    blocks: &[BlockLines],
) -> Floats<S> {
    let two_halves = simd.line(&panel[blocks[0].first_scales as usize]);
    two_halves.widen_f16() * form.codebook.unit()
}

/// The float that a K-quant's minima count in, from its line of float scales. It is negated,
/// because minima are subtracted.
#[inline(always)]
pub fn minimum_unit<S: Simd>(two_halves: Words<S>) -> Floats<S> {
    -(two_halves >> 16).widen_f16()
}

/// The scale and the offset of a block, in a format that stores both as floats.
#[inline(always)]
pub fn float_scale_and_offset<S: Simd>(
    simd: S,
    scales: Scales,
    panel: &[Line],
    block: BlockLines,
) -> ScaleAndOffset<S> {
    let first = simd.line(&panel[block.first_scales as usize]);
    match scales {
        Scales::F16(_) => ScaleAndOffset {
            scale: first.widen_f16(),
            offset: (first >> 16).widen_f16(),
        },
        Scales::Bf16(_) => ScaleAndOffset {
            scale: (first << 16).floats(),
            offset: (first & 0xffff_0000).floats(),
        },
        _ => ScaleAndOffset {
            scale: first.floats(),
            offset: simd.floats(panel[block.second_scales as usize].0),
        },
    }
}

/// The scale and the offset of one half of block number `index`, in any format.
#[inline(always)]
pub fn scale_and_offset<S: Simd>(
    simd: S,
    form: Quantized,
    panel: &[Line],
    block: BlockLines,
    index: usize,
    half: usize,
) -> ScaleAndOffset<S> {
    let first = simd.line(&panel[block.first_scales as usize]);
    let bits = block_scale_bits(simd, panel, block, index);
    let scale = match form.scales {
        Scales::F16(_) | Scales::Bf16(_) | Scales::F32(_) => {
            return float_scale_and_offset(simd, form.scales, panel, block);
        }
        Scales::Superblock => {
            return ScaleAndOffset {
                scale: first.widen_f16() * (bits & 0xff).to_float(),
                offset: minimum_unit(first) * (bits >> 8 & 0xff).to_float(),
            };
        }
        Scales::SuperblockNibbles => {
            let byte = bits >> (8 * half as u32);
            return ScaleAndOffset {
                scale: first.widen_f16() * (byte & 0xf).to_float(),
                offset: minimum_unit(first) * (byte >> 4 & 0xf).to_float(),
            };
        }
        Scales::Wide => first.floats(),
        Scales::Centred => bits.widen_f16(),
        Scales::CentredBf16 => (bits << 16).floats(),
        Scales::SuperblockBytes => {
            first.widen_f16()
                * IntegerScales::SignedPerBlock
                    .read(bits, index, half)
                    .to_float()
        }
        Scales::SuperblockHalves => {
            first.widen_f16()
                * IntegerScales::SignedPerHalfBlock
                    .read(bits, index, half)
                    .to_float()
        }
    };
    // The rest store no offset: their middle code stands for zero.
    ScaleAndOffset {
        scale,
        offset: scale * -form.middle(),
    }
}
