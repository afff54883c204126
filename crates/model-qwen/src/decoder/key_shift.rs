//! Takes a large constant out of the keys before the KV cache rounds them.
//!
//! Qwen2's keys have large biases, which would take most of a rounded key's precision. Where RoPE
//! hardly rotates them, they are nearly the same in every key. And a vector that is subtracted from
//! every key lowers all of a query's scores alike, which the softmax does not see.

use furcate_core::Result;
use furcate_kernels::{Kernels, KvFormat, List, Rows};

use super::context::Context;
use super::load::{Loader, Storage};

/// One row: the negated bias in the dimensions that rotate slowly, and zeros in the others.
pub(super) struct KeyShift<S: Storage>(S::Values);

impl<K: Kernels> KeyShift<K> {
    /// `keys` have not been through RoPE yet. So the shift is rotated backwards first, and RoPE then
    /// makes it the same at every position.
    pub fn forward(&self, context: &Context<K>, keys: Rows<K>) -> Rows<K> {
        let kernels = context.kernels;
        let head_size = context.config.heads.head_size;
        let shifts = kernels.select(&self.0, &List::from_elem(0, context.layout.rows()));
        let shifts = kernels.rope(shifts, None, head_size, context.inverse_angles());
        kernels.add(keys, shifts)
    }
}

impl<S: Storage> KeyShift<S> {
    /// The shift of a layer with RoPE, if its keys have such a bias and the KV cache rounds them.
    pub fn load(loader: &mut Loader<S>, key_module: &str) -> Result<Option<Self>> {
        let config = loader.config();
        let heads = config.heads;
        if heads.kv_format == KvFormat::F32 || !config.has_large_key_bias() {
            return Ok(None);
        }
        let bias = loader.reader.values(
            &format!("{key_module}.bias"),
            &[heads.kv_heads * heads.head_size],
        )?;
        let mut shift = vec![0.0; bias.len()];
        for (column, bias) in bias.into_iter().enumerate() {
            if config.rope.rotates_slowly(column % heads.head_size) {
                shift[column] = -bias;
            }
        }
        Ok(Some(Self(loader.store_values(shift, 1))))
    }
}
