//! Keeps the memory of dropped activations for the next ones. Every layer and every step needs the
//! same sizes, so after the first they neither allocate nor fault pages in.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError};

/// Past either of these, the memory that has lain unused the longest is freed.
const MOST_KEPT: usize = 256;
const MOST_KEPT_BYTES: usize = 96 << 20;

pub(super) type Memory = Arc<Vec<f32>>;

/// The unused memory of one device, oldest first. Nothing else refers to it.
#[derive(Debug, Default)]
pub(super) struct Recycler(Mutex<Unused>);

#[derive(Debug, Default)]
struct Unused {
    memories: Vec<Memory>,
    bytes: usize,
}

thread_local! {
    /// That of the device whose pass this thread runs.
    static UNUSED: RefCell<Option<Unused>> = const { RefCell::new(None) };
}

impl Recycler {
    /// Runs `work`, whose activations on this thread come from here and go back here.
    pub fn serve<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Return<'a>(&'a mut Unused);
        impl Drop for Return<'_> {
            fn drop(&mut self) {
                *self.0 = UNUSED.take().unwrap_or_default();
            }
        }
        let mut unused = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        UNUSED.set(Some(std::mem::take(&mut *unused)));
        let _return = Return(&mut unused);
        work()
    }
}

/// An empty vector with room for `len` values, which nothing else refers to.
pub(super) fn take(len: usize) -> Memory {
    let capacity = size_class(len);
    let recycled = UNUSED.with_borrow_mut(|unused| {
        let unused = unused.as_mut()?;
        // The newest is the likeliest to be in a cache.
        let index = unused
            .memories
            .iter()
            .rposition(|memory| memory.capacity() == capacity)?;
        Some(unused.remove(index))
    });
    recycled.unwrap_or_else(|| Arc::new(Vec::with_capacity(capacity)))
}

/// Keeps the memory, if this was its last user and a pass is running on this thread.
pub(super) fn give_back(mut memory: Memory) {
    let Some(values) = Arc::get_mut(&mut memory) else {
        return;
    };
    values.clear();
    // A state in another thread-local may be dropped after this one is gone.
    _ = UNUSED.try_with(|unused| {
        let Some(unused) = &mut *unused.borrow_mut() else {
            return;
        };
        unused.bytes += bytes_of(&memory);
        unused.memories.push(memory);
        while unused.memories.len() > MOST_KEPT || unused.bytes > MOST_KEPT_BYTES {
            unused.remove(0);
        }
    });
}

impl Unused {
    fn remove(&mut self, index: usize) -> Memory {
        let memory = self.memories.remove(index);
        self.bytes -= bytes_of(&memory);
        memory
    }
}

fn bytes_of(memory: &Memory) -> usize {
    memory.capacity() * size_of::<f32>()
}

/// Rounds up by at most an eighth, so that passes of nearly the same height share memory.
fn size_class(len: usize) -> usize {
    len.next_multiple_of((len.next_power_of_two() / 16).max(1))
}

#[test]
fn memory_is_reused_within_its_bounds_and_never_while_shared() {
    let recycler = Recycler::default();
    let address = recycler.serve(|| {
        let memory = take(1000);
        let address = memory.as_ptr().addr();
        give_back(memory.clone());
        assert_ne!(take(1000).as_ptr().addr(), address);
        give_back(memory);
        address
    });
    recycler.serve(|| {
        let reused = take(1020);
        assert_eq!(reused.as_ptr().addr(), address);
        Vec::from_iter((0..2 * MOST_KEPT).map(|_| take(8)))
            .into_iter()
            .for_each(give_back);
    });
    assert_eq!(recycler.0.lock().unwrap().memories.len(), MOST_KEPT);
    recycler.serve(|| {
        [take(20 << 20), take(20 << 20)]
            .into_iter()
            .for_each(give_back)
    });
    assert_eq!(recycler.0.lock().unwrap().bytes, 80 << 20);
}
