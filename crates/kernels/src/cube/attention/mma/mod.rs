//! Attention on [`mma.sync`](crate::cube::mma), for a KV cache in f16.
//!
//! The tile's rows are the A operand, in f16: first as queries, and then as weights. Keys and values
//! are the B operand, and go from device memory straight into registers. All eight warps share each
//! chunk, so one query is served by the same instructions as many.

mod kernel;
mod queries;
mod scores;
mod tile;
mod values;

pub(super) use self::kernel::mma_attention_kernel;
pub(super) use self::tile::MmaAttentionTile;
