//! The kernels that keep their sums in vector registers. They run on any processor.
//!
//! Each is compiled for every instruction set, and for one panel and for two. Where `dispatch` never
//! gives it two, an `if const` at its start keeps that copy from being compiled.

#![allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep values in registers"
)]

pub mod block_quant;
pub mod bounded;
pub mod float;
pub mod int16;
mod int8_tiles;
pub mod k_quant;
