//! What Metal tells about a GPU, and WGPU does not pass on.

use objc2_metal::{MTLCopyAllDevices, MTLDevice};

/// What is left of the recommended working set of the GPU of that name. That is about two thirds
/// to three quarters of the main memory, and work that needs more is paged or fails.
pub(super) fn free_memory(name: &str) -> Option<usize> {
    let mut devices = MTLCopyAllDevices().into_iter();
    let device = devices.find(|device| device.name().to_string() == name)?;
    let working_set = usize::try_from(device.recommendedMaxWorkingSetSize()).ok()?;
    Some(working_set.saturating_sub(device.currentAllocatedSize()))
}
