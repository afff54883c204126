//! The connection to one device: allocation, transfers and launches, with a count of each.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard};

use burn_cubecl::CubeRuntime;
use burn_cubecl::tensor::CubeTensor;
use burn_tensor::{DType, Tensor, TensorPrimitive};
use cubecl::future::block_on;
use cubecl::prelude::*;
use cubecl::server::Handle;
use furcate_forest::GpuUsage;

use super::arithmetic::Arithmetic;
use super::buffer::{Buffer, GpuTensor};
use super::capabilities::Capabilities;
use super::kernel_cache::KernelCache;
use super::memory::{
    HasRoom, MAX_BUFFER_BYTES, Memory, WORD_BYTES, first_words, is_same_scratch, out_of_memory,
    size_class,
};
use super::prologue::Prologue;
use super::submissions::Submissions;
use super::util::lock;

/// A driver's error can hold a kernel's whole source, so a message is cut to this many words.
const MAX_MESSAGE_WORDS: usize = 60;

pub(super) struct Context<R: CubeRuntime> {
    pub client: ComputeClient<R>,
    pub device: R::Device,
    /// Names the card and what compiles for it, with their versions.
    pub target: String,
    pub capabilities: Capabilities,
    pub arithmetic: Arithmetic,
    pub memory: Mutex<Memory>,
    pub kernel_cache: Option<Arc<KernelCache>>,
    pub submissions: Mutex<Submissions>,
    deferred: Mutex<Option<Deferred<R>>>,
    usage: Mutex<GpuUsage>,
    /// The tables that this pass has uploaded, by content. Most are the same in every layer.
    tables: Mutex<HashMap<Vec<u32>, Handle>>,
}

/// A norm or a gate that has not run yet, so that the matmul which reads it can fuse it.
struct Deferred<R: CubeRuntime> {
    prologue: Prologue,
    /// Runs it as a kernel of its own, if any other work comes first.
    launch_alone: fn(&Context<R>, &Prologue),
}

/// `launch!(context, workgroups, kernel(arguments))` launches a kernel. The grid can have a few
/// more workgroups than were asked for, and the kernel must skip those.
///
/// A kernel that is generic over a vector size takes that size before its own arguments. One whose
/// workgroups are not of the usual size has `threads = count` before it.
macro_rules! launch {
    (
        $context:expr,
        $workgroups:expr,
        threads = $threads:expr,
        $kernel:ident $(::<$generic:ty>)? ($($argument:expr),+ $(,)?) $(,)?
    ) => {
        $kernel::launch::<$($generic,)? R>(
            &$context.client,
            $context.begin_launch($workgroups),
            CubeDim::new_1d($threads as u32),
            $($argument),+
        )
    };
    ($context:expr, $workgroups:expr, $($call:tt)+) => {
        launch!($context, $workgroups, threads = $crate::cube::workgroup::WORKGROUP_SIZE, $($call)+)
    };
}
pub(super) use launch;

/// Abandons the pass. The model turns this into an error, and no panic message is printed.
fn fail(cause: impl Display) -> ! {
    let cause = cause.to_string();
    let words: Vec<&str> = cause.split_whitespace().take(MAX_MESSAGE_WORDS).collect();
    std::panic::resume_unwind(Box::new(words.join(" ")))
}

/// Passes and launches.
impl<R: CubeRuntime> Context<R> {
    pub fn new(device: R::Device, name: &str, has_room: HasRoom) -> Self {
        let client = R::client(&device);
        let mut usage = GpuUsage::default();
        name.clone_into(&mut usage.name);
        Self {
            capabilities: Capabilities::of(&client),
            arithmetic: Arithmetic::F32,
            client,
            device,
            memory: Mutex::new(Memory::new(has_room)),
            target: name.to_owned(),
            kernel_cache: None,
            submissions: Mutex::default(),
            deferred: Mutex::default(),
            usage: Mutex::new(usage),
            tables: Mutex::default(),
        }
    }

    pub fn usage(&self) -> MutexGuard<'_, GpuUsage> {
        lock(&self.usage)
    }

    /// Drops what the last pass left behind, even if it failed.
    pub fn start_pass(&self) {
        lock(&self.tables).clear();
        *lock(&self.deferred) = None;
    }

    /// Runs what was deferred, counts a launch, and returns a grid of at least `workgroups`.
    pub fn begin_launch(&self, workgroups: usize) -> CubeCount {
        self.run_deferred();
        if lock(&self.submissions).must_submit_before(workgroups) {
            self.client.flush().unwrap_or_else(|error| fail(error));
        }
        self.usage().launches += 1;
        let min_height = workgroups.div_ceil(self.capabilities.max_grid_side).max(1);
        let width = workgroups.div_ceil(min_height).max(1);
        let height = workgroups.div_ceil(width).max(1);
        CubeCount::Static(width as u32, height as u32, 1)
    }

    /// Holds `prologue` back until the next launch or download. No other may be waiting.
    pub fn defer(&self, prologue: Prologue, launch_alone: fn(&Self, &Prologue)) {
        *lock(&self.deferred) = Some(Deferred {
            prologue,
            launch_alone,
        });
    }

    /// Takes the deferred work if it computes `x`. The caller must then do that work.
    pub fn take_deferred(&self, x: &GpuTensor<R>) -> Option<Prologue> {
        let max_bytes = (self.max_buffer_words() * WORD_BYTES) as u64;
        let deferred = lock(&self.deferred).take_if(|Deferred { prologue, .. }| {
            prologue.output.size() < max_bytes
                && is_same_scratch(&prologue.output, &x.handle())
                && [prologue.rows, prologue.width] == x.dims()
        })?;
        Some(deferred.prologue)
    }

    pub fn run_deferred(&self) {
        // The launch comes back here, so the lock must be released before it.
        let deferred = lock(&self.deferred).take();
        if let Some(deferred) = deferred {
            (deferred.launch_alone)(self, &deferred.prologue);
        }
    }
}

