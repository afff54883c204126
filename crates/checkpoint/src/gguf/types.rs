//! GGUF's numbers for the types of tensors.

use furcate_kernels::WeightType;

use crate::tensors::{BlockSize, BlockType, Encoding};

pub(super) const SUPPORTED_TYPES: &str =
    "F32, F16, BF16, Q8_0, Q4_0 to Q5_1, Q2_K to Q6_K, IQ2 to IQ4, and MXFP4";

/// A type of tensor that furcate reads.
pub(super) struct TensorType {
    pub encoding: Encoding,
    /// A float counts as a block of one value.
    block: BlockSize,
}

impl TensorType {
    fn float(weight_type: WeightType, bytes: usize) -> Self {
        Self {
            encoding: Encoding::Float(weight_type),
            block: BlockSize { values: 1, bytes },
        }
    }

    /// The size of a tensor, unless it is empty, overflows, or has rows that are not whole blocks.
    pub fn byte_count(&self, shape: &[usize]) -> Option<usize> {
        let mut value_count: usize = 1;
        for &length in shape {
            value_count = value_count.checked_mul(length)?;
        }
        let columns = shape.last()?;
        if value_count == 0 || !columns.is_multiple_of(self.block.values) {
            return None;
        }
        (value_count / self.block.values).checked_mul(self.block.bytes)
    }
}

pub(super) fn tensor_type(id: u32) -> Option<TensorType> {
    let block_type = match id {
        0 => return Some(TensorType::float(WeightType::F32, 4)),
        1 => return Some(TensorType::float(WeightType::F16, 2)),
        30 => return Some(TensorType::float(WeightType::Bf16, 2)),
        2 => BlockType::Q4_0,
        3 => BlockType::Q4_1,
        6 => BlockType::Q5_0,
        7 => BlockType::Q5_1,
        8 => BlockType::Q8_0,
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
        _ => return None,
    };
    Some(TensorType {
        encoding: Encoding::Blocks(block_type),
        block: block_type.size(),
    })
}

/// What an error calls a type that [`tensor_type`] does not know.
pub(super) fn unsupported_type_name(id: u32) -> String {
    let name = match id {
        9 => "Q8_1",
        15 => "Q8_K",
        19 => "IQ1_S",
        29 => "IQ1_M",
        34 => "TQ1_0",
        35 => "TQ2_0",
        40 => "NVFP4",
        41 => "Q1_0",
        42 => "Q2_0",
        43 => "F8_E4M3",
        _ => return format!("number {id}"),
    };
    name.to_owned()
}
