//! The CPU's KV cache for sparse attention and for its indexer, which read only some positions.
//!
//! Here each head of each position is one run of memory, padded to whole vectors. A head of
//! integers ends in its scale. A block has all positions of one head, and then those of the next.

use std::ops::Range;
use std::sync::Arc;

use super::buffer::Buffer;
use super::isa::{Isa, LANES, Line, with_simd};
use super::kv_cache::KvCache;
use super::kv_rounding::RoundedHead;
use super::thread_pool;
use crate::host::KvInput;
use crate::kv_blocks::KvBlocks;
use crate::kv_format::{KvFormat, to_half};
use crate::layout::{List, RowLayout};
use crate::sparsity::{slot_in_block, slots_per_block};

/// The keys and values of this pass's rows, each head encoded as the cache stores it.
pub(super) struct NewRows {
    /// The heads of a row: first those of its keys, and then any of its values.
    heads: usize,
    head_bytes: usize,
    /// Only the last position of each group of this many is cached.
    group: usize,
    lines: Vec<Line>,
}

/// The keys and values of one query's sequence, which lie partly in the cache and partly in the pass.
pub(super) struct SequenceRows<'a> {
    cache: &'a KvCache,
    new_rows: &'a NewRows,
    /// The rows of the pass that continue the cache, in order.
    path: Vec<usize>,
}

/// Keys and values are rounded in different ways.
#[derive(Clone, Copy)]
enum HeadKind {
    Key,
    Value,
}

impl NewRows {
    /// An indexer's keys, which stay in f32.
    pub fn for_indexer(isa: Isa, keys: &Buffer, group: usize) -> Self {
        let sources = [(HeadKind::Key, keys)];
        Self::new(isa, &sources, keys.width(), group, KvFormat::F32)
    }

    pub fn for_attention(isa: Isa, kv: &KvInput<Buffer>) -> Self {
        let sources = [(HeadKind::Key, kv.keys), (HeadKind::Value, kv.values)];
        Self::new(isa, &sources, kv.heads.head_size, 1, kv.heads.kv_format)
    }

    fn new(
        isa: Isa,
        sources: &[(HeadKind, &Buffer)],
        head_size: usize,
        group: usize,
        format: KvFormat,
    ) -> Self {
        let (_, keys) = sources[0];
        let heads = sources.len() * (keys.width() / head_size);
        let head_bytes = format.head_bytes(head_size.next_multiple_of(LANES));
        let row_bytes = heads * head_bytes;
        let len = keys.rows() * row_bytes;
        let mut lines = vec![Line::default(); len.div_ceil(size_of::<Line>())];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut lines);
        thread_pool::for_each_chunk(&mut bytes[..len], row_bytes, |row, bytes| {
            let mut encoded_heads = bytes.chunks_mut(head_bytes);
            for &(kind, source) in sources {
                let heads = source.row(row).chunks_exact(head_size);
                for (head, encoded) in heads.zip(&mut encoded_heads) {
                    encode_head(isa, format, kind, head, encoded);
                }
            }
        });
        Self {
            heads,
            head_bytes,
            group,
            lines,
        }
    }

    fn head(&self, row: usize, head: usize) -> &[u8] {
        let start = (row * self.heads + head) * self.head_bytes;
        &bytemuck::cast_slice(&self.lines)[start..start + self.head_bytes]
    }

    /// Where a head of a position lies in its block of the cache.
    fn bytes_in_block(&self, position: usize, head: usize) -> Range<usize> {
        let slot = head * slots_per_block(self.group) + slot_in_block(position, self.group);
        let start = slot * self.head_bytes;
        start..start + self.head_bytes
    }

    /// The sequence that ends with `row`.
    pub fn sequence_of<'a>(
        &'a self,
        layout: &RowLayout,
        past: &'a [KvCache],
        row: usize,
    ) -> SequenceRows<'a> {
        let (root, path) = layout.path(row);
        SequenceRows {
            cache: &past[root],
            new_rows: self,
            path,
        }
    }

    /// Appends these rows to the `past`, and returns the cache of each kept span.
    pub fn append(&self, layout: &RowLayout, past: List<KvCache>) -> List<KvCache> {
        let block_bytes = self.heads * slots_per_block(self.group) * self.head_bytes;
        let block_lines = block_bytes.div_ceil(size_of::<Line>());
        let empty_block = || Arc::from_iter(std::iter::repeat_n(Line::default(), block_lines));
        KvBlocks::append(layout, past, empty_block, |block, _, rows| {
            for row in rows {
                let position = layout.position(row);
                let ends_group = (position + 1).is_multiple_of(self.group);
                if !ends_group {
                    continue;
                }
                let block: &mut [u8] = bytemuck::cast_slice_mut(Arc::make_mut(block));
                for head in 0..self.heads {
                    block[self.bytes_in_block(position, head)]
                        .copy_from_slice(self.head(row, head));
                }
            }
        })
    }
}

impl<'a> SequenceRows<'a> {
    /// The encoded head number `head` of `position`.
    pub fn head(&self, position: usize, head: usize) -> &'a [u8] {
        if position < self.cache.len {
            let block: &[u8] = bytemuck::cast_slice(self.cache.block_at(position));
            &block[self.new_rows.bytes_in_block(position, head)]
        } else {
            self.new_rows
                .head(self.path[position - self.cache.len], head)
        }
    }
}

fn encode_head(isa: Isa, format: KvFormat, kind: HeadKind, head: &[f32], bytes: &mut [u8]) {
    match format {
        KvFormat::F32 => bytes[..size_of_val(head)].copy_from_slice(bytemuck::cast_slice(head)),
        KvFormat::F16 => {
            let (halves, _) = bytes.as_chunks_mut();
            for (half, &value) in halves.iter_mut().zip(head) {
                *half = to_half(value).to_ne_bytes();
            }
        }
        KvFormat::Int16 | KvFormat::Int8 => {
            let mut rounded = RoundedHead::new(format, head.len());
            with_simd!(isa, simd => match kind {
                HeadKind::Key => rounded.round_key(simd, head),
                HeadKind::Value => rounded.round_value(simd, head),
            });
            let (integers, scale) = bytes.split_last_chunk_mut().expect("a head has a scale");
            *scale = rounded.scale.to_ne_bytes();
            if format == KvFormat::Int16 {
                integers.copy_from_slice(bytemuck::cast_slice(&rounded.integers));
            } else {
                for (byte, &integer) in integers.iter_mut().zip(&rounded.integers) {
                    *byte = integer as u8;
                }
            }
        }
    }
}

/// The scale of an encoded head of integers.
pub(super) fn scale_of(head: &[u8]) -> f32 {
    f32::from_ne_bytes(*head.last_chunk().expect("a head has a scale"))
}