/// Transfers.
impl<R: CubeRuntime> Context<R> {
    pub fn upload(&self, words: &[u32]) -> Handle {
        self.check_size(words.len());
        self.usage().uploaded_bytes += size_of_val(words) as u64;
        // A kernel cannot bind an empty buffer.
        let words = if words.is_empty() { &[0] } else { words };
        self.client.create_from_slice(bytemuck::cast_slice(words))
    }

    /// Uploads a table of 32-bit numbers, unless this pass has uploaded the same one already.
    pub fn table(&self, entries: impl IntoIterator<Item = usize>) -> Handle {
        let words = entries.into_iter().map(|entry| entry as u32).collect();
        lock(&self.tables)
            .entry(words)
            .or_insert_with_key(|words| self.upload(words))
            .clone()
    }

    /// Waits for the device once, and returns the contents of `buffers`.
    pub fn download(&self, buffers: Vec<Handle>) -> Vec<Vec<u32>> {
        self.run_deferred();
        // On WGPU, a read does not report a kernel that failed to compile or start. A flush does.
        self.client.flush().unwrap_or_else(|error| fail(error));
        lock(&self.submissions).note_submitted();
        let contents = if buffers.is_empty() {
            block_on(self.client.sync()).map(|()| Vec::new())
        } else {
            block_on(self.client.read_async(buffers))
        };
        let contents = contents.unwrap_or_else(|error| fail(error));
        if let Some(cache) = &self.kernel_cache {
            // A kernel that cannot be kept is only compiled again by the next process.
            _ = cache.save_new(&self.client);
        }

        let memory = self.client.memory_usage();
        let reserved_bytes = memory.map_or(0, |memory| memory.bytes_reserved);
        let mut usage = self.usage();
        usage.synchronisations += 1;
        usage.downloaded_bytes += contents.iter().map(|bytes| bytes.len() as u64).sum::<u64>();
        usage.peak_bytes = usage.peak_bytes.max(reserved_bytes);
        contents.iter().map(|bytes| to_words(bytes)).collect()
    }

    /// Waits until the device has done all that was launched.
    pub fn synchronise(&self) {
        self.download(Vec::new());
    }
}

fn to_words(bytes: &[u8]) -> Vec<u32> {
    let (words, _rest) = bytes.as_chunks();
    words.iter().map(|&word| u32::from_le_bytes(word)).collect()
}

/// Allocation.
impl<R: CubeRuntime> Context<R> {
    pub fn max_buffer_words(&self) -> usize {
        let max_page_bytes = self.client.properties().memory.max_page_size;
        max_page_bytes.min(MAX_BUFFER_BYTES) as usize / WORD_BYTES
    }

    fn check_size(&self, words: usize) {
        if words > self.max_buffer_words() {
            out_of_memory(words, Some(self.max_buffer_words()));
        }
    }

    /// Views `handle` as a matrix.
    pub fn tensor(&self, handle: Handle, shape: [usize; 2]) -> GpuTensor<R> {
        let client = self.client.clone();
        let device = self.device.clone();
        let tensor = CubeTensor::new_contiguous(client, device, shape.into(), handle, DType::F32);
        Tensor::from_primitive(TensorPrimitive::Float(tensor))
    }

    /// An uninitialised matrix in a scratch buffer.
    pub fn empty_tensor(&self, [rows, width]: [usize; 2]) -> GpuTensor<R> {
        self.tensor(self.scratch(rows * width), [rows, width])
    }

    /// An uninitialised buffer for this pass. It is reused once all its handles are dropped.
    pub fn scratch(&self, words: usize) -> Handle {
        self.check_size(words);
        let class = size_class(words);
        let mut memory = lock(&self.memory);
        if let Some(buffer) = memory.free_scratch(class) {
            return first_words(buffer, words);
        }
        let new_words = memory.next_scratch_words(class);
        // Allocating takes the lock again.
        drop(memory);
        let buffer = self.allocate(new_words.min(self.max_buffer_words()));
        lock(&self.memory).add_scratch(class, buffer.clone());
        first_words(buffer, words)
    }

    /// A new uninitialised buffer of exactly `words`, outside CubeCL's pages.
    pub fn allocate(&self, words: usize) -> Handle {
        self.allocate_with(words, || self.client.empty(words * WORD_BYTES))
    }

    /// Lets `create` make a buffer of exactly `words`, if the device has room for it.
    pub fn allocate_with(&self, words: usize, create: impl FnOnce() -> Handle + Send) -> Handle {
        self.check_size(words);
        if !self.make_room(words) {
            out_of_memory(words, None);
        }
        let buffer = self.client.memory_persistent_allocation((), |()| create());
        buffer.unwrap_or_else(|error| fail(error))
    }

    /// Whether `words` fit. If they do not at first, all unused memory goes back to the driver.
    pub fn make_room(&self, words: usize) -> bool {
        let bytes = words * WORD_BYTES;
        let mut memory = lock(&self.memory);
        if memory.take_credit(bytes) {
            return true;
        }
        // Allocations happen on CubeCL's thread. This query waits for the earlier ones.
        _ = self.client.memory_usage();
        if memory.ask_driver(bytes) {
            return true;
        }
        memory.release_free_scratch();
        drop(memory);
        self.client.memory_cleanup();
        self.synchronise();
        lock(&self.memory).ask_driver(bytes)
    }
}
