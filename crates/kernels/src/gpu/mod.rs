//! Finds GPUs. Burn panics on a worker thread when a driver is missing, so ask here first.

#[cfg(feature = "wgpu")]
mod adapter;
#[cfg(feature = "cuda")]
mod cuda;
mod found;
#[cfg(all(feature = "wgpu", target_vendor = "apple"))]
mod metal;
pub(crate) mod out_of_memory;
#[cfg(all(feature = "wgpu", not(target_vendor = "apple")))]
mod vulkan;
#[cfg(feature = "wgpu")]
mod wgpu;

#[cfg(feature = "cuda")]
pub use self::cuda::{Cuda, add_package_folders, cuda_devices};
pub use self::found::Found;
pub use self::out_of_memory::OutOfMemory;
#[cfg(feature = "wgpu")]
pub use self::wgpu::{Wgpu, wgpu_devices};
#[cfg(feature = "wgpu")]
pub use burn_wgpu::WgpuDevice;
