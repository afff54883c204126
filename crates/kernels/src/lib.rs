#![doc = include_str!("../README.md")]

mod blocks;
pub mod check;
mod codebook;
mod cpu;
#[cfg(feature = "cubecl")]
mod cube;
pub mod gpu;
mod hadamard;
mod host;
mod kv_format;
mod layout;
mod logged;
mod ops;
mod plain;
mod quantize;
mod quantized;
mod source;
mod sparsity;
pub mod timing;

pub use burn_flex::Flex;
pub use codebook::Codebook;
pub use cpu::{Cpu, InstructionSet, Precision, probe};
#[cfg(feature = "cubecl")]
pub use cube::Gpu;
pub use kv_format::KvFormat;
pub use layout::{Parent, Pick, RowLayout, Span};
pub use ops::{
    Activation, AttentionInput, DeltaRule, Dims, Filter, HeadShape, Held, Kernels, List, Rows,
    to_host,
};
pub use plain::Plain;
pub use quantize::{equalising_scales, quantize_row};
pub use quantized::{BLOCK as QUANTIZED_BLOCK, Quantized, ROTATED_GROUP, Scales};
pub use source::{Matrix, MatrixSource, Selected, WeightType};
pub use sparsity::{IndexInput, Sparse, Sparsity};
