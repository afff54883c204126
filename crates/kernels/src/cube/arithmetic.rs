//! The kinds of arithmetic that a GPU's matmuls can use.

/// What matmuls round their activations and weights to. Sums are always f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    /// Nothing is rounded, and no tensor core is used.
    F32,
    /// Cooperative matrices, on any back end. Each row is scaled to fit the range of f16.
    F16,
    /// NVIDIA's `mma.sync`, from sm_80 on. With an f16 KV cache, attention uses it too.
    Bf16,
}
