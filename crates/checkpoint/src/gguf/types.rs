//! GGUF's numbers for the types of tensors.

use furcate_kernels::WeightType;

use crate::tensors::{BlockType, Encoding};

pub(super) const SUPPORTED: &str =
    "F32, F16, BF16, Q8_0, Q4_0 to Q5_1, Q2_K to Q6_K, IQ2 to IQ4, and MXFP4";

/// A type's encoding with the values and bytes of a block, or else its name.
pub(super) fn tensor_type(id: u32) -> Result<(Encoding, usize, usize), String> {
    let kind = match id {
        0 => return Ok((Encoding::Float(WeightType::F32), 1, 4)),
        1 => return Ok((Encoding::Float(WeightType::F16), 1, 2)),
        30 => return Ok((Encoding::Float(WeightType::Bf16), 1, 2)),
        2 => BlockType::Q4,
        3 => BlockType::Q4Offset,
        6 => BlockType::Q5,
        7 => BlockType::Q5Offset,
        8 => BlockType::Q8,
        10 => BlockType::Q2K,
        11 => BlockType::Q3K,
        12 => BlockType::Q4K,
        13 => BlockType::Q5K,
        14 => BlockType::Q6K,
        16 => BlockType::Iq2Xxs,
        17 => BlockType::Iq2Xs,
        18 => BlockType::Iq3Xxs,
        20 => BlockType::Iq4Nl,
        21 => BlockType::Iq3S,
        22 => BlockType::Iq2S,
        23 => BlockType::Iq4Xs,
        39 => BlockType::Mxfp4,
        _ => {
            #[rustfmt::skip]
            let others = [
                (9, "Q8_1"), (15, "Q8_K"), (19, "IQ1_S"), (29, "IQ1_M"), (34, "TQ1_0"), (35, "TQ2_0"),
                (40, "NVFP4"), (41, "Q1_0"), (42, "Q2_0"), (43, "F8_E4M3"),
            ];
            return Err(others
                .iter()
                .find(|(own, _)| *own == id)
                .map_or(format!("number {id}"), |(_, name)| (*name).to_owned()));
        }
    };
    let (values, bytes) = kind.block();
    Ok((Encoding::Blocks(kind), values, bytes))
}
