//! Takes a large constant out of the keys before the KV cache rounds them.
//!
//! Qwen2's keys have large biases, which would take most of a rounded key's precision. Where RoPE
//! hardly turns them, they are nearly the same in every key. And a vector that is subtracted from
//! every key lowers all of a query's scores alike, which the softmax does not see.

use furcate_core::Result;
use furcate_kernels::{Kernels, KvFormat, List, Rows};

use super::context::Context;
use super::loader::Loader;
use super::storage::Storage;

/// One row: the negated bias in the dimensions that turn slowly, and zeros in the others.
pub(super) struct KeyShift<S: Storage>(S::Values);

impl<S: Storage> KeyShift<S> {
    /// For a layer with RoPE, if its keys have such a bias and are rounded.
    pub fn load(loader: &mut Loader<S>, key_module: &str) -> Result<Option<Self>> {
        let config = loader.config();
        let heads = config.heads;
        // A norm would change the bias, and interleaved dimensions are another family's.
        let keeps_bias = !config.query_key_norm && !config.gguf_interleaves_rope;
        if heads.kv == KvFormat::F32 || !config.query_key_value_bias || !keeps_bias {
            return Ok(None);
        }
        let bias = loader.values(
            &format!("{key_module}.bias"),
            &[heads.key_value * heads.size],
        )?;
        let shift = bias.iter().enumerate().map(|(column, &bias)| {
            if config.rope.turns_slowly(column % heads.size) {
                -bias
            } else {
                0.0
            }
        });
        Ok(Some(Self(loader.store(shift.collect(), 1))))
    }
}

impl<K: Kernels> KeyShift<K> {
    /// `keys` come before RoPE. So the shift is turned back first, and RoPE then makes it the same
    /// for every position.
    pub fn apply(&self, context: &Context<K>, keys: Rows<K>) -> Rows<K> {
        let kernels = context.kernels;
        let shifts = kernels.select(&self.0, &List::from_elem(0, context.layout.rows()));
        let head_size = context.config.heads.size;
        kernels.add(
            keys,
            kernels.rope(shifts, None, head_size, context.inverse_angles()),
        )
    }
}
