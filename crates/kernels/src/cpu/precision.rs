//! The number formats that the CPU multiplies in.

/// Which matmuls round their activations to integers. Each gives the same bits on any processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// No matmul does.
    F32,
    /// Matmuls with quantized weights round to int8.
    F32Int8,
    /// Matmuls with quantized weights round to int8, and those with 16-bit weights to int16.
    Int16Int8,
}

impl Precision {
    /// The fastest on this processor. NEON multiplies int16 no faster than f32, and on many cores
    /// at half the rate.
    pub fn fastest() -> Self {
        if cfg!(target_arch = "x86_64") {
            Self::Int16Int8
        } else {
            Self::F32Int8
        }
    }
}
