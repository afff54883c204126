//! What weights, activations and the KV cache are rounded to.

furcate_core::named_enum! {
    /// What 16-bit weights are rounded to while they load.
    pub enum Quantize {
        /// 8 bits, with a scale for each 32.
        #[default]
        Q8 = "q8",
        /// 4 bits, with a scale for each 32. The embedding and the output get 8.
        Q4 = "q4",
    }
}

furcate_core::named_enum! {
    /// How keys and values are held.
    pub enum KeyValueType {
        /// As they were computed.
        #[default]
        F32 = "f32",
        /// In half the memory. Results differ from f32's, and are exact among themselves.
        F16 = "f16",
    }
}

furcate_core::named_enum! {
    /// What matrix products round activations to: with 16-bit weights, and with quantized ones.
    /// Each is exact in itself, and their results differ from each other.
    pub enum Precision {
        /// The fastest on the device.
        #[default]
        Auto = "auto",
        /// Nothing is rounded.
        F32 = "f32",
        /// Only products with quantized weights are in integers. For the CPU.
        F32Int8 = "f32+int8",
        /// Products are in int16 with 16-bit weights, and in int8 with quantized ones. For the CPU.
        Int16Int8 = "int16+int8",
        /// Activations and all weights are rounded to f16, and sums are f32. For a GPU's tensor cores.
        F16 = "f16",
    }
}
