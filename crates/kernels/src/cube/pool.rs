//! Where states live on the device: in slots of a few buffers that grow as needed.
//!
//! A slot holds a block of the KV cache, a recurrent state, or one cached row. States share slots
//! through `Arc`, and a slot is free again when the last state drops it.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use burn_cubecl::CubeRuntime;
use cubecl::server::Handle;

use super::buffer::{Buffer, GpuTensor};
use super::context::Context;
use super::copy::IN_SECOND;
use super::memory::{MIN_BINDING_WORDS, WORD_BYTES};
use super::pool_size::{PoolSize, with_spare};
use super::util::lock;
use crate::{RowSource, StatePart};

/// Added to an index to say that it points into a pool, and not into a buffer of this pass. A
/// copy that reads from both takes the pool as its second source.
pub(super) const IN_POOL: usize = IN_SECOND;

/// One layer's pools, by the width of their slots. Giving each layer its own buffers keeps them
/// below the device's limit on a binding.
#[derive(Default)]
pub struct LayerPools(Mutex<HashMap<usize, Arc<SlotPool>>>);

/// Slots of one width, in one buffer.
pub(super) struct SlotPool {
    /// The words of a slot.
    width: usize,
    state: Mutex<PoolState>,
}

#[derive(Default)]
struct PoolState {
    /// The free slots below `end`. The lowest is taken first, so all layers get the same indices
    /// and can share their tables.
    free: BTreeSet<usize>,
    /// One more than the highest slot in use.
    end: usize,
    buffer: Option<Handle>,
    size: PoolSize,
}

/// One slot of a pool, which is free again once this is dropped.
pub struct Slot {
    pool: Arc<SlotPool>,
    pub(super) index: usize,
}

impl LayerPools {
    pub(super) fn of_width(&self, width: usize) -> Arc<SlotPool> {
        let new_pool = || {
            let state = Mutex::default();
            Arc::new(SlotPool { width, state })
        };
        lock(&self.0).entry(width).or_insert_with(new_pool).clone()
    }
}

impl SlotPool {
    /// Reserves a slot. Its memory exists after the next call of [`buffer`](Self::buffer).
    pub fn take_slot(self: &Arc<Self>) -> Arc<Slot> {
        let mut state = lock(&self.state);
        let index = state.free.pop_first().unwrap_or(state.end);
        state.end = state.end.max(index + 1);
        Arc::new(Slot {
            pool: self.clone(),
            index,
        })
    }

    /// The pool's buffer, resized if need be so that it holds every slot that was taken.
    pub fn buffer<R: CubeRuntime>(&self, context: &Context<R>) -> Handle {
        let mut state = lock(&self.state);
        let needed = state.end;
        let capacity = state.size.capacity;
        let max_capacity = context.max_buffer_words() / self.width;
        let wanted = state
            .size
            .wanted(needed, self.width, &lock(&context.memory).pools);
        let wanted = wanted.min(max_capacity).max(needed);
        let fits = |slots: usize| context.make_room(slots * self.width);
        if needed > capacity {
            // A device that is nearly full may still have room for a few spare slots.
            let choices = [wanted, with_spare(needed).min(wanted)];
            let fitting = choices.into_iter().find(|&slots| fits(slots));
            self.resize(&mut state, fitting.unwrap_or(needed), context);
        } else if wanted < capacity && fits(wanted) {
            self.resize(&mut state, wanted, context);
        }
        match &state.buffer {
            Some(buffer) => buffer.clone(),
            // No slot was ever taken, but a kernel still needs something to bind.
            None => context.scratch(1),
        }
    }

    fn resize<R: CubeRuntime>(&self, state: &mut PoolState, capacity: usize, context: &Context<R>) {
        let old_words = state.size.capacity * self.width;
        let new_words = capacity * self.width;
        let buffer = context.allocate(new_words.max(MIN_BINDING_WORDS));
        let kept_words = new_words.min(old_words);
        if let Some(old_buffer) = &state.buffer
            && kept_words > 0
        {
            // All that is kept moves as one long row, from row 0 to row 0.
            let moves = context.table([0, 0]);
            context.copy_rows([old_buffer; 2], &buffer, &moves, 1, kept_words);
        }
        let is_new_pool = state.buffer.is_none();
        state.buffer = Some(buffer);
        state.size.capacity = capacity;

        let mut memory = lock(&context.memory);
        memory.pools.count += usize::from(is_new_pool);
        memory.pools.words = memory.pools.words + new_words - old_words;
        memory.pools.copied_words += kept_words;
        // This gives the old buffer back to the driver.
        context.client.memory_cleanup();
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let state = &mut *lock(&self.pool.state);
        state.free.insert(self.index);
        while state.end > 0 && state.free.remove(&(state.end - 1)) {
            state.end -= 1;
        }
    }
}

impl StatePart for Arc<Slot> {
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize)) {
        visit(Arc::as_ptr(self).addr(), self.pool.width * WORD_BYTES);
    }
}

impl<R: CubeRuntime> Context<R> {
    /// Copies each listed row of `x` into its slot. The slots are all of one pool.
    pub fn store_rows(&self, x: &GpuTensor<R>, rows: &[(usize, Arc<Slot>)]) {
        let Some((_, first_slot)) = rows.first() else {
            return;
        };
        let pool = &first_slot.pool;
        let moves = self.table(rows.iter().flat_map(|(row, slot)| [*row, slot.index]));
        let buffer = pool.buffer(self);
        self.copy_rows([&x.handle(); 2], &buffer, &moves, rows.len(), pool.width);
    }

    /// A new matrix of rows of `x` and of rows that were stored in one pool.
    pub fn gather(
        &self,
        x: Option<&GpuTensor<R>>,
        sources: &[RowSource<Arc<Slot>>],
    ) -> GpuTensor<R> {
        let mut pool = None;
        let mut rows = Vec::with_capacity(sources.len());
        for source in sources {
            match source {
                RowSource::Current(row) => rows.push(*row),
                RowSource::Cached(slot) => {
                    pool = Some(&slot.pool);
                    rows.push(IN_POOL + slot.index);
                }
            }
        }
        let width = match x {
            Some(x) => x.dims()[1],
            None => pool.expect("without `x`, some row is a cached one").width,
        };
        let pool_buffer = pool.map(|pool| pool.buffer(self));
        let x_buffer = x.map(Buffer::handle);
        // Where one source is missing, the other stands in for it and is never read.
        let first = x_buffer.as_ref().or(pool_buffer.as_ref());
        let first = first.expect("there is at least one source");
        let second = pool_buffer.as_ref().unwrap_or(first);
        self.concat_rows([first, second], &rows, [rows.len(), width])
    }
}
