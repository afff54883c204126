//! Attention over a forest. Keys and values are read where they lie, once for a group of queries.
//!
//! As in FlashAttention, a query attends to each chunk of 256 absolute positions by itself, and the
//! chunks are merged in order. So it does not matter how its sequence is cut into blocks and spans,
//! or which thread takes a chunk.
//!
//! A *query vector* is one head of one query.

mod dense;
mod float;
mod groups;
mod int16_matmul;
mod integer;
mod merge;
mod prefetch;
mod segment;
mod sparse;

use self::groups::Attention;
use super::buffer::Buffer;
use super::isa::Isa;
use super::kv_cache::{self, KvCache};
use super::sparse_kv_cache::NewRows;
use crate::host::{KvInput, QueryInput};
use crate::layout::{List, RowLayout};

/// The output for each query, which sees the `past` and this pass's keys and values.
pub(super) fn attend(
    isa: Isa,
    queries: &QueryInput<Buffer>,
    kv: &KvInput<Buffer>,
    layout: &RowLayout,
    past: &[KvCache],
) -> Buffer {
    let attention = Attention::new(isa, queries, kv.heads, layout);
    match kv.sparse {
        Some(sparse) => sparse::attend(&attention, sparse, past, &NewRows::for_attention(isa, kv)),
        None => dense::attend_to_past_and_new(&attention, past, kv),
    }
}

/// The KV cache of each kept span.
pub(super) fn append_kv(
    isa: Isa,
    kv: &KvInput<Buffer>,
    layout: &RowLayout,
    past: List<KvCache>,
) -> List<KvCache> {
    match kv.sparse {
        Some(_) => NewRows::for_attention(isa, kv).append(layout, past),
        None => kv_cache::append(isa, kv, layout, past),
    }
}

pub(super) fn attend_and_append(
    isa: Isa,
    queries: &QueryInput<Buffer>,
    kv: &KvInput<Buffer>,
    layout: &RowLayout,
    past: List<KvCache>,
) -> (Buffer, List<KvCache>) {
    let has_branches = layout.spans().len() != layout.trees().len();
    let keeps_all = layout.spans().iter().all(|span| span.keep);
    if kv.sparse.is_none() && !has_branches && keeps_all {
        // In plain prefill and decoding, every key goes to the cache, and can be read from there.
        let caches = append_kv(isa, kv, layout, past);
        let attention = Attention::new(isa, queries, kv.heads, layout);
        (dense::attend_to_caches(&attention, &caches), caches)
    } else {
        let output = attend(isa, queries, kv, layout, &past);
        (output, append_kv(isa, kv, layout, past))
    }
}
