//! What weights, activations and the KV cache are rounded to.

use furcate_kernels::KvFormat;

furcate_core::named_enum! {
    /// What 16-bit weights are rounded to while they load.
    pub enum Quantize {
        /// 8 bits.
        #[default]
        Q8 = "q8",
        /// 4 bits. The embedding and the output get 8.
        Q4 = "q4",
    }
}

furcate_core::named_enum! {
    /// How the KV cache is stored. Each type is exact in itself, and their results differ slightly.
    pub enum KeyValueType {
        /// As they were computed.
        F32 = "f32",
        /// Floats in half that memory.
        F16 = "f16",
        /// Integers in about as much, with a scale for each head of each token. For the CPU.
        Int16 = "int16",
        /// The same in 8 bits. For the CPU.
        Q8 = "q8",
        /// `F32` with [`Precision::F32`], and otherwise the faster of the 16-bit types.
        #[default]
        Auto = "auto",
    }
}

impl KeyValueType {
    /// The kernels' format for this type. `precision` must not be `Auto`.
    pub(crate) fn format(self, precision: Precision) -> KvFormat {
        match (self, precision) {
            (Self::F32, _) | (Self::Auto, Precision::F32) => KvFormat::F32,
            (Self::Int16, _) | (Self::Auto, Precision::Int16Int8) => KvFormat::Int16,
            (Self::F16 | Self::Auto, _) => KvFormat::F16,
            (Self::Q8, _) => KvFormat::Int8,
        }
    }

    pub(crate) fn from_format(format: KvFormat) -> Self {
        match format {
            KvFormat::F32 => Self::F32,
            KvFormat::F16 => Self::F16,
            KvFormat::Int16 => Self::Int16,
            KvFormat::Int8 => Self::Q8,
        }
    }
}

furcate_core::named_enum! {
    /// What matmuls round activations to: with 16-bit weights, and with quantized ones.
    /// Each is exact in itself, and their results differ from each other.
    pub enum Precision {
        /// The fastest on the device.
        #[default]
        Auto = "auto",
        /// Nothing is rounded.
        F32 = "f32",
        /// Only matmuls with quantized weights are in integers. For the CPU.
        F32Int8 = "f32+int8",
        /// Matmuls are in int16 with 16-bit weights, and in int8 with quantized ones. For the CPU.
        Int16Int8 = "int16+int8",
        /// Activations and all weights are rounded to f16, and sums are f32. For a GPU's tensor cores.
        F16 = "f16",
        /// The same in bf16, and attention is on tensor cores too. For NVIDIA's GPUs from sm_80 on.
        Bf16 = "bf16",
    }
}

impl Precision {
    /// Whether it is one of those that only a GPU's tensor cores have.
    #[doc(hidden)]
    pub fn uses_tensor_cores(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16)
    }
}
