//! Finds and opens NVIDIA GPUs.

#![allow(unsafe_code)]

use burn_cuda::CudaDevice;
use cubecl::cuda::CudaRuntime;
use cubecl::cuda::install::cuda_path;
use cudarc::driver::{self, CudaContext, DriverError};
use cudarc::nvrtc;

use super::found::Found;
use crate::cube::Gpu;

/// The kernels on an NVIDIA GPU.
pub type Cuda = Gpu<CudaRuntime>;

/// Kernels are compiled when they first run, and this is one of the headers that they include.
const HEADER: &str = "include/mma.h";

/// The devices, in the order of their indices.
pub fn cuda_devices() -> Result<Vec<Found<usize>>, String> {
    check_installation()?;
    CudaContext::device_count()
        .and_then(|count| (0..count).map(describe).collect())
        .map_err(|error| format!("the NVIDIA driver does not start ({error}); check it"))
}

fn check_installation() -> Result<(), String> {
    // SAFETY: this only tries to open NVIDIA's library, as any use of CUDA does.
    let has_driver = unsafe { driver::sys::is_culib_present() };
    if !has_driver {
        return Err("the NVIDIA driver (libcuda) was not found; install it".into());
    }
    // SAFETY: as above.
    let has_compiler = unsafe { nvrtc::sys::is_culib_present() };
    if !has_compiler {
        return Err("CUDA's compiler library (libnvrtc) was not found; install the toolkit".into());
    }
    let has_headers = cuda_path().is_some_and(|path| path.join(HEADER).exists());
    if !has_headers {
        return Err(format!(
            "CUDA's {HEADER} was not found; install the toolkit, or set CUDA_PATH to it"
        ));
    }
    Ok(())
}

fn describe(index: i32) -> Result<Found<usize>, DriverError> {
    let device = driver::result::device::get(index)?;
    // SAFETY: the driver has just given this device.
    let total_bytes = unsafe { driver::result::device::total_mem(device) }?;
    // SAFETY: as above.
    let integrated = unsafe {
        use driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED;
        driver::result::device::get_attribute(device, CU_DEVICE_ATTRIBUTE_INTEGRATED)
    };
    Ok(Found {
        name: driver::result::device::get_name(device)?,
        software: false,
        discrete: integrated != Ok(1),
        // This limit is CubeCL's.
        largest_buffer: total_bytes / 4,
        id: index as usize,
    })
}

fn free_bytes(context: &CudaContext) -> Option<usize> {
    let (free, _total) = context.mem_get_info().ok()?;
    Some(free)
}

impl Found<usize> {
    /// How many bytes of the device's memory are free.
    pub fn free_memory(&self) -> Option<usize> {
        let context = CudaContext::new(self.id).ok()?;
        free_bytes(&context)
    }

    /// Starts using the device.
    pub fn open(self) -> Cuda {
        let context = CudaContext::new(self.id).ok();
        // If the driver does not say what is free, the allocation is simply tried.
        let has_room = move |bytes| {
            let free = context.as_deref().and_then(free_bytes);
            free.is_none_or(|free| free >= bytes)
        };
        Cuda::new(CudaDevice::new(self.id), &self.name, Box::new(has_room))
    }
}
