//! The number formats of the KV cache.

use half::f16;

/// How keys and values are stored. They are rounded as soon as they are computed, so they are the
/// same numbers in the pass that made them as later from the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KvFormat {
    /// IEEE single precision, as they were computed.
    F32,
    /// IEEE half precision.
    F16,
    /// 16-bit integers, with a scale for each head of each position. Only on the CPU.
    Int16,
    /// 8-bit integers, with a scale for each head of each position. Only on the CPU.
    Int8,
}

impl KvFormat {
    /// The size of one number.
    pub(crate) const fn element_bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Int16 => 2,
            Self::Int8 => 1,
        }
    }

    /// The size of the scale of one key or one value. Floats have none.
    pub(crate) const fn scale_bytes(self) -> usize {
        if self.is_integer() {
            size_of::<f32>()
        } else {
            0
        }
    }

    pub(crate) const fn is_integer(self) -> bool {
        matches!(self, Self::Int16 | Self::Int8)
    }

    /// The size of one head's key, or of its value.
    pub const fn head_bytes(self, head_size: usize) -> usize {
        head_size * self.element_bytes() + self.scale_bytes()
    }
}

/// Rounds a key or a value to f16. One that is too large saturates, instead of becoming infinite.
pub(crate) fn to_half(value: f32) -> f16 {
    f16::from_f32(value.clamp(f16::MIN.to_f32(), f16::MAX.to_f32()))
}
