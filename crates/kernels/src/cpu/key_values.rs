//! How keys and values lie in their blocks. Rows of values are padded to `BLOCK`, the widest panel.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

use super::buffer::Buffer;
use super::isa::{LANES, Line};
use super::team;
use crate::blocks::{BLOCK, Blocks, to_half};
use crate::{HeadShape, Held, RowLayout};

pub(super) type KeyValues = Blocks<Arc<[Line]>>;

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

    /// The keys and the values from position `first` on, in elements of `width` bytes.
    pub fn starting_at(self, slab: &[Line], first: usize, width: usize) -> [&[u8]; 2] {
        let (keys, values) =
            bytemuck::cast_slice(slab).split_at(self.size * self.positions * width);
        [&keys[first * width..], &values[first * self.value_stride() * width..]]
    }

    /// Copies `rows` of one head, to position `first` and on.
    pub fn fill<T: bytemuck::Pod>(
        self,
        slab: &mut [Line],
        convert: impl Fn(f32) -> T,
        first: usize,
        fresh: &[Buffer; 2],
        head: usize,
        rows: Range<usize>,
    ) {
        let slab: &mut [T] = bytemuck::cast_slice_mut(slab);
        let (keys, values) = slab.split_at_mut(self.size * self.positions);
        for (row, at) in rows.zip(first..) {
            let [key, value] =
                fresh.each_ref().map(|x| &x.row(row)[head * self.size..][..self.size]);
            for (dimension, &key) in keys.chunks_exact_mut(self.positions).zip(key) {
                dimension[at] = convert(key);
            }
            values[at * self.value_stride()..]
                .iter_mut()
                .zip(value)
                .for_each(|(own, &value)| *own = convert(value));
        }
    }
}

impl KeyValues {
    /// The positions of each of `blocks` that it has, with their slab of `head`.
    pub(super) fn slabs(
        &self,
        blocks: Range<usize>,
        head: usize,
        heads: HeadShape,
    ) -> impl Iterator<Item = (Range<usize>, &[Line])> {
        let lines = stored_lines(heads);
        self.iter().skip(blocks.start).zip(blocks).map(move |(block, index)| {
            (index * BLOCK..self.len.min((index + 1) * BLOCK), &block[head * lines..][..lines])
        })
    }
}

impl Held for Arc<[Line]> {
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize)) {
        visit(Arc::as_ptr(self).addr(), size_of_val(&**self));
    }
}

/// One head's part of a block.
fn stored_lines(heads: HeadShape) -> usize {
    Slab { positions: BLOCK, size: heads.size }.lines() / if heads.half { 2 } else { 1 }
}

pub(super) fn append_kv(
    fresh: &[Buffer; 2],
    heads: HeadShape,
    layout: &RowLayout,
    past: Vec<KeyValues>,
) -> Vec<KeyValues> {
    let slab = Slab { positions: BLOCK, size: heads.size };
    let lines = stored_lines(heads);
    let new_block = || filled_block(heads, |_| Line::default());
    Blocks::append_kv(layout, past, new_block, |block, filled, rows| {
        if Arc::get_mut(block).is_none() {
            *block = filled_block(heads, |line| block[line]);
        }
        team::chunks(Arc::make_mut(block), lines, |head, lines| match heads.half {
            true => slab.fill(lines, to_half, filled, fresh, head, rows.clone()),
            false => slab.fill(lines, |value| value, filled, fresh, head, rows.clone()),
        });
    })
}

/// A block of the given lines. All threads share the work, most of which is faulting its pages in.
fn filled_block(heads: HeadShape, line: impl Fn(usize) -> Line + Sync) -> Arc<[Line]> {
    const TASK_LINES: usize = 64;
    let mut block = Arc::new_uninit_slice(heads.key_value * stored_lines(heads));
    team::chunks(Arc::get_mut(&mut block).expect("it is new"), TASK_LINES, |task, lines| {
        for (own, index) in lines.iter_mut().zip(task * TASK_LINES..) {
            *own = MaybeUninit::new(line(index));
        }
    });
    // SAFETY: the tasks wrote every line.
    unsafe { block.assume_init() }
}
