//! A CubeCL runtime that runs nothing, and keeps the kernels that it is asked to launch.

use std::fmt;
use std::sync::{Arc, Mutex};

use burn_cuda::CudaDevice;
use cubecl::bytes::Bytes;
use cubecl::device::{DeviceId, DeviceService, ServerUtilitiesHandle};
use cubecl::future::DynFut;
use cubecl::ir::*;
use cubecl::prelude::*;
use cubecl::profile::{ProfileDuration, TimingMethod};
use cubecl::server::*;
use cubecl::stream_id::StreamId;
use cubecl::zspace::{Shape, Strides};
use cubecl::{CompilationError, Compiler, CubeTask, ExecutionMode, MemoryUsage};
use cubecl_cpp::DialectWmmaCompiler;
use cubecl_cpp::cuda::arch::CudaArchitecture;
use cubecl_cpp::cuda::mma::CudaWmmaCompiler;
use cubecl_cpp::metal::MslDialect;
use cubecl_cpp::metal::arch::MetalArchitecture;
use cubecl_runtime::allocator::ContiguousMemoryLayoutPolicy;
use cubecl_runtime::logging::ServerLogger;
use cubecl_runtime::memory_management::{ManagedMemoryHandle, MemoryAllocationMode};
use cubecl_runtime::storage::{BytesResource, BytesStorage, ManagedResource};

use crate::cube::util::lock;

// The two devices that it can pose as.
pub const H100: CudaDevice = CudaDevice { index: 0 };
pub const APPLE: CudaDevice = CudaDevice { index: 1 };

pub const CUDA_SHARED_BYTES: usize = 227 << 10;
pub const APPLE_SHARED_BYTES: usize = 32 << 10;
const H100_MULTIPROCESSORS: u32 = 132;
const BUFFER_ALIGNMENT: usize = 512;

pub struct RecordedLaunch {
    pub kernel: Box<dyn CubeTask<PassThrough>>,
    pub workgroups: u32,
}

#[derive(Clone, Debug)]
pub struct Recorder;

#[derive(Default)]
pub struct LaunchLog(Mutex<Vec<RecordedLaunch>>);

impl LaunchLog {
    /// Takes all that was launched since the last call.
    pub fn take(&self) -> Vec<RecordedLaunch> {
        std::mem::take(&mut *lock(&self.0))
    }

    fn push(&self, launch: RecordedLaunch) {
        lock(&self.0).push(launch);
    }
}

impl fmt::Debug for LaunchLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("LaunchLog")
    }
}

#[derive(Debug)]
pub struct Server(Arc<ServerUtilities<Self>>);

/// A compiler that returns a kernel's definition as it is, for a real compiler to take.
#[derive(Clone, Debug)]
pub struct PassThrough;

pub struct Definition(pub KernelDefinition);

impl fmt::Display for Definition {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}

impl Compiler for PassThrough {
    type Representation = Definition;
    type CompilationOptions = ();

    fn compile(
        &mut self,
        kernel: KernelDefinition,
        (): &(),
        _: ExecutionMode,
        _: StorageType,
    ) -> Result<Definition, CompilationError> {
        Ok(Definition(kernel))
    }

    fn elem_size(&self, elem: ElemType) -> usize {
        elem.size()
    }

    fn extension(&self) -> &'static str {
        "ir"
    }
}

impl Runtime for Recorder {
    type Compiler = PassThrough;
    type Server = Server;
    type Device = CudaDevice;

    fn client(device: &CudaDevice) -> ComputeClient<Self> {
        ComputeClient::load(device)
    }

    fn name(_: &ComputeClient<Self>) -> &'static str {
        "recorder"
    }

    fn require_array_lengths() -> bool {
        true
    }

    fn max_cube_count() -> (u32, u32, u32) {
        (65_535, 65_535, 65_535)
    }

    fn can_read_tensor(_: &Shape, _: &Strides) -> bool {
        true
    }

    fn target_properties() -> TargetProperties {
        cubecl::cuda::CudaRuntime::target_properties()
    }

    fn enumerate_devices(_: u16, _: &LaunchLog) -> Vec<DeviceId> {
        Vec::new()
    }
}

