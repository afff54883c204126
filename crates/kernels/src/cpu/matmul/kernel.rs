//! The families of matmul kernels.

/// A family of kernels. Each reads the activations in its own layout, and all give the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    /// Plain dot products in vector registers, for any weights on any processor.
    Vector,
    /// Half the multiplications, for many rows on AVX2.
    Winograd,
    /// Tile registers, for many rows on AMX.
    Amx,
}
