//! The blocks of the KV cache. Each has a [`Slab`] for one head after another.

use std::mem::MaybeUninit;
use std::sync::Arc;

use super::buffer::Buffer;
use super::isa::{Isa, Line};
use super::slab::{NewHead, Slab};
use super::team;
use crate::blocks::Blocks;
use crate::{HeadShape, Held, List, RowLayout};

pub(super) type KeyValues = Blocks<Arc<[Line]>>;

impl Held for Arc<[Line]> {
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize)) {
        visit(Arc::as_ptr(self).addr(), size_of_val(&**self));
    }
}

pub(super) fn append_kv(
    isa: Isa,
    [keys, values]: [&Buffer; 2],
    heads: HeadShape,
    layout: &RowLayout,
    past: List<KeyValues>,
) -> List<KeyValues> {
    let slab = Slab::of_block(heads);
    let block_lines = heads.key_value * slab.lines();
    let new_block = || filled_block(block_lines, |_| Line::default());
    Blocks::append_kv(layout, past, new_block, |block, filled, rows| {
        if Arc::get_mut(block).is_none() {
            *block = filled_block(block_lines, |line| block[line]);
        }
        team::chunks(Arc::make_mut(block), slab.lines(), |head, memory| {
            slab.fill(
                isa,
                memory,
                filled,
                NewHead { keys, values, head },
                rows.clone(),
            );
        });
    })
}

/// A block of the given lines. All threads share the work, most of which is faulting its pages in.
fn filled_block(len: usize, line: impl Fn(usize) -> Line + Sync) -> Arc<[Line]> {
    const TASK_LINES: usize = 64;
    let mut block = Arc::new_uninit_slice(len);
    team::chunks(
        Arc::get_mut(&mut block).expect("it is new"),
        TASK_LINES,
        |task, lines| {
            for (place, index) in lines.iter_mut().zip(task * TASK_LINES..) {
                *place = MaybeUninit::new(line(index));
            }
        },
    );
    // SAFETY: the tasks wrote every line.
    unsafe { block.assume_init() }
}
