//! The one place that talks to the device, and counts what it is asked.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};

use burn_cubecl::tensor::CubeTensor;
use burn_cubecl::{CubeBackend, CubeRuntime};
use burn_tensor::{DType, Tensor, TensorPrimitive};
use cubecl::future::block_on;
use cubecl::prelude::*;
use cubecl::server::Handle;
use furcate_core::GpuUsage;

/// Named in full, because Burn's aliases gain fusion when any crate in the build asks for it.
pub(super) type Unfused<R> = CubeBackend<R, f32, i32, u32>;
pub(super) type Floats<R> = Tensor<Unfused<R>, 2>;

pub(super) const WORD: usize = size_of::<u32>();
/// Kernels index with 32 bits.
const LARGEST_BUFFER: u64 = 8 << 30;
const GRID_SIDE: usize = 32_768;

pub(super) struct Context<R: CubeRuntime> {
    pub client: ComputeClient<R>,
    pub device: R::Device,
    usage: Mutex<GpuUsage>,
    /// This pass's tables, by content. Most are the same in every layer.
    tables: Mutex<HashMap<Vec<u32>, Handle>>,
}

/// Anything that a kernel can take as an array.
pub(super) trait Bound<R: CubeRuntime> {
    fn handle(&self) -> Handle;

    fn arg(&self) -> ArrayArg<R> {
        let handle = self.handle();
        let words = handle.size_in_used() as usize / WORD;
        // SAFETY: the length is the buffer's own, and launches check every index against it.
        unsafe { ArrayArg::from_raw_parts(handle, words) }
    }
}

impl<R: CubeRuntime> Bound<R> for Handle {
    fn handle(&self) -> Handle {
        self.clone()
    }
}

impl<R: CubeRuntime> Bound<R> for Floats<R> {
    fn handle(&self) -> Handle {
        let tensor = self.clone().into_primitive().tensor();
        assert!(tensor.is_contiguous());
        tensor.handle
    }
}

/// Launches `cubes` groups of `units` threads. The grid may have more, which a kernel must skip.
macro_rules! launch {
    ($context:expr, $kernel:ident $(<$generic:ty>)?, $cubes:expr, $units:expr, $($argument:expr),+ $(,)?) => {
        $kernel::launch::<$($generic,)? R>(
            &$context.client,
            $context.grid($cubes),
            CubeDim::new_1d($units as u32),
            $($argument),+
        )
    };
}
pub(super) use launch;

/// Gives the pass up. The model turns this into an error, and no panic is printed.
pub(super) fn fail(cause: impl Display) -> ! {
    let cause = cause.to_string();
    std::panic::resume_unwind(Box::new(
        cause.split_whitespace().take(60).collect::<Vec<_>>().join(" "),
    ))
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<R: CubeRuntime> Context<R> {
    pub fn new(device: R::Device, name: &str) -> Self {
        let mut usage = GpuUsage::default();
        name.clone_into(&mut usage.name);
        Self { client: R::client(&device), device, usage: usage.into(), tables: Mutex::default() }
    }

    pub fn usage(&self) -> MutexGuard<'_, GpuUsage> {
        lock(&self.usage)
    }

    /// The most words of one buffer.
    pub fn limit(&self) -> usize {
        self.client.properties().memory.max_page_size.min(LARGEST_BUFFER) as usize / WORD
    }

    pub fn grid(&self, cubes: usize) -> CubeCount {
        self.usage().launches += 1;
        let width = cubes.clamp(1, GRID_SIDE);
        CubeCount::Static(width as u32, cubes.div_ceil(width).max(1) as u32, 1)
    }

    pub fn empty(&self, words: usize) -> Handle {
        self.check_size(words);
        self.client.empty(words.max(1) * WORD)
    }

    pub fn upload(&self, words: &[u32]) -> Handle {
        self.check_size(words.len());
        self.usage().uploaded_bytes += size_of_val(words) as u64;
        self.client.create_from_slice(bytemuck::cast_slice(if words.is_empty() {
            &[0]
        } else {
            words
        }))
    }

    /// Uploads a table, unless this pass has done so already.
    pub fn table(&self, words: impl IntoIterator<Item = usize>) -> Handle {
        let words = words.into_iter().map(|word| word as u32).collect();
        lock(&self.tables).entry(words).or_insert_with_key(|words| self.upload(words)).clone()
    }

    pub fn forget_tables(&self) {
        lock(&self.tables).clear();
    }

    pub fn tensor(&self, handle: Handle, shape: [usize; 2], dtype: DType) -> CubeTensor<R> {
        CubeTensor::new_contiguous(
            self.client.clone(),
            self.device.clone(),
            shape.into(),
            handle,
            dtype,
        )
    }

    pub fn floats(&self, handle: Handle, shape: [usize; 2]) -> Floats<R> {
        Tensor::from_primitive(TensorPrimitive::Float(self.tensor(handle, shape, DType::F32)))
    }

    pub fn unfilled(&self, shape: [usize; 2]) -> Floats<R> {
        self.floats(self.empty(shape[0] * shape[1]), shape)
    }

    /// Waits for the device, once, and brings `buffers` back.
    pub fn download(&self, buffers: Vec<Handle>) -> Vec<Vec<u32>> {
        let read = match buffers.is_empty() {
            true => block_on(self.client.sync()).map(|()| Vec::new()),
            false => block_on(self.client.read_async(buffers)),
        };
        let read = read.unwrap_or_else(|error| fail(error));
        let reserved = self.client.memory_usage().map_or(0, |memory| memory.bytes_reserved);
        let mut usage = self.usage();
        usage.synchronisations += 1;
        usage.downloaded_bytes += read.iter().map(|bytes| bytes.len() as u64).sum::<u64>();
        usage.peak_bytes = usage.peak_bytes.max(reserved);
        let words = |bytes: &[u8]| {
            bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
        };
        read.iter().map(|bytes| words(bytes)).collect()
    }

    fn check_size(&self, words: usize) {
        if words > self.limit() {
            let [needed, most] = [words, self.limit()].map(|words| words * WORD / 1_000_000);
            fail(format_args!(
                "it allows buffers of {most} MB, and {needed} MB are needed; \
                 lower --chunk-tokens, --memory-mb or --cache-mb"
            ));
        }
    }
}
