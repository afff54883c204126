//! The formats of weights that have a vector kernel of their own.
//!
//! [`Format`] names them at run time. Each quantized one is also a type, so that its kernel is
//! compiled with the widths as constants.

use super::codes::dot_bits;
use super::rounding::Rounding;
use super::scales::IntegerScales;
use crate::cpu::isa::{BitWidth, Bits};
use crate::{Quantized, Scales, WeightType};

/// How packed weights are stored and multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    F32,
    F16,
    Bf16,
    /// Quantized weights that are widened to f32, a chunk at a time.
    Dequantized,
    /// 16-bit floats that were rounded to int16.
    Int16,
    /// The 8-bit form of `--quantize`.
    Bounded,
    Q2K,
    Q3K,
    Q4K,
    Q5K,
    Q6K,
    Iq2,
    Iq3,
    Iq4Xs,
    Q4_0,
    Q5_0,
    Q8_0,
    Iq4Nl,
    Mxfp4,
    Affine {
        bits: usize,
    },
}

impl Format {
    pub fn of(weight_type: WeightType, rounding: Rounding) -> Self {
        match (rounding, weight_type) {
            (Rounding::Int16, _) => Self::Int16,
            (Rounding::Bounded, _) => Self::Bounded,
            (_, WeightType::F32) => Self::F32,
            (_, WeightType::F16) => Self::F16,
            (_, WeightType::Bf16) => Self::Bf16,
            (Rounding::None, WeightType::Quantized(_)) => Self::Dequantized,
            (_, WeightType::Quantized(form)) => Self::of_quantized(form),
        }
    }

    fn of_quantized(form: Quantized) -> Self {
        match (form.scales, form.bits, dot_bits(form)) {
            (Scales::SuperblockNibbles, 2, 2) => Self::Q2K,
            (Scales::SuperblockHalves, 3, 3) => Self::Q3K,
            (Scales::Superblock, 4, 4) => Self::Q4K,
            (Scales::Superblock, 5, 5) => Self::Q5K,
            (Scales::SuperblockHalves, 6, 6) => Self::Q6K,
            (Scales::SuperblockHalves, 3, 7) => Self::Iq2,
            (Scales::SuperblockBytes, 4, 6) => Self::Iq3,
            (Scales::SuperblockBytes, 4, 8) => Self::Iq4Xs,
            (Scales::Centred, 4, 4) => Self::Q4_0,
            (Scales::Centred, 5, 5) => Self::Q5_0,
            (Scales::Centred, 8, 8) => Self::Q8_0,
            (Scales::Centred, 4, 8) => Self::Iq4Nl,
            (Scales::CentredBf16, 4, 5) => Self::Mxfp4,
            (Scales::F16(_) | Scales::Bf16(_) | Scales::F32(_), bits, _) => Self::Affine { bits },
            _ => unreachable!("no format has {form:?}"),
        }
    }
}

/// A format with a float scale for each chunk, and integer scales for the blocks within it.
pub trait KQuant {
    /// The width of a code in memory.
    type StoredBits: BitWidth;
    /// The width of the numbers that are multiplied. It is larger if codes pick from a codebook.
    type DotBits: BitWidth;
    const SCALES: IntegerScales;
}

/// A format with a float scale for each block.
pub trait BlockQuant {
    /// The width of a code in memory.
    type StoredBits: BitWidth;
    /// The width of the numbers that are multiplied. It is larger if codes pick from a codebook.
    type DotBits: BitWidth;
    const SCALE: BlockScale;
}

/// What a block of a [`BlockQuant`] has beside its codes.
#[derive(Clone, Copy)]
pub enum BlockScale {
    F16,
    Bf16,
    /// A scale and an offset, in the type of float that the weights' [`Scales`] name.
    WithOffset,
}

/// GGUF's Q2_K.
pub struct Q2K;

impl KQuant for Q2K {
    type StoredBits = Bits<2>;
    type DotBits = Bits<2>;
    const SCALES: IntegerScales = IntegerScales::NibblesWithMinima;
}

/// GGUF's Q3_K.
pub struct Q3K;

impl KQuant for Q3K {
    type StoredBits = Bits<3>;
    type DotBits = Bits<3>;
    const SCALES: IntegerScales = IntegerScales::SignedPerHalfBlock;
}

/// GGUF's Q4_K, and the 4-bit form of `--quantize`.
pub struct Q4K;

impl KQuant for Q4K {
    type StoredBits = Bits<4>;
    type DotBits = Bits<4>;
    const SCALES: IntegerScales = IntegerScales::BytesWithMinima;
}

/// GGUF's Q5_K.
pub struct Q5K;

impl KQuant for Q5K {
    type StoredBits = Bits<5>;
    type DotBits = Bits<5>;
    const SCALES: IntegerScales = IntegerScales::BytesWithMinima;
}

/// GGUF's Q6_K.
pub struct Q6K;

impl KQuant for Q6K {
    type StoredBits = Bits<6>;
    type DotBits = Bits<6>;
    const SCALES: IntegerScales = IntegerScales::SignedPerHalfBlock;
}

/// GGUF's IQ2_XXS, IQ2_XS and IQ2_S.
pub struct Iq2;

impl KQuant for Iq2 {
    type StoredBits = Bits<3>;
    type DotBits = Bits<7>;
    const SCALES: IntegerScales = IntegerScales::SignedPerHalfBlock;
}

/// GGUF's IQ3_XXS and IQ3_S.
pub struct Iq3;

impl KQuant for Iq3 {
    type StoredBits = Bits<4>;
    type DotBits = Bits<6>;
    const SCALES: IntegerScales = IntegerScales::SignedPerBlock;
}

/// GGUF's IQ4_XS.
pub struct Iq4Xs;

impl KQuant for Iq4Xs {
    type StoredBits = Bits<4>;
    type DotBits = Bits<8>;
    const SCALES: IntegerScales = IntegerScales::SignedPerBlock;
}

/// GGUF's Q4_0.
pub struct Q4_0;

impl BlockQuant for Q4_0 {
    type StoredBits = Bits<4>;
    type DotBits = Bits<4>;
    const SCALE: BlockScale = BlockScale::F16;
}

/// GGUF's Q5_0.
pub struct Q5_0;

impl BlockQuant for Q5_0 {
    type StoredBits = Bits<5>;
    type DotBits = Bits<5>;
    const SCALE: BlockScale = BlockScale::F16;
}

/// GGUF's Q8_0.
pub struct Q8_0;

impl BlockQuant for Q8_0 {
    type StoredBits = Bits<8>;
    type DotBits = Bits<8>;
    const SCALE: BlockScale = BlockScale::F16;
}

/// GGUF's IQ4_NL.
pub struct Iq4Nl;

impl BlockQuant for Iq4Nl {
    type StoredBits = Bits<4>;
    type DotBits = Bits<8>;
    const SCALE: BlockScale = BlockScale::F16;
}

/// MXFP4, whose scales were widened to bf16 when it was read.
pub struct Mxfp4;

impl BlockQuant for Mxfp4 {
    type StoredBits = Bits<4>;
    type DotBits = Bits<5>;
    const SCALE: BlockScale = BlockScale::Bf16;
}

/// `scale * code + offset`: GGUF's Q4_1 and Q5_1, and the weights of AWQ, GPTQ and MLX.
pub struct Affine<const BITS: usize>;

impl<const BITS: usize> BlockQuant for Affine<BITS> {
    type StoredBits = Bits<BITS>;
    type DotBits = Bits<BITS>;
    const SCALE: BlockScale = BlockScale::WithOffset;
}
