#![doc = include_str!("../README.md")]

mod blocks;
pub mod check;
mod codebook;
mod cpu;
#[cfg(feature = "cubecl")]
mod cube;
pub mod gpu;
mod host;
mod layout;
mod logged;
mod ops;
mod plain;
mod quantized;
mod source;
mod sparsity;
pub mod timing;

pub use burn_flex::Flex;
pub use codebook::Codebook;
pub use cpu::{Cpu, Precision, probe};
#[cfg(feature = "cubecl")]
pub use cube::Gpu;
pub use layout::{Parent, Pick, RowLayout, Span};
pub use ops::{
    Activation, AttentionInput, DeltaRule, Filter, HeadShape, Held, Kernels, Rows, to_host,
};
pub use plain::Plain;
pub use quantized::{BLOCK as QUANTIZED_BLOCK, Quantized, Scales};
pub use source::{Matrix, MatrixSource, Selected, WeightType};
pub use sparsity::{IndexInput, Sparse, Sparsity};
