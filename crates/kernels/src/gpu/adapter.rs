//! The size of one of WGPU's adapters: its multiprocessors and its free memory.

use wgpu::{Adapter, DeviceType};

/// Where the driver does not say, a card counts as one of the middle range.
const CARD_MULTIPROCESSORS: usize = 40;
const INTEGRATED_MULTIPROCESSORS: usize = 8;
/// About the fewest GPU cores that each class of Apple's chips has, by the end of its name.
const APPLE_CORES: [(&str, usize); 3] = [(" Pro", 14), (" Max", 24), (" Ultra", 48)];

pub(super) fn multiprocessors(adapter: &Adapter) -> usize {
    #[cfg(not(target_vendor = "apple"))]
    if let Some(count) = super::vulkan::multiprocessors(adapter) {
        return count;
    }
    let info = adapter.get_info();
    estimate_multiprocessors(info.device_type, &info.name)
}

fn estimate_multiprocessors(kind: DeviceType, name: &str) -> usize {
    // A software device is there to stand in for a card.
    if kind != DeviceType::IntegratedGpu {
        return CARD_MULTIPROCESSORS;
    }
    let is_of_class = |class: &str| name.starts_with("Apple") && name.ends_with(class);
    match APPLE_CORES.iter().find(|(class, _)| is_of_class(class)) {
        Some(&(_, cores)) => cores,
        None => INTEGRATED_MULTIPROCESSORS,
    }
}

#[cfg(target_vendor = "apple")]
pub(super) fn free_memory(adapter: &Adapter) -> Option<usize> {
    super::metal::free_memory(&adapter.get_info().name)
}

/// An integrated GPU's own heap can be a small part of what it may use, so only a card's counts.
#[cfg(not(target_vendor = "apple"))]
pub(super) fn free_memory(adapter: &Adapter) -> Option<usize> {
    if adapter.get_info().device_type != DeviceType::DiscreteGpu {
        return None;
    }
    super::vulkan::free_memory(adapter)
}

#[test]
fn a_gpu_whose_driver_is_silent_is_sized_by_its_kind() {
    for (kind, name, expected) in [
        (DeviceType::DiscreteGpu, "Intel(R) Arc(tm) A770", 40),
        (DeviceType::IntegratedGpu, "Intel(R) Iris(R) Xe Max", 8),
        (DeviceType::IntegratedGpu, "Apple M2", 8),
        (DeviceType::IntegratedGpu, "Apple M3 Max", 24),
    ] {
        assert_eq!(estimate_multiprocessors(kind, name), expected, "{name}");
    }
}
