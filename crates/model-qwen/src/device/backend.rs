//! Opens a device, which gives the kernels of its back end.

use furcate_core::{Error, ErrorDetail, ErrorKind, Result};
#[cfg(any(feature = "cuda", feature = "wgpu"))]
use furcate_kernels::{Arithmetic, gpu};
use furcate_kernels::{Cpu, InstructionSet};

use super::kind::Device;
use crate::precision::Precision;

/// The kernels of an opened device.
pub(crate) enum Backend {
    Cpu(Cpu),
    #[cfg(feature = "wgpu")]
    Wgpu(Box<gpu::Wgpu>),
    #[cfg(feature = "cuda")]
    Cuda(Box<gpu::Cuda>),
}

/// Evaluates an expression with the kernels of a [`Backend`], whichever type they have. The
/// expression is compiled once for each back end of the build.
macro_rules! with_kernels {
    ($backend:expr, $kernels:ident => $work:expr) => {
        match $backend {
            crate::device::Backend::Cpu($kernels) => $work,
            #[cfg(feature = "wgpu")]
            crate::device::Backend::Wgpu(gpu) => {
                let $kernels = *gpu;
                $work
            }
            #[cfg(feature = "cuda")]
            crate::device::Backend::Cuda(gpu) => {
                let $kernels = *gpu;
                $work
            }
        }
    };
}
pub(crate) use with_kernels;

/// Which kernels a device is opened with.
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(any(feature = "cuda", feature = "wgpu")), allow(dead_code))]
pub(crate) struct KernelOptions {
    pub precision: Precision,
    pub instructions: InstructionSet,
    /// Makes a GPU take the code paths of large inputs for small ones, so that a check covers them.
    pub stressed: bool,
}

impl Backend {
    /// Whether this is a GPU that has `precision`.
    #[cfg_attr(not(any(feature = "cuda", feature = "wgpu")), allow(unused_variables))]
    pub(super) fn has_gpu_precision(&self, precision: Precision) -> bool {
        match self {
            Self::Cpu(_) => false,
            #[cfg(feature = "wgpu")]
            Self::Wgpu(gpu) => gpu.has_arithmetic(gpu_arithmetic(precision)),
            #[cfg(feature = "cuda")]
            Self::Cuda(gpu) => gpu.has_arithmetic(gpu_arithmetic(precision)),
        }
    }
}

#[cfg(any(feature = "cuda", feature = "wgpu"))]
fn gpu_arithmetic(precision: Precision) -> Arithmetic {
    match precision {
        Precision::F16 => Arithmetic::F16,
        Precision::Bf16 => Arithmetic::Bf16,
        _ => Arithmetic::F32,
    }
}

impl Device {
    /// Opens a device that [`find`](Self::find) gave.
    pub(crate) fn open(self, threads: usize, options: KernelOptions) -> Result<Backend> {
        // This is a macro because each back end's GPU has a type of its own.
        #[cfg(any(feature = "cuda", feature = "wgpu"))]
        macro_rules! open_gpu {
            ($found:expr) => {{
                let gpu = $found.map_err(|cause| self.unavailable(&cause))?.open();
                let gpu = gpu.with_arithmetic(gpu_arithmetic(options.precision));
                Box::new(if options.stressed {
                    gpu.stressed()
                } else {
                    gpu
                })
            }};
        }
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda(index) => Ok(Backend::Cuda(open_gpu!(find_cuda(index)))),
            #[cfg(feature = "wgpu")]
            Self::Wgpu | Self::Metal => Ok(Backend::Wgpu(open_gpu!(find_wgpu()))),
            _ => open_cpu(threads, options).map(Backend::Cpu),
        }
    }
}

pub(crate) fn open_cpu(threads: usize, options: KernelOptions) -> Result<Cpu> {
    let cpu = Cpu::new(threads).map_err(|error| {
        let message = format!("cannot start {threads} threads ({error}); ask for fewer");
        Error::new(ErrorKind::Device, message)
    })?;
    let precision = match options.precision {
        Precision::Auto => furcate_kernels::Precision::fastest(),
        Precision::F32 | Precision::F16 | Precision::Bf16 => furcate_kernels::Precision::F32,
        Precision::F32Int8 => furcate_kernels::Precision::F32Int8,
        Precision::Int16Int8 => furcate_kernels::Precision::Int16Int8,
    };
    Ok(cpu
        .with_instructions(options.instructions)
        .with_precision(precision))
}

#[cfg(feature = "cuda")]
pub(super) fn find_cuda(index: usize) -> Result<gpu::Found<usize>, String> {
    let mut gpus = gpu::cuda_devices()?;
    if index >= gpus.len() {
        let last = gpus.len().saturating_sub(1);
        return Err(format!("the last of CUDA's devices is cuda:{last}"));
    }
    let gpu = gpus.swap_remove(index);
    gpu.find_compiler()?;
    Ok(gpu)
}

/// The best of WGPU's adapters.
#[cfg(feature = "wgpu")]
pub(super) fn find_wgpu() -> Result<gpu::Found<gpu::WgpuDevice>, String> {
    Ok(gpu::wgpu_devices()?.remove(0))
}

/// The CPU's instruction set of that name, or without a name the fastest.
pub(crate) fn instruction_set(name: Option<&str>) -> Result<InstructionSet> {
    let Some(name) = name.filter(|&name| name != "auto") else {
        return Ok(InstructionSet::fastest());
    };
    let available = InstructionSet::all();
    if let Some(&set) = available.iter().find(|set| set.id() == name) {
        return Ok(set);
    }
    let names: Vec<_> = available.iter().rev().map(|set| set.id()).collect();
    let names = names.join(", ");
    let message =
        format!("this machine has no instruction set {name:?}; use auto, or one of {names}");
    Err(Error::input(message).with_detail(ErrorDetail::Settings(&["instruction_set"])))
}
