//! Named tensors, from files or from a seed. Nothing is read until a tensor's rows are asked for.

mod blocks;
mod compressed;
mod grids;
mod named;
mod packed;
mod safetensors;
mod shard;
mod stored;
mod view;

pub(crate) use self::blocks::BlockType;
pub use self::named::{Dialect, Tensors, without_prefixes};
pub use self::packed::Packing;
#[cfg(feature = "hub")]
pub(crate) use self::safetensors::MAX_HEADER_BYTES;
pub use self::safetensors::safetensors_metadata;
pub(crate) use self::shard::Shard;
pub(crate) use self::stored::Encoding;
pub use self::stored::Stored;
pub use self::view::View;
