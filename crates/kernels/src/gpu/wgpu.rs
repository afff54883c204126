//! Finds and opens Vulkan and Metal devices, through WGPU.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use burn_wgpu::graphics::{AutoGraphicsApi, GraphicsApi};
use burn_wgpu::{WgpuDevice, WgpuRuntime, init_setup};
use cubecl::future::block_on;
use wgpu::{
    Adapter, BufferDescriptor, BufferUsages, Device, DeviceType, ErrorFilter, Instance,
    InstanceDescriptor,
};

use super::adapter;
use super::found::Found;
use crate::cube::Gpu;
use crate::cube::kernel_cache::{CacheLayout, KernelCache, Store};

/// The kernels on Vulkan, or on Metal on Apple's systems.
pub type Wgpu = Gpu<WgpuRuntime>;

const CACHE_LAYOUT: CacheLayout = CacheLayout {
    runtime: "vulkan",
    code: "spirv",
};

/// CubeCL sets each device up once, and hands out WGPU's own device only at that moment.
#[derive(Clone)]
struct Started {
    device: Device,
    cache: Option<Arc<KernelCache>>,
}

/// The first adapter of each kind, best first. The list is never empty.
pub fn wgpu_devices() -> Result<Vec<Found<WgpuDevice>>, String> {
    if adapters().is_empty() {
        let message = "no graphics adapter was found; install the GPU's Vulkan or Metal driver";
        return Err(message.to_owned());
    }
    let describe = |(id, adapter): &(WgpuDevice, Adapter)| {
        let info = adapter.get_info();
        Found {
            name: info.name,
            software: info.device_type == DeviceType::Cpu,
            discrete: info.device_type == DeviceType::DiscreteGpu,
            largest_buffer: adapter.limits().max_storage_buffer_binding_size as usize,
            id: id.clone(),
        }
    };
    Ok(adapters().iter().map(describe).collect())
}

fn adapters() -> &'static [(WgpuDevice, Adapter)] {
    // Listing the adapters starts every driver, so it is done once.
    static ADAPTERS: LazyLock<Vec<(WgpuDevice, Adapter)>> = LazyLock::new(list_adapters);
    &ADAPTERS
}

fn list_adapters() -> Vec<(WgpuDevice, Adapter)> {
    let backends = AutoGraphicsApi::backend().into();
    let instance = Instance::new(InstanceDescriptor {
        backends,
        ..InstanceDescriptor::new_without_display_handle()
    });
    let adapters = block_on(instance.enumerate_adapters(backends));
    let kinds_best_first = [
        (DeviceType::DiscreteGpu, WgpuDevice::DiscreteGpu(0)),
        (DeviceType::IntegratedGpu, WgpuDevice::IntegratedGpu(0)),
        (DeviceType::VirtualGpu, WgpuDevice::VirtualGpu(0)),
        (DeviceType::Cpu, WgpuDevice::Cpu),
    ];
    let mut listed = Vec::new();
    for (kind, id) in kinds_best_first {
        let is_of_kind = |adapter: &&Adapter| adapter.get_info().device_type == kind;
        if let Some(adapter) = adapters.iter().find(is_of_kind) {
            listed.push((id, adapter.clone()));
        }
    }
    listed
}

impl Found<WgpuDevice> {
    fn adapter(&self) -> &'static Adapter {
        let listed = adapters().iter().find(|(id, _)| *id == self.id);
        let (_, adapter) = listed.expect("it was found in that list");
        adapter
    }

    /// How many more bytes the device can hold, where its driver says.
    pub fn free_memory(&self) -> Option<usize> {
        adapter::free_memory(self.adapter())
    }

    /// Starts using the device.
    pub fn open(self) -> Wgpu {
        static STARTED: LazyLock<Mutex<HashMap<WgpuDevice, Started>>> =
            LazyLock::new(Mutex::default);
        let mut started = STARTED.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = started.entry(self.id.clone());
        let Started { device, cache } = entry.or_insert_with(|| self.start()).clone();
        let has_room = move |bytes| can_allocate(&device, bytes);
        let multiprocessors = adapter::multiprocessors(self.adapter());
        let target = self.target();
        Wgpu::new(self.id, &self.name, Box::new(has_room))
            .with_target(target)
            .with_multiprocessors(multiprocessors)
            .with_kernel_cache(cache)
    }

    /// Names the card, and its driver's version.
    fn target(&self) -> String {
        format!("{:?}", self.adapter().get_info())
    }

    fn start(&self) -> Started {
        let store = Store::of(&self.target());
        let (setup, cache) = KernelCache::start_runtime(store, CACHE_LAYOUT, || {
            init_setup::<AutoGraphicsApi>(&self.id, Default::default())
        });
        let device = setup.device;
        Started { device, cache }
    }
}

/// Not every driver reports free memory, so this makes a trial buffer and frees it at once.
fn can_allocate(device: &Device, bytes: usize) -> bool {
    let error_scope = device.push_error_scope(ErrorFilter::OutOfMemory);
    let trial = device.create_buffer(&BufferDescriptor {
        label: None,
        size: device.limits().max_buffer_size.min(bytes as u64),
        usage: BufferUsages::STORAGE,
        mapped_at_creation: false,
    });
    drop(trial);
    block_on(error_scope.pop()).is_none()
}

#[test]
#[cfg(not(target_vendor = "apple"))]
#[ignore = "it needs a Vulkan device"]
fn vulkan_reports_the_free_memory() {
    let found = wgpu_devices().unwrap().remove(0);
    let free = super::vulkan::free_memory(found.adapter()).unwrap();
    assert!((256 << 20..1 << 40).contains(&free), "{free} bytes");
    assert_eq!(found.free_memory().is_some(), found.discrete);
}
