use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::str::FromStr;

use furcate_core::{Error, ErrorDetail, ErrorKind, Result};
use furcate_kernels::Cpu;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
use furcate_kernels::gpu;

use crate::precision::Precision;

/// Where a model runs. GPUs need the Cargo feature of their name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// A real GPU if this build supports one that is present, and otherwise the CPU.
    #[default]
    Auto,
    /// The processor.
    Cpu,
    /// An NVIDIA GPU, by its index.
    Cuda(usize),
    /// A GPU through Vulkan, Metal or DirectX 12.
    Wgpu,
    /// An Apple GPU.
    Metal,
}

/// A device that was found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FoundDevice {
    /// What selects it.
    pub device: Device,
    /// Its own name.
    pub name: String,
    /// Whether it only imitates a GPU, on the CPU.
    pub software: bool,
}

/// A device that is ready for use.
pub(crate) enum Opened {
    Cpu(Cpu),
    #[cfg(feature = "wgpu")]
    Wgpu(Box<gpu::Wgpu>),
    #[cfg(feature = "cuda")]
    Cuda(Box<gpu::Cuda>),
}

/// Evaluates an expression with the kernels of an opened device, whichever type they have.
macro_rules! with_kernels {
    ($opened:expr, $kernels:ident => $work:expr) => {
        match $opened {
            crate::device::Opened::Cpu($kernels) => $work,
            #[cfg(feature = "wgpu")]
            crate::device::Opened::Wgpu(gpu) => {
                let $kernels = *gpu;
                $work
            }
            #[cfg(feature = "cuda")]
            crate::device::Opened::Cuda(gpu) => {
                let $kernels = *gpu;
                $work
            }
        }
    };
}
pub(crate) use with_kernels;

/// How a device multiplies.
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(any(feature = "cuda", feature = "wgpu")), allow(dead_code))]
pub(crate) struct Tuning {
    pub precision: Precision,
    pub fast_matmul: bool,
    /// Splits even small matrices, to check that splitting works.
    pub small_parts: bool,
}

impl Device {
    /// Whether this build has the device's back end.
    pub fn is_built(self) -> bool {
        match self {
            Self::Auto | Self::Cpu => true,
            Self::Cuda(_) => cfg!(feature = "cuda"),
            Self::Wgpu => cfg!(feature = "wgpu"),
            Self::Metal => cfg!(feature = "metal"),
        }
    }

    /// Settles `Auto`, and names the device or says why it is unavailable.
    pub fn find(self) -> Result<FoundDevice> {
        let found =
            |name: &str, software| FoundDevice { device: self, name: name.to_owned(), software };
        let found = match self {
            Self::Auto => {
                let gpus =
                    [Self::Cuda(0), Self::Metal, Self::Wgpu].into_iter().flat_map(Self::find);
                return gpus
                    .into_iter()
                    .find(|gpu| !gpu.software)
                    .map_or_else(|| Self::Cpu.find(), Ok);
            }
            Self::Cpu => Ok(found(furcate_kernels::probe::instruction_set(), false)),
            Self::Metal if !cfg!(target_vendor = "apple") => {
                Err("it exists only on Apple's systems; try wgpu".to_owned())
            }
            #[cfg(feature = "cuda")]
            Self::Cuda(index) => cuda(index).map(|gpu| found(&gpu.name, false)),
            #[cfg(feature = "wgpu")]
            Self::Wgpu | Self::Metal if self.is_built() => {
                gpu::wgpu_devices().map(|all| found(&all[0].name, all[0].software))
            }
            _ => {
                let name = self.to_string();
                let feature = name.split(':').next().unwrap_or_default();
                Err(format!("this build lacks it; build with the Cargo feature {feature}"))
            }
        };
        found.map_err(|cause| self.unavailable(&cause))
    }

    /// The precision that `Precision::Auto` means on a device that [`find`](Self::find) gave.
    pub fn fastest_precision(self) -> Precision {
        match (self, furcate_kernels::Precision::fastest()) {
            (Self::Cpu, furcate_kernels::Precision::Int16Int8) => Precision::Int16Int8,
            (Self::Cpu, furcate_kernels::Precision::F32Int8) => Precision::F32Int8,
            _ => Precision::F32,
        }
    }

