//! Blocks in which each head of each position is one run of memory, for layers that read only some
//! positions. A block has one head's rows after another's, each padded to whole vectors.
//! A row of integers ends in its scale.

use std::sync::Arc;

use super::buffer::Buffer;
use super::isa::{Isa, LANES, Line, with_simd};
use super::key_values::KeyValues;
use super::kv_rounding::RoundedHead;
use super::team;
use crate::blocks::Blocks;
use crate::kv_format::to_half;
use crate::sparsity::{slot, slots_a_block};
use crate::{HeadShape, KvFormat, List, RowLayout};

/// A pass's rows, as blocks hold them.
pub(super) struct Fresh {
    heads: usize,
    head_bytes: usize,
    /// Only the last position of each group of this many is kept.
    group: usize,
    lines: Vec<Line>,
}

/// The rows of one query's sequence.
pub(super) struct Path<'a> {
    fresh: &'a Fresh,
    saved: &'a KeyValues,
    rows: Vec<usize>,
}

impl Fresh {
    /// An indexer's keys, which stay in f32.
    pub fn of_groups(isa: Isa, keys: &Buffer, group: usize) -> Self {
        Self::new(isa, &[keys], keys.width(), group, KvFormat::F32)
    }

    /// The heads of the keys, and then those of the values.
    pub fn of_attention(isa: Isa, keys_values: [&Buffer; 2], heads: HeadShape) -> Self {
        Self::new(isa, &keys_values, heads.size, 1, heads.kv)
    }

    fn new(isa: Isa, sources: &[&Buffer], size: usize, group: usize, format: KvFormat) -> Self {
        let key_heads = sources[0].width() / size;
        let heads = sources.len() * key_heads;
        let head_bytes = format.head_bytes(size.next_multiple_of(LANES));
        let row_bytes = heads * head_bytes;
        let len = sources[0].rows() * row_bytes;
        let mut lines = vec![Line::default(); len.div_ceil(size_of::<Line>())];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut lines);
        team::chunks(&mut bytes[..len], row_bytes, |row, bytes| {
            let heads = sources
                .iter()
                .flat_map(|source| source.row(row).chunks_exact(size));
            for (index, (bytes, head)) in bytes.chunks_mut(head_bytes).zip(heads).enumerate() {
                write_head(isa, format, head, index < key_heads, bytes);
            }
        });
        Self {
            heads,
            head_bytes,
            group,
            lines,
        }
    }

    fn row(&self, row: usize, head: usize) -> &[u8] {
        let start = (row * self.heads + head) * self.head_bytes;
        &bytemuck::cast_slice(&self.lines)[start..start + self.head_bytes]
    }

    fn place(&self, position: usize, head: usize) -> std::ops::Range<usize> {
        let start =
            (head * slots_a_block(self.group) + slot(position, self.group)) * self.head_bytes;
        start..start + self.head_bytes
    }

    pub fn path<'a>(&'a self, layout: &RowLayout, past: &'a [KeyValues], row: usize) -> Path<'a> {
        let (root, rows) = layout.path(row);
        Path {
            fresh: self,
            saved: &past[root],
            rows,
        }
    }

    pub fn append(&self, layout: &RowLayout, past: List<KeyValues>) -> List<KeyValues> {
        let block_bytes = self.heads * slots_a_block(self.group) * self.head_bytes;
        let lines = block_bytes.div_ceil(size_of::<Line>());
        let new_block = || std::iter::repeat_n(Line::default(), lines).collect::<Arc<[Line]>>();
        Blocks::append_kv(layout, past, new_block, |block, _, rows| {
            for row in rows.filter(|&row| (layout.position(row) + 1).is_multiple_of(self.group)) {
                let block: &mut [u8] = bytemuck::cast_slice_mut(Arc::make_mut(block));
                for head in 0..self.heads {
                    block[self.place(layout.position(row), head)]
                        .copy_from_slice(self.row(row, head));
                }
            }
        })
    }
}

fn write_head(isa: Isa, format: KvFormat, head: &[f32], is_key: bool, bytes: &mut [u8]) {
    match format {
        KvFormat::F32 => bytes[..size_of_val(head)].copy_from_slice(bytemuck::cast_slice(head)),
        KvFormat::F16 => {
            for (half, &value) in bytes.as_chunks_mut().0.iter_mut().zip(head) {
                *half = to_half(value).to_ne_bytes();
            }
        }
        KvFormat::Int16 | KvFormat::Int8 => {
            let mut rounded = RoundedHead::new(format, head.len());
            with_simd!(isa, simd => match is_key {
                true => rounded.round_key(simd, head),
                false => rounded.round_value(simd, head),
            });
            let (integers, scale) = bytes.split_last_chunk_mut().expect("a row has a scale");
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

/// The scale of a row of integers.
pub(super) fn scale_of(row: &[u8]) -> f32 {
    f32::from_ne_bytes(*row.last_chunk().expect("a row has a scale"))
}

impl<'a> Path<'a> {
    pub fn row(&self, position: usize, head: usize) -> &'a [u8] {
        match position.checked_sub(self.saved.len) {
            Some(since) => self.fresh.row(self.rows[since], head),
            None => {
                &bytemuck::cast_slice(self.saved.at(position))[self.fresh.place(position, head)]
            }
        }
    }
}
