//! Finds GPUs. Burn panics on a worker thread when a driver is missing, so ask here first.

#[cfg(feature = "cuda")]
pub use cuda::{Cuda, cuda};
#[cfg(feature = "wgpu")]
pub use wgpu::{Wgpu, wgpu};

#[cfg(feature = "wgpu")]
mod wgpu {
    use burn_tensor::backend::Backend;
    use burn_wgpu::{CubeBackend, WgpuDevice, WgpuRuntime};

    use crate::Plain;

    /// Named in full, because Burn's alias gains fusion when any crate in the build asks for it.
    type Unfused = CubeBackend<WgpuRuntime, f32, i32, u32>;

    /// The operations on Vulkan, Metal or DirectX 12.
    pub type Wgpu = Plain<Unfused>;

    /// The best adapter. One that runs on the CPU comes last, and only if `software` allows it.
    pub fn wgpu(software: bool) -> Result<Wgpu, String> {
        let kinds = [
            WgpuDevice::DiscreteGpu(0),
            WgpuDevice::IntegratedGpu(0),
            WgpuDevice::VirtualGpu(0),
            WgpuDevice::Cpu,
        ];
        // The position in `kinds` is CubeCL's type id.
        let mut found = kinds.into_iter().zip(0..).filter(|(kind, type_id)| {
            (software || *kind != WgpuDevice::Cpu) && Unfused::device_count(*type_id) > 0
        });
        found.next().map(|(device, _)| Plain::new(device)).ok_or_else(|| {
            "no graphics adapter was found; install the GPU's Vulkan or Metal driver".to_owned()
        })
    }
}

#[cfg(feature = "cuda")]
#[allow(unsafe_code)]
mod cuda {
    use burn_cuda::CudaDevice;
    use cudarc::{driver, nvrtc};

    use crate::Plain;

    /// The operations on an NVIDIA GPU.
    pub type Cuda = Plain<burn_cuda::Cuda<f32, i32>>;

    /// CUDA device number `index`.
    pub fn cuda(index: usize) -> Result<Cuda, String> {
        // SAFETY: these only try to open NVIDIA's libraries, as any use of CUDA does.
        let (driver, compiler) =
            unsafe { (driver::sys::is_culib_present(), nvrtc::sys::is_culib_present()) };
        if !driver {
            return Err("the NVIDIA driver (libcuda) was not found; install it".into());
        } else if !compiler {
            return Err(
                "CUDA's compiler library (libnvrtc) was not found; install the toolkit".into()
            );
        }
        match driver::CudaContext::device_count() {
            Ok(count) if index < count as usize => Ok(Plain::new(CudaDevice::new(index))),
            Ok(count) => {
                Err(format!("CUDA has {count} devices, numbered from 0; pick one of them"))
            }
            Err(error) => Err(format!("the NVIDIA driver does not start ({error}); check it")),
        }
    }
}
