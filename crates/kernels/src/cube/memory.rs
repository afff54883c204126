//! Buffers. CubeCL reserves pages of up to a quarter of the device, and panics when one is refused.
//! So large buffers are made at their own size, after asking the driver whether they fit.

use std::collections::HashMap;

use burn_cubecl::CubeRuntime;
use cubecl::server::Handle;

use super::context::{Context, WORD, lock};
use crate::gpu::OutOfMemory;

/// Kernels index with 32 bits.
const LARGEST_BUFFER: u64 = 8 << 30;
const SMALLEST_WORDS: usize = 1024;
/// Where in a buffer a binding may start, in words.
pub(super) const ALIGNMENT: usize = 128;
/// What must stay free, for tables, compiled kernels and the driver.
pub(super) const MARGIN: usize = 256 << 20;

/// Whether the device could give this many bytes now.
pub(crate) type HasRoom = Box<dyn Fn(usize) -> bool + Send + Sync>;

pub(super) struct Memory {
    has_room: HasRoom,
    /// The bytes that can be taken without asking again.
    credit: usize,
    /// Buffers for activations, by their size. One that only this list holds is free.
    working: HashMap<usize, Vec<Handle>>,
    /// How many of those were ever made, which gives each a size of its own.
    made: usize,
    /// How many pools of states there are, the words that they hold, and the most that they should.
    pub pools: usize,
    pub pooled: usize,
    pub pool_budget: usize,
}

impl Memory {
    pub fn new(has_room: HasRoom) -> Self {
        let working = HashMap::new();
        Self {
            has_room,
            credit: 0,
            working,
            made: 0,
            pools: 0,
            pooled: 0,
            pool_budget: usize::MAX,
        }
    }
}

impl<R: CubeRuntime> Context<R> {
    /// The most words of one buffer.
    pub fn limit(&self) -> usize {
        self.client
            .properties()
            .memory
            .max_page_size
            .min(LARGEST_BUFFER) as usize
            / WORD
    }

    pub fn check_size(&self, words: usize) {
        if words > self.limit() {
            out_of_memory(words, Some(self.limit()));
        }
    }

    /// A buffer for this pass.
    pub fn empty(&self, words: usize) -> Handle {
        self.check_size(words);
        let class = words.next_power_of_two().max(SMALLEST_WORDS);
        let mut memory = lock(&self.memory);
        let buffers = memory.working.get(&class);
        let free = buffers.and_then(|all| all.iter().find(|buffer| buffer.can_mut()).cloned());
        memory.made += usize::from(free.is_none());
        let size = (class + ALIGNMENT * memory.made).min(self.limit());
        drop(memory);
        let buffer = free.unwrap_or_else(|| {
            let buffer = self.lasting(size, || self.client.empty(size * WORD));
            lock(&self.memory)
                .working
                .entry(class)
                .or_default()
                .push_mut(buffer)
                .clone()
        });
        let spare = buffer.size_in_used() - (words.max(4) * WORD) as u64;
        buffer.offset_end(spare)
    }

    /// Lets `create` make a buffer of `words`, at that size, if the device has room for it.
    pub fn lasting(&self, words: usize, create: impl FnOnce() -> Handle + Send) -> Handle {
        self.check_size(words);
        if !self.make_room(words) {
            out_of_memory(words, None);
        }
        let created = self.client.memory_persistent_allocation((), |()| create());
        created.unwrap_or_else(|error| super::context::fail(error))
    }

    /// Whether `words` fit, if need be after giving back all that is not in use.
    pub fn make_room(&self, words: usize) -> bool {
        let (bytes, mut memory) = (words * WORD, lock(&self.memory));
        if let Some(left) = memory.credit.checked_sub(bytes) {
            memory.credit = left;
            return true;
        }
        // Allocations happen on CubeCL's thread, and this waits for them.
        _ = self.client.memory_usage();
        let mut fits = (memory.has_room)(bytes + MARGIN);
        if !fits {
            memory
                .working
                .values_mut()
                .for_each(|all| all.retain(|buffer| !buffer.can_mut()));
            drop(memory);
            self.client.memory_cleanup();
            self.download(Vec::new());
            memory = lock(&self.memory);
            fits = (memory.has_room)(bytes + MARGIN);
        }
        memory.credit = if fits { MARGIN / 2 } else { 0 };
        fits
    }
}

/// Whether `other` is the small buffer that [`Context::empty`] gave. Handles cannot be compared.
pub(super) fn is_same(small: &Handle, other: &Handle) -> bool {
    (small.size(), small.offset_end) == (other.size(), other.offset_end)
}

/// Gives the pass up, as [`fail`](super::context::fail) does.
fn out_of_memory(words: usize, limit: Option<usize>) -> ! {
    let largest_buffer = limit.map(|words| words * WORD);
    std::panic::resume_unwind(Box::new(OutOfMemory {
        needed: words * WORD,
        largest_buffer,
    }))
}
