//! What Vulkan tells about a GPU, and WGPU does not pass on.

#![allow(unsafe_code)]

use ash::vk;
use wgpu::Adapter;
use wgpu::hal::api::Vulkan;

/// NVIDIA's multiprocessors, AMD's compute units or Arm's shader cores. Other makers do not say.
pub(super) fn multiprocessors(adapter: &Adapter) -> Option<usize> {
    // SAFETY: the adapter is only asked about, and nothing of it is destroyed.
    let adapter = unsafe { adapter.as_hal::<Vulkan>() }?;
    let instance = adapter.shared_instance();
    if instance.instance_api_version() < vk::API_VERSION_1_1 {
        return None;
    }
    let supports = |name| {
        adapter
            .physical_device_capabilities()
            .supports_extension(name)
    };
    let mut nvidia = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
    let mut amd = vk::PhysicalDeviceShaderCoreProperties2AMD::default();
    let mut arm = vk::PhysicalDeviceShaderCoreBuiltinsPropertiesARM::default();
    let properties = vk::PhysicalDeviceProperties2::default();
    let mut properties = if supports(vk::NV_SHADER_SM_BUILTINS_NAME) {
        properties.push_next(&mut nvidia)
    } else if supports(vk::AMD_SHADER_CORE_PROPERTIES2_NAME) {
        properties.push_next(&mut amd)
    } else if supports(vk::ARM_SHADER_CORE_BUILTINS_NAME) {
        properties.push_next(&mut arm)
    } else {
        return None;
    };
    // SAFETY: the instance has Vulkan 1.1, and the device has the extension that is asked about.
    unsafe {
        let instance = instance.raw_instance();
        instance.get_physical_device_properties2(adapter.raw_physical_device(), &mut properties);
    }
    let counts = [
        nvidia.shader_sm_count,
        amd.active_compute_unit_count,
        arm.shader_core_count,
    ];
    let count = counts.into_iter().find(|&count| count > 0)?;
    Some(count as usize)
}

/// How many more bytes this process can take of the GPU's own memory.
pub(super) fn free_memory(adapter: &Adapter) -> Option<usize> {
    // SAFETY: the adapter is only asked about, and nothing of it is destroyed.
    let adapter = unsafe { adapter.as_hal::<Vulkan>() }?;
    let instance = adapter.shared_instance();
    let capabilities = adapter.physical_device_capabilities();
    if instance.instance_api_version() < vk::API_VERSION_1_1
        || !capabilities.supports_extension(vk::EXT_MEMORY_BUDGET_NAME)
    {
        return None;
    }
    let mut budgets = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
    let mut properties = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budgets);
    // SAFETY: the instance has Vulkan 1.1, and the device has the extension that is asked about.
    unsafe {
        let device = adapter.raw_physical_device();
        let instance = instance.raw_instance();
        instance.get_physical_device_memory_properties2(device, &mut properties);
    }
    // A second local heap is only the small part that the host can map.
    let memory = properties.memory_properties;
    let heaps = memory.memory_heaps_as_slice().iter().enumerate();
    let (largest, _) = heaps
        .filter(|(_, heap)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL))
        .max_by_key(|(_, heap)| heap.size)?;
    let free = budgets.heap_budget[largest].saturating_sub(budgets.heap_usage[largest]);
    usize::try_from(free).ok()
}
