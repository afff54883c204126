//! What states hold on the device: slots of a few growing buffers, and the moving of rows.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;
use cubecl::server::Handle;

use super::context::{Bound, Context, Floats, WORD, launch, lock};
use super::team::UNITS;
use super::values::{at, vector_size};
use crate::{Held, Pick};

/// Marks an index as one into a kernel's second source.
pub(super) const SECOND: usize = 1 << 31;

/// One layer's slots, by their width. A buffer for each layer stays below the binding limit.
#[derive(Default)]
pub struct Pool(Mutex<HashMap<usize, Arc<Slots>>>);

pub(super) struct Slots {
    width: usize,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    /// The lowest goes first, so that all layers have the same tables.
    free: BTreeSet<usize>,
    /// One more than the highest slot that is taken.
    issued: usize,
    buffer: Option<Handle>,
    capacity: usize,
}

/// A place in a pool, which is free again once this is dropped.
pub struct Slot {
    slots: Arc<Slots>,
    pub(super) index: usize,
}

impl Pool {
    pub(super) fn of_width(&self, width: usize) -> Arc<Slots> {
        let new = || {
            Arc::new(Slots {
                width,
                inner: Mutex::default(),
            })
        };
        lock(&self.0).entry(width).or_insert_with(new).clone()
    }
}

impl Slots {
    pub fn take(self: &Arc<Self>) -> Arc<Slot> {
        let mut inner = lock(&self.inner);
        let index = inner.free.pop_first().unwrap_or(inner.issued);
        inner.issued = inner.issued.max(index + 1);
        Arc::new(Slot {
            slots: self.clone(),
            index,
        })
    }

    /// The buffer, grown to hold every slot that was taken. It has spare slots only while all
    /// pools, growing alike, stay within their budget, and it shrinks once they are past that.
    pub fn buffer<R: CubeRuntime>(&self, context: &Context<R>) -> Handle {
        let mut inner = lock(&self.inner);
        let (issued, old_capacity) = (inner.issued, inner.capacity);
        let (is_over, share) = {
            let memory = lock(&context.memory);
            let left = memory.pool_budget.saturating_sub(memory.pooled);
            (
                memory.pooled > memory.pool_budget,
                left / (memory.pools + 1) / self.width,
            )
        };
        let wanted = match issued > old_capacity {
            // The first pools to grow cannot know how many others will.
            true if old_capacity == 0 => issued,
            true => (issued * 3 / 2).min(old_capacity.saturating_add(share)),
            false if is_over => issued,
            false => old_capacity,
        };
        let mut capacity = wanted.min(context.limit() / self.width).max(issued);
        if capacity != old_capacity {
            if !context.make_room(capacity * self.width) {
                capacity = issued;
            }
            let words = (capacity * self.width).max(4);
            let buffer = context.lasting(words, || context.client.empty(words * WORD));
            let kept = capacity.min(old_capacity) * self.width;
            if let Some(old) = inner.buffer.as_ref().filter(|_| kept > 0) {
                context.copy([old, old], &buffer, &context.table([0, 0]), 1, kept);
            }
            let old = inner.buffer.replace(buffer);
            inner.capacity = capacity;
            let mut memory = lock(&context.memory);
            memory.pools += usize::from(old.is_none());
            memory.pooled = memory.pooled + capacity * self.width - old_capacity * self.width;
            drop(old);
            context.client.memory_cleanup();
        }
        inner.buffer.clone().unwrap_or_else(|| context.empty(1))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let inner = &mut *lock(&self.slots.inner);
        inner.free.insert(self.index);
        while inner.issued > 0 && inner.free.remove(&(inner.issued - 1)) {
            inner.issued -= 1;
        }
    }
}

impl Held for Arc<Slot> {
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize)) {
        visit(Arc::as_ptr(self).addr(), self.slots.width * WORD);
    }
}

#[cube(launch)]
fn copy_kernel<N: Size>(
    first: &Array<Vector<u32, N>>,
    second: &Array<Vector<u32, N>>,
    output: &mut Array<Vector<u32, N>>,
    moves: &Array<u32>,
    count: usize,
    width: usize,
) {
    let index = ABSOLUTE_POS / width;
    let column = ABSOLUTE_POS % width;
    if index < count {
        let from = at(moves, 2 * index);
        let to = at(moves, 2 * index + 1) * width + column;
        if from < SECOND {
            output[to] = first[from * width + column];
        } else {
            output[to] = second[(from - SECOND) * width + column];
        }
    }
}

impl<R: CubeRuntime> Context<R> {
    /// Copies `count` rows. `moves` has the source and the destination of each.
    pub fn copy(
        &self,
        [first, second]: [&Handle; 2],
        output: &Handle,
        moves: &Handle,
        count: usize,
        width: usize,
    ) {
        let (size, width) = (vector_size(width), width / vector_size(width));
        launch!(
            self,
            copy_kernel,
            (count * width).div_ceil(UNITS),
            size,
            first.arg(),
            second.arg(),
            output.arg(),
            moves.arg(),
            count,
            width
        );
    }

    /// New rows of `shape`, as many of the sources' rows side by side as fill it.
    pub fn collect(&self, sources: [&Handle; 2], rows: &[usize], shape: [usize; 2]) -> Floats<R> {
        let moves = self.table(rows.iter().zip(0..).flat_map(|(&from, to)| [from, to]));
        let output = self.unfilled(shape);
        self.copy(
            sources,
            &output.handle(),
            &moves,
            rows.len(),
            shape[0] * shape[1] / rows.len(),
        );
        output
    }

    /// Copies each row of `x` into its slot.
    pub fn fill(&self, x: &Floats<R>, rows: &[(usize, Arc<Slot>)]) {
        if let Some((_, first)) = rows.first() {
            let moves = self.table(rows.iter().flat_map(|(row, slot)| [*row, slot.index]));
            self.copy(
                [&x.handle(); 2],
                &first.slots.buffer(self),
                &moves,
                rows.len(),
                first.slots.width,
            );
        }
    }

    pub fn gather(&self, x: Option<&Floats<R>>, picks: &[Pick<Arc<Slot>>]) -> Floats<R> {
        let mut saved = None;
        let rows = picks.iter().map(|pick| match pick {
            Pick::Row(row) => *row,
            Pick::Saved(slot) => SECOND + saved.insert(slot).index,
        });
        let rows: Vec<usize> = rows.collect();
        let saved = saved.map(|slot| (slot.slots.buffer(self), slot.slots.width));
        let sources: Vec<_> = x
            .map(|x| (x.handle(), x.dims()[1]))
            .into_iter()
            .chain(saved)
            .collect();
        let [(first, width), (second, _)] = [&sources[0], &sources[sources.len() - 1]];
        self.collect([first, second], &rows, [rows.len(), *width])
    }
}
