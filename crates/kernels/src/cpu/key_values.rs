//! Keys and values in reference-counted blocks, which states share.

use std::ops::Range;
use std::sync::Arc;

use super::buffer::Buffer;
use super::lanes::{LANES, Line};
use crate::{Heads, Held, Layout};

/// Positions a block. It is also the widest panel, to which rows of values are padded.
pub(super) const BLOCK: usize = 32;

/// One layer's keys and values. The last block may hold rows past `len`, which belong to a
/// longer state or to none.
#[derive(Clone, Debug, Default)]
pub struct KeyValues {
    blocks: Vec<Arc<[Line]>>,
    len: usize,
}

/// How one head's keys and values lie in memory: keys with a row for each of their dimensions,
/// so that a vector holds several positions, then values with a row for each position.
#[derive(Clone, Copy)]
pub(super) struct Slab {
    pub positions: usize,
    pub size: usize,
}

impl Slab {
    pub fn value_stride(self) -> usize {
        self.size.next_multiple_of(BLOCK)
    }

    pub fn lines(self) -> usize {
        self.positions * (self.size + self.value_stride()) / LANES
    }

    /// The keys and the values from position `first` on.
    pub fn starting_at(self, slab: &[Line], first: usize) -> [&[f32]; 2] {
        let (keys, values) = bytemuck::cast_slice(slab).split_at(self.size * self.positions);
        [&keys[first..], &values[first * self.value_stride()..]]
    }

    /// Copies `rows` of one head, to position `first` and on.
    pub fn fill(
        self,
        slab: &mut [Line],
        first: usize,
        fresh: &[Buffer; 2],
        head: usize,
        rows: Range<usize>,
    ) {
        let slab: &mut [f32] = bytemuck::cast_slice_mut(slab);
        let (keys, values) = slab.split_at_mut(self.size * self.positions);
        for (row, at) in rows.zip(first..) {
            let [key, value] =
                fresh.each_ref().map(|x| &x.row(row)[head * self.size..][..self.size]);
            for (dimension, &key) in keys.chunks_exact_mut(self.positions).zip(key) {
                dimension[at] = key;
            }
            values[at * self.value_stride()..][..self.size].copy_from_slice(value);
        }
    }
}

impl KeyValues {
    pub(super) fn prefix(&self, len: usize) -> Self {
        assert!(len <= self.len);
        Self { blocks: self.blocks[..len.div_ceil(BLOCK)].to_vec(), len }
    }

    /// Each block's positions, with its slab of `head`.
    pub(super) fn slabs(
        &self,
        head: usize,
        size: usize,
    ) -> impl Iterator<Item = (Range<usize>, &[Line])> {
        let lines = Slab { positions: BLOCK, size }.lines();
        self.blocks.iter().zip((0..).step_by(BLOCK)).map(move |(block, start)| {
            (start..self.len.min(start + BLOCK), &block[head * lines..][..lines])
        })
    }

    /// Writes in place, unless another state shares the last block.
    fn append(&mut self, fresh: &[Buffer; 2], heads: Heads, mut rows: Range<usize>) {
        let slab = Slab { positions: BLOCK, size: heads.size };
        while !rows.is_empty() {
            let first = self.len % BLOCK;
            if first == 0 {
                let lines = heads.key_value * slab.lines();
                self.blocks.push(std::iter::repeat_n(Line::default(), lines).collect());
            }
            let count = rows.len().min(BLOCK - first);
            let block = Arc::make_mut(&mut self.blocks[self.len / BLOCK]);
            for (head, lines) in block.chunks_exact_mut(slab.lines()).enumerate() {
                slab.fill(lines, first, fresh, head, rows.start..rows.start + count);
            }
            rows.start += count;
            self.len += count;
        }
    }
}

impl Held for KeyValues {
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize)) {
        self.blocks
            .iter()
            .for_each(|block| visit(Arc::as_ptr(block).addr(), size_of_val(&**block)));
    }
}

pub(super) fn remember(
    fresh: &[Buffer; 2],
    heads: Heads,
    layout: &Layout,
    mut past: Vec<KeyValues>,
) -> Vec<KeyValues> {
    let kept: Vec<_> = layout.kept().collect();
    let first_kept_in = |rows: Range<usize>| {
        let index = kept.partition_point(|(_, span)| span.rows.start < rows.start);
        kept.get(index).filter(|(_, span)| span.rows.start < rows.end).map(|_| index)
    };
    let kept_below =
        |span: usize| first_kept_in(layout.spans()[span].rows.end..layout.subtree(span).end);

    let mut states = vec![KeyValues::default(); kept.len()];
    for (root, tree) in layout.trees() {
        let leads_to_kept = |span| first_kept_in(layout.subtree(span)).is_some();
        layout.carry(
            tree.clone(),
            std::mem::take(&mut past[*root]),
            leads_to_kept,
            |span, state| {
                let rows = layout.spans()[span].rows.clone();
                state.append(fresh, heads, rows.clone());
                if let (Some(own), None) = (first_kept_in(rows), kept_below(span)) {
                    states[own] = std::mem::take(state);
                }
            },
        );
    }
    // A kept ancestor is a prefix of its descendant, so keeping a whole chain copies nothing.
    for (own, &(index, span)) in kept.iter().enumerate().rev() {
        if let Some(below) = kept_below(index) {
            states[own] = states[below].prefix(span.position + span.rows.len());
        }
    }
    states
}
