//! The CPU's KV cache for dense attention. A block holds a [`Slab`] for one head after another.

use std::sync::Arc;

use super::buffer::Buffer;
use super::isa::{Isa, Line};
use super::slab::{NewHead, Slab};
use super::thread_pool;
use crate::host::KvInput;
use crate::kv_blocks::KvBlocks;
use crate::layout::{List, RowLayout};
use crate::state_part::StatePart;

pub(super) type KvCache = KvBlocks<Arc<[Line]>>;

impl StatePart for Arc<[Line]> {
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize)) {
        visit(Arc::as_ptr(self).addr(), size_of_val(&**self));
    }
}

/// Appends a pass's keys and values to the `past`, and returns the cache of each kept span.
pub(super) fn append(
    isa: Isa,
    kv: &KvInput<Buffer>,
    layout: &RowLayout,
    past: List<KvCache>,
) -> List<KvCache> {
    let slab = Slab::of_block(kv.heads);
    let block_lines = kv.heads.kv_heads * slab.lines();
    let empty_block = || new_block(block_lines, |_| Line::default());
    KvBlocks::append(layout, past, empty_block, |block, filled, rows| {
        if Arc::get_mut(block).is_none() {
            // Another sequence shares the block, so this one writes to a copy.
            *block = new_block(block_lines, |index| block[index]);
        }
        thread_pool::for_each_chunk(Arc::make_mut(block), slab.lines(), |head, memory| {
            slab.fill(isa, memory, filled, NewHead { kv, head }, rows.clone());
        });
    })
}

/// A block of `len` lines. All threads share the work, most of which is faulting its pages in.
fn new_block(len: usize, line_at: impl Fn(usize) -> Line + Sync) -> Arc<[Line]> {
    /// This is one small page.
    const TASK_LINES: usize = 64;
    let mut block = Arc::new_uninit_slice(len);
    let lines = Arc::get_mut(&mut block).expect("it is new");
    thread_pool::for_each_chunk(lines, TASK_LINES, |task, lines| {
        for (line, index) in lines.iter_mut().zip(task * TASK_LINES..) {
            line.write(line_at(index));
        }
    });
    // SAFETY: the tasks wrote every line.
    unsafe { block.assume_init() }
}
