#![doc = include_str!("../README.md")]

mod benchmark;
pub mod check;
mod checkpointed;
mod codebook;
mod cpu;
#[cfg(feature = "cubecl")]
mod cube;
mod gelu;
pub mod gpu;
mod hadamard;
mod host;
mod inputs;
mod kv_blocks;
mod kv_format;
mod layout;
mod ops;
#[cfg(any(test, feature = "burn"))]
mod plain;
mod quantize;
mod quantized;
mod source;
mod sparsity;
mod state_part;
mod stored;
pub mod timing;
mod weight_type;

#[cfg(any(test, feature = "burn"))]
pub use burn_flex::Flex;
pub use codebook::Codebook;
pub use cpu::{Cpu, InstructionSet, Precision, probe};
#[cfg(feature = "cubecl")]
pub use cube::{Arithmetic, Gpu};
pub use gelu::Gelu;
pub use inputs::{
    Activation, AttentionInput, DeltaGates, DeltaRule, Dims, Filter, HeadShape, Norm, QkNorms,
    RopeAngles, RowUpdate,
};
pub use kv_format::KvFormat;
pub use layout::{List, Parent, RowLayout, RowSource, Span};
#[cfg(any(test, feature = "burn"))]
pub use ops::BurnKernels;
pub use ops::{Kernels, Rows};
#[cfg(any(test, feature = "burn"))]
pub use plain::{Plain, to_host};
pub use quantize::{equalising_scales, quantize_row};
pub use quantized::{BLOCK as QUANTIZED_BLOCK, Quantized, ROTATED_GROUP, Scales};
pub use source::{Matrix, MatrixSource, SelectedRows};
pub use sparsity::{IndexInput, Sparse, Sparsity};
pub use state_part::StatePart;
pub use stored::{KvKind, PartReader, PartWriter, StoreStates};
pub use weight_type::WeightType;
