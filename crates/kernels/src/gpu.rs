//! Finds GPUs. Burn panics on a worker thread when a driver is missing, so ask here first.

#[cfg(feature = "cuda")]
pub use cuda::{Cuda, cuda_devices};
#[cfg(feature = "wgpu")]
pub use wgpu::{Wgpu, wgpu_devices};

/// A GPU that was found, and is not in use yet.
#[derive(Clone, Debug)]
pub struct Found<D> {
    /// Its name.
    pub name: String,
    /// Whether it is a program on the CPU.
    pub software: bool,
    /// What its back end calls it.
    pub id: D,
}

#[cfg(feature = "wgpu")]
mod wgpu {
    use std::sync::OnceLock;

    use burn_wgpu::graphics::{AutoGraphicsApi, GraphicsApi};
    use burn_wgpu::{WgpuDevice, WgpuRuntime};
    use wgpu::{DeviceType, Instance, InstanceDescriptor};

    use super::Found;

    /// The operations on Vulkan, Metal or DirectX 12.
    pub type Wgpu = crate::Gpu<WgpuRuntime>;

    /// The first adapter of each kind, best first. There is at least one.
    pub fn wgpu_devices() -> Result<Vec<Found<WgpuDevice>>, String> {
        // Asking starts every driver.
        static FOUND: OnceLock<Result<Vec<Found<WgpuDevice>>, String>> = OnceLock::new();
        FOUND.get_or_init(enumerate).clone()
    }

    fn enumerate() -> Result<Vec<Found<WgpuDevice>>, String> {
        let backends = AutoGraphicsApi::backend().into();
        let instance = Instance::new(InstanceDescriptor {
            backends,
            ..InstanceDescriptor::new_without_display_handle()
        });
        let adapters = cubecl::future::block_on(instance.enumerate_adapters(backends));
        let kinds = [
            (DeviceType::DiscreteGpu, WgpuDevice::DiscreteGpu(0)),
            (DeviceType::IntegratedGpu, WgpuDevice::IntegratedGpu(0)),
            (DeviceType::VirtualGpu, WgpuDevice::VirtualGpu(0)),
            (DeviceType::Cpu, WgpuDevice::Cpu),
        ];
        let found = kinds.into_iter().filter_map(|(kind, id)| {
            let info = adapters
                .iter()
                .map(wgpu::Adapter::get_info)
                .find(|info| info.device_type == kind)?;
            Some(Found { name: info.name, software: kind == DeviceType::Cpu, id })
        });
        Some(found.collect::<Vec<_>>()).filter(|found| !found.is_empty()).ok_or_else(|| {
            "no graphics adapter was found; install the GPU's Vulkan or Metal driver".to_owned()
        })
    }

    impl Found<WgpuDevice> {
        /// Starts using it.
        pub fn open(self) -> Wgpu {
            Wgpu::new(self.id, &self.name)
        }
    }
}

#[cfg(feature = "cuda")]
#[allow(unsafe_code)]
mod cuda {
    use burn_cuda::CudaDevice;
    use cudarc::driver::{self, CudaContext, DriverError, result};
    use cudarc::nvrtc;

    use super::Found;

    /// The operations on an NVIDIA GPU.
    pub type Cuda = crate::Gpu<cubecl::cuda::CudaRuntime>;

    /// The devices, by index.
    pub fn cuda_devices() -> Result<Vec<Found<usize>>, String> {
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
        let found = |index: i32| -> Result<_, DriverError> {
            let name = result::device::get_name(result::device::get(index)?)?;
            Ok(Found { name, software: false, id: index as usize })
        };
        CudaContext::device_count()
            .and_then(|count| (0..count).map(found).collect())
            .map_err(|error| format!("the NVIDIA driver does not start ({error}); check it"))
    }

    impl Found<usize> {
        /// The bytes of its memory that are free.
        pub fn free_memory(&self) -> Option<usize> {
            Some(CudaContext::new(self.id).ok()?.mem_get_info().ok()?.0)
        }

        /// Starts using it.
        pub fn open(self) -> Cuda {
            Cuda::new(CudaDevice::new(self.id), &self.name)
        }
    }
}
