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

use super::abilities::Abilities;
use super::input::Input;
use super::memory::{HasRoom, Memory};

/// Named in full, because Burn's aliases gain fusion when any crate in the build asks for it.
pub(super) type Unfused<R> = CubeBackend<R, f32, i32, u32>;
pub(super) type Floats<R> = Tensor<Unfused<R>, 2>;

pub(super) const WORD: usize = size_of::<u32>();

pub(super) struct Context<R: CubeRuntime> {
    pub client: ComputeClient<R>,
    pub device: R::Device,
    pub abilities: Abilities,
    pub memory: Mutex<Memory>,
    /// A norm or a gate that waits, to run within the product that reads it.
    pub deferred: Mutex<Option<Input>>,
    usage: Mutex<GpuUsage>,
    /// This pass's tables, by content. Most are the same in every layer.
    tables: Mutex<HashMap<Vec<u32>, Handle>>,
}

/// Anything that a kernel can take as an array.
pub(super) trait Bound<R: CubeRuntime> {
    fn handle(&self) -> Handle;

    fn arg(&self) -> ArrayArg<R> {
        self.arg_of::<u32>()
    }

    fn arg_of<E>(&self) -> ArrayArg<R> {
        let handle = self.handle();
        let len = handle.size_in_used() as usize / size_of::<E>();
        // SAFETY: the length is the buffer's own. Launches check indices against it, but for the
        // reads in inner loops that kernels guard themselves.
        unsafe { ArrayArg::from_raw_parts(handle, len) }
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

/// Launches `cubes` groups of `UNITS` threads. The grid may have more, which a kernel must skip.
macro_rules! launch {
    ($context:expr, $kernel:ident $(<$generic:ty>)?, $cubes:expr, $($argument:expr),+ $(,)?) => {
        $kernel::launch::<$($generic,)? R>(
            &$context.client,
            $context.grid($cubes),
            CubeDim::new_1d($crate::cube::team::UNITS as u32),
            $($argument),+
        )
    };
}
pub(super) use launch;

/// Gives the pass up. The model turns this into an error, and no panic is printed.
pub(super) fn fail(cause: impl Display) -> ! {
    let cause = cause.to_string();
    std::panic::resume_unwind(Box::new(
        cause
            .split_whitespace()
            .take(60)
            .collect::<Vec<_>>()
            .join(" "),
    ))
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<R: CubeRuntime> Context<R> {
    pub fn new(device: R::Device, name: &str, has_room: HasRoom) -> Self {
        let (client, mut usage) = (R::client(&device), GpuUsage::default());
        name.clone_into(&mut usage.name);
        Self {
            abilities: Abilities::of(&client),
            client,
            device,
            memory: Memory::new(has_room).into(),
            deferred: Mutex::default(),
            usage: usage.into(),
            tables: Mutex::default(),
        }
    }

    pub fn usage(&self) -> MutexGuard<'_, GpuUsage> {
        lock(&self.usage)
    }

    pub fn grid(&self, cubes: usize) -> CubeCount {
        self.settle();
        self.usage().launches += 1;
        let width = cubes
            .div_ceil(cubes.div_ceil(self.abilities.grid_side).max(1))
            .max(1);
        CubeCount::Static(width as u32, cubes.div_ceil(width).max(1) as u32, 1)
    }

    pub fn upload(&self, words: &[u32]) -> Handle {
        self.check_size(words.len());
        self.usage().uploaded_bytes += size_of_val(words) as u64;
        self.client
            .create_from_slice(bytemuck::cast_slice(if words.is_empty() {
                &[0]
            } else {
                words
            }))
    }

    /// Uploads a table, unless this pass has done so already.
    pub fn table(&self, words: impl IntoIterator<Item = usize>) -> Handle {
        let words = words.into_iter().map(|word| word as u32).collect();
        lock(&self.tables)
            .entry(words)
            .or_insert_with_key(|words| self.upload(words))
            .clone()
    }

    /// Drops what the last pass left, even if it failed.
    pub fn start_pass(&self) {
        lock(&self.tables).clear();
        lock(&self.deferred).take();
    }

    pub fn floats(&self, handle: Handle, shape: [usize; 2]) -> Floats<R> {
        let (client, device) = (self.client.clone(), self.device.clone());
        let tensor = CubeTensor::new_contiguous(client, device, shape.into(), handle, DType::F32);
        Tensor::from_primitive(TensorPrimitive::Float(tensor))
    }

    pub fn unfilled(&self, shape: [usize; 2]) -> Floats<R> {
        self.floats(self.empty(shape[0] * shape[1]), shape)
    }

    /// Waits for the device, once, and brings `buffers` back.
    pub fn download(&self, buffers: Vec<Handle>) -> Vec<Vec<u32>> {
        self.settle();
        // On WGPU a read does not tell of a kernel that failed to compile or start.
        self.client.flush().unwrap_or_else(|error| fail(error));
        let read = match buffers.is_empty() {
            true => block_on(self.client.sync()).map(|()| Vec::new()),
            false => block_on(self.client.read_async(buffers)),
        };
        let read = read.unwrap_or_else(|error| fail(error));
        let reserved = self
            .client
            .memory_usage()
            .map_or(0, |memory| memory.bytes_reserved);
        let mut usage = self.usage();
        usage.synchronisations += 1;
        usage.downloaded_bytes += read.iter().map(|bytes| bytes.len() as u64).sum::<u64>();
        usage.peak_bytes = usage.peak_bytes.max(reserved);
        let words = |bytes: &[u8]| {
            bytes
                .as_chunks()
                .0
                .iter()
                .map(|&word| u32::from_le_bytes(word))
                .collect()
        };
        read.iter().map(|bytes| words(bytes)).collect()
    }
}
