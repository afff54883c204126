//! Blocks in which each head of each position is one run of memory, for layers that read only some
//! positions. A block has one head's rows after another's, each padded to whole vectors.

use std::sync::Arc;

use super::buffer::Buffer;
use super::isa::{LANES, Line};
use super::key_values::KeyValues;
use super::team;
use crate::RowLayout;
use crate::blocks::{Blocks, to_half};
use crate::sparsity::{slot, slots_a_block};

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
    /// Takes the heads of `size` columns of each source in turn. In f16 they must be even in number.
    pub fn new(sources: &[Buffer], size: usize, group: usize, half: bool) -> Self {
        let heads = sources.iter().map(|source| source.width() / size).sum::<usize>();
        let head_bytes = size.next_multiple_of(LANES) * if half { 2 } else { 4 };
        let row_lines = heads * head_bytes / size_of::<Line>();
        let mut lines = vec![Line::default(); sources[0].rows() * row_lines];
        team::chunks(&mut lines, row_lines, |row, lines| {
            let heads = sources.iter().flat_map(|source| source.row(row).chunks_exact(size));
            for (bytes, head) in
                bytemuck::cast_slice_mut::<_, u8>(lines).chunks_mut(head_bytes).zip(heads)
            {
                if half {
                    let halves = bytes.as_chunks_mut().0.iter_mut().zip(head);
                    halves.for_each(|(own, &value)| *own = to_half(value).to_ne_bytes());
                } else {
                    bytes[..size_of_val(head)].copy_from_slice(bytemuck::cast_slice(head));
                }
            }
        });
        Self { heads, head_bytes, group, lines }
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
        Path { fresh: self, saved: &past[root], rows }
    }

    pub fn append(&self, layout: &RowLayout, past: Vec<KeyValues>) -> Vec<KeyValues> {
        let lines = self.heads * slots_a_block(self.group) * self.head_bytes / size_of::<Line>();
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
