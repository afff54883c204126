//! Finds and opens Vulkan and Metal devices, through WGPU.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

use burn_wgpu::graphics::{AutoGraphicsApi, GraphicsApi};
use burn_wgpu::{WgpuDevice, WgpuRuntime, init_setup};
use cubecl::future::block_on;
use wgpu::{
    Adapter, BufferDescriptor, BufferUsages, Device, DeviceType, ErrorFilter, Instance,
    InstanceDescriptor,
};

use super::found::Found;
use crate::cube::Gpu;

/// The kernels on Vulkan, or on Metal on Apple's systems.
pub type Wgpu = Gpu<WgpuRuntime>;

/// The first adapter of each kind, best first. The list is never empty.
pub fn wgpu_devices() -> Result<Vec<Found<WgpuDevice>>, String> {
    // Listing the adapters starts every driver, so it is done once.
    static DEVICES: OnceLock<Result<Vec<Found<WgpuDevice>>, String>> = OnceLock::new();
    DEVICES.get_or_init(list_devices).clone()
}

fn list_devices() -> Result<Vec<Found<WgpuDevice>>, String> {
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
    let mut devices = Vec::new();
    for (kind, id) in kinds_best_first {
        let mut infos = adapters.iter().map(Adapter::get_info);
        if let Some(info) = infos.find(|info| info.device_type == kind) {
            devices.push(Found {
                name: info.name,
                software: kind == DeviceType::Cpu,
                id,
            });
        }
    }
    if devices.is_empty() {
        let message = "no graphics adapter was found; install the GPU's Vulkan or Metal driver";
        return Err(message.to_owned());
    }
    Ok(devices)
}

impl Found<WgpuDevice> {
    /// Starts using the device.
    pub fn open(self) -> Wgpu {
        // CubeCL sets each device up once, and hands out WGPU's own device only at that moment.
        static OPENED: LazyLock<Mutex<HashMap<WgpuDevice, Device>>> = LazyLock::new(Mutex::default);
        let set_up = |id: &_| init_setup::<AutoGraphicsApi>(id, Default::default()).device;
        let mut opened = OPENED.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = opened.entry(self.id.clone());
        let device = entry.or_insert_with_key(set_up).clone();
        let has_room = move |bytes| can_allocate(&device, bytes);
        Wgpu::new(self.id, &self.name, Box::new(has_room))
    }
}

/// WGPU does not report free memory, so this makes a trial buffer and frees it at once.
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