impl DeviceService for Server {
    fn init(id: DeviceId) -> Self {
        let is_cuda = usize::from(id.index_id) == H100.index;
        let hardware = HardwareProperties {
            load_width: 128,
            plane_size_min: 32,
            plane_size_max: 32,
            max_bindings: 30,
            max_shared_memory_size: if is_cuda {
                CUDA_SHARED_BYTES
            } else {
                APPLE_SHARED_BYTES
            },
            max_cube_count: Recorder::max_cube_count(),
            max_units_per_cube: 1024,
            max_cube_dim: (1024, 1024, 64),
            num_streaming_multiprocessors: is_cuda.then_some(H100_MULTIPROCESSORS),
            num_tensor_cores: None,
            min_tensor_cores_dim: None,
            num_cpu_cores: None,
            max_vector_size: 4,
        };
        let memory = MemoryDeviceProperties {
            max_page_size: 4 << 30,
            alignment: BUFFER_ALIGNMENT as u64,
        };
        let mut properties =
            DeviceProperties::new(Default::default(), memory, hardware, TimingMethod::System);
        cubecl_cpp::register_supported_types(&mut properties);
        let ampere = CudaArchitecture { version: 80 };
        let tensor_core_shapes = if is_cuda {
            CudaWmmaCompiler::supported_wmma_combinations(&ampere)
        } else {
            MslDialect::supported_wmma_combinations(&MetalArchitecture::Metal3)
        };
        properties.features.matmul.cmma.extend(tensor_core_shapes);
        if is_cuda {
            let instructions = CudaWmmaCompiler::supported_mma_combinations(&ampere);
            properties.features.matmul.mma.extend(instructions);
            properties.features.copy_async = true;
        }
        let logger = Arc::default();
        let policy = ContiguousMemoryLayoutPolicy::new(BUFFER_ALIGNMENT);
        Self(Arc::new(ServerUtilities::new(
            properties,
            logger,
            LaunchLog::default(),
            policy,
        )))
    }

    fn utilities(&self) -> ServerUtilitiesHandle {
        self.0.clone()
    }
}

impl ServerCommunication for Server {
    const SERVER_COMM_ENABLED: bool = false;
}

impl ComputeServer for Server {
    type Kernel = Box<dyn CubeTask<PassThrough>>;
    type Info = LaunchLog;
    type MemoryLayoutPolicy = ContiguousMemoryLayoutPolicy;
    type Storage = BytesStorage;

    fn initialize_memory(&mut self, _: ManagedMemoryHandle, _: u64, _: StreamId) {}

    fn logger(&self) -> Arc<ServerLogger> {
        self.0.logger.clone()
    }

    fn utilities(&self) -> Arc<ServerUtilities<Self>> {
        self.0.clone()
    }

    fn read(
        &mut self,
        buffers: Vec<CopyDescriptor>,
        _: StreamId,
    ) -> DynFut<Result<Vec<Bytes>, ServerError>> {
        let zeros = |buffer: &CopyDescriptor| {
            Bytes::from_bytes_vec(vec![0; buffer.handle.size_in_used() as usize])
        };
        let contents = buffers.iter().map(zeros).collect();
        Box::pin(async { Ok(contents) })
    }

    fn write(&mut self, _: Vec<(CopyDescriptor, Bytes)>, _: StreamId) {}

    fn sync(&mut self, _: StreamId) -> DynFut<Result<(), ServerError>> {
        Box::pin(async { Ok(()) })
    }

    fn get_resource(
        &mut self,
        _: Binding,
        _: StreamId,
    ) -> Result<ManagedResource<BytesResource>, ServerError> {
        unreachable!("the kernels never ask for a resource")
    }

    unsafe fn launch(
        &mut self,
        kernel: Self::Kernel,
        count: CubeCount,
        _: KernelArguments,
        _: ExecutionMode,
        _: StreamId,
    ) {
        let CubeCount::Static(width, height, 1) = count else {
            unreachable!("the host counts the workgroups")
        };
        let workgroups = width * height;
        self.0.info.push(RecordedLaunch { kernel, workgroups });
    }

    fn flush(&mut self, _: StreamId) -> Result<(), ServerError> {
        Ok(())
    }

    fn memory_usage(&mut self, _: StreamId) -> Result<MemoryUsage, ServerError> {
        Ok(MemoryUsage {
            number_allocs: 0,
            bytes_in_use: 0,
            bytes_padding: 0,
            bytes_reserved: 0,
        })
    }

    fn memory_cleanup(&mut self, _: StreamId) {}

    fn start_profile(&mut self, _: StreamId) -> Result<ProfilingToken, ServerError> {
        unreachable!("the kernels never profile")
    }

    fn end_profile(
        &mut self,
        _: StreamId,
        _: ProfilingToken,
    ) -> Result<ProfileDuration, ProfileError> {
        unreachable!("the kernels never profile")
    }

    fn allocation_mode(&mut self, _: MemoryAllocationMode, _: StreamId) {}
}
