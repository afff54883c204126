#![doc = include_str!("../README.md")]

mod blocks;
pub mod check;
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

pub use burn_flex::Flex;
pub use cpu::{Cpu, Precision, probe};
#[cfg(feature = "cubecl")]
pub use cube::Gpu;
pub use layout::{Layout, Parent, Span};
pub use ops::{Activation, DeltaRule, Heads, Held, Kernels, Pick, Rows, to_host};
pub use plain::Plain;
pub use quantized::{BLOCK as QUANTIZED_BLOCK, Quantized, Scales};
pub use source::{Matrix, MatrixSource, Selected, WeightType};
