//! Attention in scalar f32, for every back end.

mod kernel;
mod softmax;
mod tile;

pub(super) use self::kernel::attention_kernel;
pub(super) use self::tile::ScalarTile;