    /// The bytes that weights can take, where that is known.
    pub(crate) fn free_memory(self) -> Option<usize> {
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda(index) => cuda(index).ok()?.free_memory(),
            // These share the main memory.
            Self::Cpu | Self::Metal => available_memory(),
            _ => self.find().ok().filter(|found| found.software).and_then(|_| available_memory()),
        }
    }

    /// Opens a device that [`find`](Self::find) gave.
    pub(crate) fn open(self, threads: usize, tuning: Tuning) -> Result<Opened> {
        #[cfg(any(feature = "cuda", feature = "wgpu"))]
        macro_rules! tuned {
            ($found:expr) => {{
                let mut gpu = Box::new($found.map_err(|cause| self.unavailable(&cause))?.open());
                gpu.fast_matmul = tuning.fast_matmul;
                gpu.part_words = if tuning.small_parts { 10_000 } else { gpu.part_words };
                gpu
            }};
        }
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda(index) => Ok(Opened::Cuda(tuned!(cuda(index)))),
            #[cfg(feature = "wgpu")]
            Self::Wgpu | Self::Metal => {
                Ok(Opened::Wgpu(tuned!(gpu::wgpu_devices().map(|mut all| all.remove(0)))))
            }
            _ => open_cpu(threads, tuning.precision).map(Opened::Cpu),
        }
    }

    fn unavailable(self, cause: &str) -> Error {
        let message = format!("the device {self} is unavailable: {cause}, or use the device cpu");
        let detail = ErrorDetail::Unavailable { reason: cause.to_owned() };
        Error::new(ErrorKind::Device, message).with_detail(detail)
    }
}

/// Burn reports a device's failure, such as running out of memory, by panicking.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<String>().map(String::as_str);
        let cause = cause.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no cause was given");
        let message = format!("the device failed ({cause}); try a smaller model or another device");
        Err(Error::new(ErrorKind::Device, message))
    })
}

/// The bytes of main memory that this process can still take, if the system says.
pub fn available_memory() -> Option<usize> {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    // A container's own figure for free memory counts its file cache as used.
    let allowed =
        system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    let bytes = allowed.unwrap_or(u64::MAX).min(system.available_memory());
    usize::try_from(bytes).ok().filter(|&bytes| bytes > 0)
}

fn open_cpu(threads: usize, precision: Precision) -> Result<Cpu> {
    let cpu = Cpu::new(threads).map_err(|error| {
        Error::new(
            ErrorKind::Device,
            format!("cannot start {threads} threads ({error}); ask for fewer"),
        )
    })?;
    Ok(cpu.with_precision(match precision {
        Precision::Auto => furcate_kernels::Precision::fastest(),
        Precision::F32 => furcate_kernels::Precision::F32,
        Precision::F32Int8 => furcate_kernels::Precision::F32Int8,
        Precision::Int16Int8 => furcate_kernels::Precision::Int16Int8,
    }))
}

#[cfg(feature = "cuda")]
fn cuda(index: usize) -> Result<gpu::Found<usize>, String> {
    let all = gpu::cuda_devices()?;
    let missing = format!("CUDA has {} devices, numbered from 0; pick one of them", all.len());
    all.into_iter().nth(index).ok_or(missing)
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let name = name.to_ascii_lowercase();
        let index = name.strip_prefix("cuda:").and_then(|index| index.parse().ok());
        match (name.as_str(), index) {
            ("auto", _) => Ok(Self::Auto),
            ("cpu", _) => Ok(Self::Cpu),
            ("wgpu", _) => Ok(Self::Wgpu),
            ("metal", _) => Ok(Self::Metal),
            ("cuda", _) => Ok(Self::Cuda(0)),
            (_, Some(index)) => Ok(Self::Cuda(index)),
            _ => Err(Error::input("a device is auto, cpu, cuda, cuda:N, wgpu or metal")),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
            Self::Wgpu => f.write_str("wgpu"),
            Self::Metal => f.write_str("metal"),
        }
    }
}
