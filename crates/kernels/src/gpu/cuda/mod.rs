//! Finds and opens NVIDIA GPUs. Kernels are compiled as they first run, by NVIDIA's library NVRTC.

#![allow(unsafe_code)]

mod alias;
mod card;
mod compiler;
#[cfg(target_os = "linux")]
mod elf;
mod headers;
mod nvrtc;
mod refusal;
mod search;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use burn_cuda::CudaDevice;
use cubecl::Runtime;
use cubecl::cuda::CudaRuntime;
use cudarc::driver::CudaContext;

use self::card::{Card, Driver};
pub use self::search::add_package_folders;
use super::found::Found;
use crate::cube::Gpu;
use crate::cube::kernel_cache::{CacheLayout, KernelCache, Store};

/// The kernels on an NVIDIA GPU.
pub type Cuda = Gpu<CudaRuntime>;

const CACHE_LAYOUT: CacheLayout = CacheLayout {
    runtime: "cuda",
    code: "ptx",
};

/// The devices, in the order of their indices.
pub fn cuda_devices() -> Result<Vec<Found<usize>>, String> {
    let describe = |(id, card): (usize, &Card)| Found {
        name: card.name.clone(),
        software: false,
        discrete: !card.is_integrated,
        // This limit is CubeCL's.
        largest_buffer: card.memory_bytes / 4,
        id,
    };
    let driver = Driver::start()?;
    Ok(driver.cards.iter().enumerate().map(describe).collect())
}

fn free_bytes(context: &CudaContext) -> Option<usize> {
    let (free, _total) = context.mem_get_info().ok()?;
    Some(free)
}

impl Found<usize> {
    /// Finds a compiler that works for the device, or says what to install.
    pub fn find_compiler(&self) -> Result<(), String> {
        compiler::prepare(self.id).map(drop)
    }

    /// How many bytes of the device's memory are free.
    pub fn free_memory(&self) -> Option<usize> {
        let context = CudaContext::new(self.id).ok()?;
        free_bytes(&context)
    }

    /// Starts using the device. It unwinds if [`find_compiler`](Self::find_compiler) would fail.
    pub fn open(self) -> Cuda {
        let target = compiler::prepare(self.id)
            .unwrap_or_else(|cause| std::panic::resume_unwind(Box::new(cause)));
        let cache = start_runtime(self.id, &target);
        let context = CudaContext::new(self.id).ok();
        // If the driver does not say what is free, the allocation is simply tried.
        let has_room = move |bytes| {
            let free = context.as_deref().and_then(free_bytes);
            free.is_none_or(|free| free >= bytes)
        };
        Cuda::new(CudaDevice::new(self.id), &self.name, Box::new(has_room))
            .with_target(target)
            .with_kernel_cache(cache)
    }
}

/// Starts CubeCL's runtime for a device, once.
fn start_runtime(index: usize, target: &str) -> Option<Arc<KernelCache>> {
    static STARTED: Mutex<BTreeMap<usize, Option<Arc<KernelCache>>>> = Mutex::new(BTreeMap::new());
    let start = || {
        let connect = || CudaRuntime::client(&CudaDevice::new(index));
        let (_, cache) = KernelCache::start_runtime(Store::of(target), CACHE_LAYOUT, connect);
        cache
    };
    let mut started = STARTED.lock().unwrap_or_else(PoisonError::into_inner);
    started.entry(index).or_insert_with(start).clone()
}
