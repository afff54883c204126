//! The host's records of device memory. Sizes are in 32-bit words, unless their names say bytes.
//!
//! CubeCL reserves pages of up to a quarter of the device, and panics when one is refused. So each
//! large buffer is allocated at its own size, after asking the driver whether it fits.

use std::collections::HashMap;

use cubecl::server::Handle;

use super::pool_size::PoolUsage;
use crate::gpu::out_of_memory::OutOfMemory;

pub(super) const WORD_BYTES: usize = size_of::<u32>();
/// A binding must start at a multiple of this many words in its buffer.
pub(super) const BINDING_ALIGNMENT: usize = 128;
/// No binding is shorter than one vector of four words.
pub(super) const MIN_BINDING_WORDS: usize = 4;
/// Kernels index buffers with 32 bits.
pub(super) const MAX_BUFFER_BYTES: u64 = 8 << 30;
/// What must stay free for tables, compiled kernels and the driver.
const MARGIN_BYTES: usize = 256 << 20;
/// All smaller scratch buffers share one size class.
const MIN_SCRATCH_WORDS: usize = 1024;

/// Tells whether the device could allocate this many bytes now.
pub(crate) type HasRoom = Box<dyn Fn(usize) -> bool + Send + Sync>;

pub(super) struct Memory {
    has_room: HasRoom,
    /// How much can be allocated before the driver must be asked again.
    credit_bytes: usize,
    /// Buffers for activations, by size class. A buffer is free when only this list holds it.
    scratch: HashMap<usize, Vec<Handle>>,
    /// How many scratch buffers were ever created.
    scratch_created: usize,
    pub pools: PoolUsage,
}

impl Memory {
    pub fn new(has_room: HasRoom) -> Self {
        Self {
            has_room,
            credit_bytes: 0,
            scratch: HashMap::new(),
            scratch_created: 0,
            pools: PoolUsage::default(),
        }
    }

    pub fn free_scratch(&self, class: usize) -> Option<Handle> {
        let buffers = self.scratch.get(&class)?;
        buffers.iter().find(|buffer| buffer.can_mut()).cloned()
    }

    /// The size of the next new scratch buffer. Each gets a slightly different one, which lets
    /// [`is_same_scratch`] tell them apart.
    pub fn next_scratch_words(&mut self, class: usize) -> usize {
        self.scratch_created += 1;
        class + BINDING_ALIGNMENT * self.scratch_created
    }

    pub fn add_scratch(&mut self, class: usize, buffer: Handle) {
        self.scratch.entry(class).or_default().push(buffer);
    }

    pub fn release_free_scratch(&mut self) {
        for buffers in self.scratch.values_mut() {
            buffers.retain(|buffer| !buffer.can_mut());
        }
    }

    /// Takes `bytes` out of the room that the driver last confirmed, if that covers them.
    pub fn take_credit(&mut self, bytes: usize) -> bool {
        let is_covered = bytes <= self.credit_bytes;
        if is_covered {
            self.credit_bytes -= bytes;
        }
        is_covered
    }

    /// Asks the driver whether `bytes` fit beside the margin. If so, later allocations can use
    /// half of the margin without asking.
    pub fn ask_driver(&mut self, bytes: usize) -> bool {
        let fits = (self.has_room)(bytes + MARGIN_BYTES);
        self.credit_bytes = if fits { MARGIN_BYTES / 2 } else { 0 };
        fits
    }
}

/// The class of scratch buffers that serve a request for `words`.
pub(super) fn size_class(words: usize) -> usize {
    words.next_power_of_two().max(MIN_SCRATCH_WORDS)
}

/// A view of the first `words` of `buffer`.
pub(super) fn first_words(buffer: Handle, words: usize) -> Handle {
    let used_bytes = words.max(MIN_BINDING_WORDS) * WORD_BYTES;
    let spare_bytes = buffer.size_in_used() - used_bytes as u64;
    buffer.offset_end(spare_bytes)
}

/// Whether `other` is the same view as `scratch`, which is a scratch buffer. CubeCL's handles
/// cannot be compared, but no two such buffers below the device's limit have the same size.
pub(super) fn is_same_scratch(scratch: &Handle, other: &Handle) -> bool {
    scratch.size() == other.size() && scratch.offset_end == other.offset_end
}

/// Abandons the pass. The model turns this into an error, and no panic message is printed.
pub(super) fn out_of_memory(words: usize, max_buffer_words: Option<usize>) -> ! {
    std::panic::resume_unwind(Box::new(OutOfMemory {
        needed: words * WORD_BYTES,
        largest_buffer: max_buffer_words.map(|words| words * WORD_BYTES),
    }))
}
