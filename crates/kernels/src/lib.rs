//! furcate's fused operations, as an extension of Burn's back ends.
//!
//! **Internal: this crate makes no promise of stability.**
//!
//! [`Kernels`] lists the operations. [`Plain`] writes them in Burn's tensor operations, runs on
//! any back end, and is the tests' oracle. [`Cpu`] has threaded SIMD versions whose every result
//! depends on its own row's path alone, to the last bit.

mod cpu;
pub mod gpu;
mod layout;
mod ops;
mod plain;
mod source;

pub use burn_flex::Flex;
pub use cpu::{Cpu, probe};
pub use layout::{Layout, Parent, Span};
pub use ops::{Activation, DeltaRule, Heads, Held, Kernels, Route, Rows, to_host};
pub use plain::Plain;
pub use source::{Matrix, MatrixSource, Precision};
