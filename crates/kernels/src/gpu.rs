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

/// What a pass or a load unwinds with, silently, when the device cannot hold a buffer.
#[derive(Clone, Copy, Debug)]
pub struct OutOfMemory {
    /// The buffer's bytes.
    pub needed: usize,
    /// The most bytes of one buffer, if that is what stands in the way.
    pub largest_buffer: Option<usize>,
}

#[cfg(feature = "wgpu")]
mod wgpu {
    use std::collections::HashMap;
    use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

    use burn_wgpu::graphics::{AutoGraphicsApi, GraphicsApi};
    use burn_wgpu::{WgpuDevice, WgpuRuntime, init_setup};
    use wgpu::{
        BufferDescriptor, BufferUsages, Device, DeviceType, ErrorFilter, Instance,
        InstanceDescriptor,
    };

    use super::Found;

    /// The operations on Vulkan, or on Apple's systems on Metal.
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
            Some(Found {
                name: info.name,
                software: kind == DeviceType::Cpu,
                id,
            })
        });
        Some(found.collect::<Vec<_>>())
            .filter(|found| !found.is_empty())
            .ok_or_else(|| {
                "no graphics adapter was found; install the GPU's Vulkan or Metal driver".to_owned()
            })
    }

    impl Found<WgpuDevice> {
        /// Starts using it.
        pub fn open(self) -> Wgpu {
            // CubeCL sets a device up once, and only then tells which it is.
            static STARTED: LazyLock<Mutex<HashMap<WgpuDevice, Device>>> =
                LazyLock::new(Mutex::default);
            let start = |id: &_| init_setup::<AutoGraphicsApi>(id, Default::default()).device;
            let mut started = STARTED.lock().unwrap_or_else(PoisonError::into_inner);
            let device = started
                .entry(self.id.clone())
                .or_insert_with_key(start)
                .clone();
            Wgpu::new(
                self.id,
                &self.name,
                Box::new(move |bytes| has_room(&device, bytes)),
            )
        }
    }

    /// WGPU does not say how much is free, so this tries.
    fn has_room(device: &Device, bytes: usize) -> bool {
        let scope = device.push_error_scope(ErrorFilter::OutOfMemory);
        drop(device.create_buffer(&BufferDescriptor {
            label: None,
            size: device.limits().max_buffer_size.min(bytes as u64),
            usage: BufferUsages::STORAGE,
            mapped_at_creation: false,
        }));
        cubecl::future::block_on(scope.pop()).is_none()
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

    /// Kernels are compiled when they first run, and this is one of the headers that they include.
    const HEADER: &str = "include/mma.h";

    /// The devices, by index.
    pub fn cuda_devices() -> Result<Vec<Found<usize>>, String> {
        // SAFETY: these only try to open NVIDIA's libraries, as any use of CUDA does.
        let (driver, compiler) = unsafe {
            (
                driver::sys::is_culib_present(),
                nvrtc::sys::is_culib_present(),
            )
        };
        if !driver {
            return Err("the NVIDIA driver (libcuda) was not found; install it".into());
        } else if !compiler {
            return Err(
                "CUDA's compiler library (libnvrtc) was not found; install the toolkit".into(),
            );
        } else if !cubecl::cuda::install::cuda_path().is_some_and(|path| path.join(HEADER).exists())
        {
            return Err(format!(
                "CUDA's {HEADER} was not found; install the toolkit, or set CUDA_PATH to it"
            ));
        }
        let found = |index: i32| -> Result<_, DriverError> {
            let name = result::device::get_name(result::device::get(index)?)?;
            Ok(Found {
                name,
                software: false,
                id: index as usize,
            })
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
            let context = CudaContext::new(self.id).ok();
            let has_room = move |bytes| {
                let memory = context
                    .as_ref()
                    .and_then(|context| context.mem_get_info().ok());
                memory.is_none_or(|(free, _)| free >= bytes)
            };
            Cuda::new(CudaDevice::new(self.id), &self.name, Box::new(has_room))
        }
    }
}
