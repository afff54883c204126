//! The number formats of weights.

use half::{bf16, f16};

use crate::quantized::Quantized;

/// How weights are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WeightType {
    /// The upper half of an `f32`.
    Bf16,
    /// IEEE half precision.
    F16,
    /// IEEE single precision.
    F32,
    /// Codes with scales.
    Quantized(Quantized),
}

impl WeightType {
    /// The size of the units that a row consists of: a float, or a word of a quantized row.
    pub(crate) fn unit_bytes(self) -> usize {
        match self {
            Self::Bf16 | Self::F16 => size_of::<u16>(),
            Self::F32 | Self::Quantized(_) => size_of::<u32>(),
        }
    }

    /// The size of a row of `columns` weights.
    pub fn row_bytes(self, columns: usize) -> usize {
        let units = match self {
            Self::Quantized(format) => format.row_words(columns),
            Self::Bf16 | Self::F16 | Self::F32 => columns,
        };
        units * self.unit_bytes()
    }

    /// Decodes little-endian rows of `columns` weights to `f32`.
    pub fn widen(self, bytes: &[u8], columns: usize) -> Vec<f32> {
        match self {
            Self::Bf16 => decode(bytes, |half| bf16::from_le_bytes(half).to_f32()),
            Self::F16 => decode(bytes, |half| f16::from_le_bytes(half).to_f32()),
            Self::F32 => decode(bytes, f32::from_le_bytes),
            Self::Quantized(format) => bytes
                .chunks(self.row_bytes(columns))
                .flat_map(|row| format.widen_row(row, columns))
                .collect(),
        }
    }
}

fn decode<const BYTES: usize>(bytes: &[u8], to_f32: impl Fn([u8; BYTES]) -> f32) -> Vec<f32> {
    let (floats, _) = bytes.as_chunks();
    floats.iter().copied().map(to_f32).collect()
}
