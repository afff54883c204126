//! GGUF's numbers for the types of tensors.

use furcate_kernels::WeightType;

use crate::tensors::{BlockType, Encoding};

pub(super) const SUPPORTED: &str =
    "F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K and Q6_K";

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
        12 => BlockType::Q4K,
        13 => BlockType::Q5K,
        14 => BlockType::Q6K,
        _ => {
            #[rustfmt::skip]
            let others = [
                (9, "Q8_1"), (10, "Q2_K"), (11, "Q3_K"), (15, "Q8_K"), (16, "IQ2_XXS"), (17, "IQ2_XS"),
                (18, "IQ3_XXS"), (19, "IQ1_S"), (20, "IQ4_NL"), (21, "IQ3_S"), (22, "IQ2_S"), (23, "IQ4_XS"),
                (29, "IQ1_M"), (34, "TQ1_0"), (35, "TQ2_0"), (39, "MXFP4"), (40, "NVFP4"), (41, "Q1_0"),
                (42, "Q2_0"), (43, "F8_E4M3"),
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
