//! Keeps the memory of dropped activations for the next ones. Every layer and every step needs the
//! same sizes, so after the first they neither allocate nor fault pages in.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Past either of these, the memory that has lain unused the longest is freed.
const MAX_FREE_BUFFERS: usize = 256;
const MAX_FREE_BYTES: usize = 96 << 20;

pub(super) type Memory = Arc<Vec<f32>>;

/// Holds one device's free list between its passes.
#[derive(Debug, Default)]
pub(super) struct Recycler {
    free_list: Mutex<FreeList>,
}

/// Unused memory that nothing else refers to, oldest first.
#[derive(Debug, Default)]
struct FreeList {
    buffers: Vec<Memory>,
    bytes: usize,
}

thread_local! {
    /// The free list of the device whose pass this thread runs. Here it needs no lock.
    static FREE_LIST: RefCell<Option<FreeList>> = const { RefCell::new(None) };
}

/// Returns this thread's free list to its recycler when it is dropped.
pub(super) struct RecyclerGuard<'a> {
    home: MutexGuard<'a, FreeList>,
}

impl Recycler {
    /// While the guard lives, this thread's activations come from this recycler and go back to it.
    pub fn install(&self) -> RecyclerGuard<'_> {
        let mut home = self
            .free_list
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        FREE_LIST.set(Some(std::mem::take(&mut *home)));
        RecyclerGuard { home }
    }
}

impl Drop for RecyclerGuard<'_> {
    fn drop(&mut self) {
        *self.home = FREE_LIST.take().unwrap_or_default();
    }
}

/// An empty vector with room for `len` values, which nothing else refers to.
pub(super) fn take(len: usize) -> Memory {
    let capacity = size_class(len);
    let recycled = FREE_LIST.with_borrow_mut(|free_list| free_list.as_mut()?.take(capacity));
    recycled.unwrap_or_else(|| Arc::new(Vec::with_capacity(capacity)))
}

/// Keeps the memory, if this was its last user and a pass is running on this thread.
pub(super) fn give_back(mut memory: Memory) {
    let Some(values) = Arc::get_mut(&mut memory) else {
        return;
    };
    values.clear();
    // A state in another thread-local may be dropped after this one is gone. Then it is just freed.
    _ = FREE_LIST.try_with(|free_list| {
        if let Some(free_list) = &mut *free_list.borrow_mut() {
            free_list.push(memory);
        }
    });
}

impl FreeList {
    fn take(&mut self, capacity: usize) -> Option<Memory> {
        // The newest is the likeliest to be in a cache.
        let index = self
            .buffers
            .iter()
            .rposition(|memory| memory.capacity() == capacity)?;
        Some(self.remove(index))
    }

    fn push(&mut self, memory: Memory) {
        self.bytes += bytes_of(&memory);
        self.buffers.push(memory);
        while self.buffers.len() > MAX_FREE_BUFFERS || self.bytes > MAX_FREE_BYTES {
            self.remove(0);
        }
    }

    fn remove(&mut self, index: usize) -> Memory {
        let memory = self.buffers.remove(index);
        self.bytes -= bytes_of(&memory);
        memory
    }
}

fn bytes_of(memory: &Memory) -> usize {
    memory.capacity() * size_of::<f32>()
}

/// Rounds up by at most an eighth, so that passes with nearly the same number of rows share memory.
fn size_class(len: usize) -> usize {
    let step = (len.next_power_of_two() / 16).max(1);
    len.next_multiple_of(step)
}

#[test]
fn memory_is_reused_within_its_bounds_and_never_while_shared() {
    let take_and_give_back = |count: usize, len: usize| {
        let buffers: Vec<Memory> = (0..count).map(|_| take(len)).collect();
        buffers.into_iter().for_each(give_back);
    };
    let recycler = Recycler::default();
    let address = {
        let _pass = recycler.install();
        let memory = take(1000);
        let address = memory.as_ptr().addr();
        give_back(memory.clone());
        assert_ne!(take(1000).as_ptr().addr(), address);
        give_back(memory);
        address
    };
    {
        let _pass = recycler.install();
        let reused = take(1020);
        assert_eq!(reused.as_ptr().addr(), address);
        take_and_give_back(2 * MAX_FREE_BUFFERS, 8);
    }
    assert_eq!(
        recycler.free_list.lock().unwrap().buffers.len(),
        MAX_FREE_BUFFERS
    );
    {
        let _pass = recycler.install();
        take_and_give_back(2, 20 << 20);
    }
    assert_eq!(recycler.free_list.lock().unwrap().bytes, 80 << 20);
}
