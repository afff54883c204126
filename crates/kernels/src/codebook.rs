//! What the codes of a quantized weight stand for.

use half::f16;

/// The number that a code stands for, before its scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Codebook {
    /// The code itself. Only this codebook is used with an offset.
    Linear,
    /// The table of GGUF's IQ4 types.
    Iq4,
    /// The table of IQ3_S. In this table and the next two, the codes ascend by magnitude, and their
    /// lowest bit is the sign.
    Iq3,
    /// The table of IQ3_XXS.
    Iq3Xxs,
    /// The table of the IQ2 types.
    Iq2,
    /// The 4-bit floats (E2M1), doubled so that they are whole numbers.
    Fp4,
    /// The 8-bit floats with four bits of exponent (E4M3).
    Fp8,
}

impl Codebook {
    /// The whole numbers that the codes index, if this codebook is a table.
    pub(crate) const fn table(self) -> Option<[i8; 16]> {
        Some(match self {
            Self::Linear | Self::Fp8 => return None,
            Self::Iq4 => [
                -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113,
            ],
            Self::Iq3 => [1, -1, 3, -3, 5, -5, 7, -7, 9, -9, 11, -11, 13, -13, 15, -15],
            Self::Iq3Xxs => [
                2, -2, 6, -6, 10, -10, 14, -14, 18, -18, 22, -22, 26, -26, 31, -31,
            ],
            Self::Iq2 => [8, -8, 25, -25, 43, -43, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
            Self::Fp4 => [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12],
        })
    }

    /// What one step of the table is worth.
    pub(crate) const fn unit(self) -> f32 {
        match self {
            Self::Iq3Xxs => 0.5,
            Self::Iq2 => 0.125,
            _ => 1.0,
        }
    }

    /// What `code` stands for.
    pub fn value(self, code: u8) -> f32 {
        if let Some(table) = self.table() {
            f32::from(table[usize::from(code)]) * self.unit()
        } else if self == Self::Fp8 {
            let sign = u16::from(code & 0x80) << 8;
            let magnitude = u16::from(code & 0x7f) << 7;
            f16::from_bits(sign | magnitude).to_f32() * FP8_IN_F16
        } else {
            code.into()
        }
    }
}

/// An FP8 whose bits are put into an f16 is too small by this factor, because the biases of their
/// exponents differ.
pub(crate) const FP8_IN_F16: f32 = 256.0;
