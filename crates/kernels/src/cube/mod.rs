//! The GPU kernels, written once in CubeCL for CUDA, Vulkan and Metal.
//!
//! As on the CPU, the order of a result's sums depends only on its own row and that row's path, so
//! batching changes no bit. A kernel is compiled for a model's sizes and precisions, and never for
//! a pass's. What differs between passes comes in *tables*: buffers of 32-bit numbers that the host
//! fills.
//!
//! CubeCL has its own words, which appear here only in its built-in names:
//!
//! | Here | CUDA | CubeCL | Built-in names |
//! |---|---|---|---|
//! | thread | thread | unit | `UNIT_POS` in its workgroup, `ABSOLUTE_POS` in the whole launch |
//! | subgroup | warp | plane | `PLANE_DIM` is its size, and `plane_shuffle_xor` a shuffle |
//! | workgroup | block | cube | `CUBE_POS` is its index, and `sync_cube` a barrier |
//! | fragment | fragment | matrix | `cmma` has the tensor cores' instructions |
//!
//! A function marked `#[cube]` runs on the device. What is marked `comptime` is evaluated when the
//! kernel is compiled, and each different value gives another kernel. On the device, `select`, `&&`
//! and `||` evaluate both sides. A read past the end of a buffer is harmless, except through
//! `read_unchecked`.
//!
//! Each operation's file has its kernels, and then the method of `Context` that launches them.

#![allow(unsafe_code)]
#![allow(
    clippy::too_many_arguments,
    reason = "a kernel's bindings are its arguments"
)]
#![allow(
    clippy::collapsible_if,
    reason = "a condition at compile time leaves its code out"
)]

// The device and its memory.
mod arithmetic;
mod buffer;
mod capabilities;
mod context;
pub(crate) mod kernel_cache;
mod kv_cache;
mod memory;
mod pool;
mod pool_size;
mod stored;
mod submissions;
mod util;

// Parts that several kernels share.
mod dequantize;
mod f16_range;
mod math;
mod mma;
mod prologue;
mod reduce;
mod weight_layout;
mod workgroup;

// The operations.
mod attention;
mod convolution;
mod copy;
mod delta_rule;
mod elementwise;
mod encoder;
mod experts;
mod indexer;
mod matmul;
mod norm;
mod probe;
mod readout;
mod sampling;
mod streams;
mod weights;

// The implementation of `Kernels`, which calls them.
mod kernels;

pub use self::arithmetic::Arithmetic;
pub use self::kernels::Gpu;

#[cfg(all(test, feature = "test-compilers"))]
mod gpu_compilers;
#[cfg(all(test, feature = "wgpu"))]
mod gpu_tests;
#[cfg(all(test, feature = "wgpu"))]
mod gpu_tests_at_scale;
#[cfg(all(test, any(feature = "cuda", feature = "wgpu")))]
mod gpu_tile_tests;
