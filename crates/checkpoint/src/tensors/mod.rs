//! Named tensors, from files or from a seed. Nothing is read until a tensor's rows are asked for.
//!
//! [`Tensors`] finds a tensor by its name, and gives a [`View`] of it. The view reads rows through
//! the decoder of the tensor's format: `blocks` (GGUF), `mlx`, `gptq` (and AWQ), `fp8` or
//! `compressed`. Each turns a row into scales and one code a byte, which the kernels then pack.

mod blocks;
mod compressed;
mod fp8;
mod gptq;
mod grid_blocks;
mod grids;
mod lazy;
mod mlx;
mod named;
mod packing;
pub(crate) mod safetensors;
mod shard;
mod stored;
mod view;

pub(crate) use self::blocks::{BlockSize, BlockType};
pub use self::named::{Dialect, Tensors, without_prefixes};
pub use self::packing::{Packing, ScaleBlock};
pub use self::safetensors::safetensors_metadata;
pub(crate) use self::shard::Shard;
pub(crate) use self::stored::Encoding;
pub use self::stored::StoredTensor;
pub use self::view::View;
