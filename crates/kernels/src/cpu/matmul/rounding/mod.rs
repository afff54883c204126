//! Rounds activations to integers, in the way that the weights' format calls for.

pub mod bounded;
pub mod int16;
pub mod int8;

/// What a matmul rounds its activations to. The weights decide it, when they are packed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// They stay f32.
    None,
    /// To int16, with a scale for each chunk. The weights are rounded the same way.
    Int16,
    /// To int8, with a scale for each block. `zero_point` is that of the weights' codes.
    Blocks { zero_point: i32 },
    /// To int8, with a scale for each chunk, and after a Hadamard rotation if the weights had one.
    Superblocks { rotated: bool },
    /// To rotated and [`bounded`] int8.
    Bounded,
}
