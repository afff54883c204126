use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::str::FromStr;
use std::sync::OnceLock;

use furcate_checkpoint::settings::unsupported;
use furcate_core::{Error, ErrorDetail, ErrorKind, Result};
use furcate_kernels::check::multiplies;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
use furcate_kernels::gpu;
use furcate_kernels::gpu::OutOfMemory;
use furcate_kernels::{Cpu, InstructionSet};

use crate::memory::available_memory;
use crate::precision::{KeyValueType, Precision};

/// Where a model runs. GPUs need the Cargo feature of their name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// A real GPU that this build supports and that runs a small kernel, and otherwise the CPU.
    #[default]
    Auto,
    /// The processor.
    Cpu,
    /// An NVIDIA GPU, by its index.
    Cuda(usize),
    /// A GPU through Vulkan, or on Apple's systems through Metal.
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
    /// The GPUs that [`Device::Auto`] tried before it, each with the reason that it was not taken.
    pub passed_over: Vec<(Device, String)>,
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
    pub instructions: InstructionSet,
    /// Makes a GPU take the paths of large work for small work, to check them.
    pub stressed: bool,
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
        let found = |name: &str, software| FoundDevice {
            device: self,
            name: name.to_owned(),
            software,
            passed_over: Vec::new(),
        };
        let found = match self {
            Self::Auto => {
                static CHOSEN: OnceLock<FoundDevice> = OnceLock::new();
                let gpus = [Self::Cuda(0), Self::Metal, Self::Wgpu].into_iter();
                let gpus = gpus.filter(|gpu| gpu.is_built());
                let cpu = Self::Cpu.find()?;
                return Ok(CHOSEN
                    .get_or_init(|| first_sound(gpus, Self::try_out, cpu))
                    .clone());
            }
            Self::Cpu => Ok(found(InstructionSet::fastest().name(), false)),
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
                Err(format!(
                    "this build lacks it; build with the Cargo feature {feature}"
                ))
            }
        };
        found.map_err(|cause| self.unavailable(&cause))
    }

    /// Finds a real GPU, and runs a small product on it.
    fn try_out(self) -> Result<FoundDevice> {
        let found = self.find()?;
        if found.software {
            return Err(self.unavailable(&format!("{} is a program on the CPU", found.name)));
        }
        let tuning = Tuning {
            precision: self.fastest_precision(),
            ..Tuning::default()
        };
        match guarded(|| Ok(with_kernels!(self.open(1, tuning)?, kernels => multiplies(&kernels))))?
        {
            true => Ok(found),
            false => Err(self.unavailable("a small product came out wrong on it")),
        }
    }

    /// The precision that `Precision::Auto` means on a device that [`find`](Self::find) gave.
    pub fn fastest_precision(self) -> Precision {
        match (self, furcate_kernels::Precision::fastest()) {
            (Self::Cpu, furcate_kernels::Precision::Int16Int8) => Precision::Int16Int8,
            (Self::Cpu, furcate_kernels::Precision::F32Int8) => Precision::F32Int8,
            (Self::Cpu, _) => Precision::F32,
            _ if self.has_tensor_cores() => Precision::F16,
            _ => Precision::F32,
        }
    }

    fn has_tensor_cores(self) -> bool {
        guarded(|| self.open(1, Tuning::default())).is_ok_and(|opened| match opened {
            Opened::Cpu(_) => false,
            #[cfg(feature = "wgpu")]
            Opened::Wgpu(gpu) => gpu.has_tensor_cores(),
            #[cfg(feature = "cuda")]
            Opened::Cuda(gpu) => gpu.has_tensor_cores(),
        })
    }

    /// Settles `Auto`, and refuses a precision that the device does not have.
    pub(crate) fn settle_precision(self, wanted: Precision) -> Result<Precision> {
        let place = match (wanted, self) {
            (Precision::Auto, _) => return Ok(self.fastest_precision()),
            (Precision::F16, Self::Cpu) => "the CPU",
            (Precision::F16, _) if !self.has_tensor_cores() => "a GPU without tensor cores",
            (Precision::F32 | Precision::F16, _) | (_, Self::Cpu) => return Ok(wanted),
            _ => "a GPU",
        };
        Err(unsupported(
            format_args!("the precision {wanted} on {place}"),
            "use auto or f32",
        ))
    }

    /// Refuses a type of KV cache that no such device has.
    pub(crate) fn check_key_values(self, wanted: KeyValueType) -> Result<()> {
        if self == Self::Cpu || !matches!(wanted, KeyValueType::Int16 | KeyValueType::Q8) {
            return Ok(());
        }
        let error = unsupported(
            format_args!("a KV cache in {wanted} on a GPU"),
            "use auto, f16 or f32",
        );
        Err(error.with_detail(ErrorDetail::Settings(&["key_values"])))
    }

    /// The bytes that weights can take, where that is known.
    pub(crate) fn free_memory(self) -> Option<usize> {
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda(index) => cuda(index).ok()?.free_memory(),
            // These share the main memory.
            Self::Cpu | Self::Metal => available_memory(),
            _ => self
                .find()
                .ok()
                .filter(|found| found.software)
                .and_then(|_| available_memory()),
        }
    }

    /// Opens a device that [`find`](Self::find) gave.
    pub(crate) fn open(self, threads: usize, tuning: Tuning) -> Result<Opened> {
        #[cfg(any(feature = "cuda", feature = "wgpu"))]
        macro_rules! tuned {
            ($found:expr) => {{
                let gpu = $found.map_err(|cause| self.unavailable(&cause))?.open();
                let gpu = gpu.with_tensor_cores(tuning.precision == Precision::F16);
                Box::new(if tuning.stressed { gpu.stressed() } else { gpu })
            }};
        }
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda(index) => Ok(Opened::Cuda(tuned!(cuda(index)))),
            #[cfg(feature = "wgpu")]
            Self::Wgpu | Self::Metal => Ok(Opened::Wgpu(tuned!(
                gpu::wgpu_devices().map(|mut all| all.remove(0))
            ))),
            _ => open_cpu(threads, tuning).map(Opened::Cpu),
        }
    }

    fn unavailable(self, cause: &str) -> Error {
        let message = format!("the device {self} is unavailable: {cause}, or use the device cpu");
        let detail = ErrorDetail::Unavailable {
            reason: cause.to_owned(),
        };
        Error::new(ErrorKind::Device, message).with_detail(detail)
    }
}

/// The first of `gpus` that works, or else the CPU.
fn first_sound(
    gpus: impl Iterator<Item = Device>,
    try_out: impl Fn(Device) -> Result<FoundDevice>,
    cpu: FoundDevice,
) -> FoundDevice {
    let mut passed_over = Vec::new();
    let mut gpus = gpus.filter_map(|gpu| {
        let reason = |error: Error| match error.detail() {
            Some(ErrorDetail::Unavailable { reason }) => reason.clone(),
            _ => error.to_string(),
        };
        try_out(gpu)
            .map_err(|error| passed_over.push((gpu, reason(error))))
            .ok()
    });
    let found = gpus.next().unwrap_or(cpu);
    FoundDevice {
        passed_over,
        ..found
    }
}

/// A device's failure unwinds, in Burn as in our kernels.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        if let Some(&OutOfMemory {
            needed,
            largest_buffer,
        }) = panic.downcast_ref()
        {
            let megabytes = |bytes: usize| bytes.div_ceil(1_000_000);
            let lack = largest_buffer.map_or("is out of memory".to_owned(), |bytes| {
                format!("allows buffers of {} MB", megabytes(bytes))
            });
            let message = format!(
                "the GPU {lack}, and one of {} MB is needed; \
                 use a smaller model, or smaller passes, or let less work be in flight",
                megabytes(needed)
            );
            let settings = ErrorDetail::Settings(&["pass_tokens", "memory_bytes", "cache_bytes"]);
            return Err(Error::new(ErrorKind::Device, message).with_detail(settings));
        }
        let cause = panic.downcast_ref::<String>().map(String::as_str);
        let cause = cause
            .or(panic.downcast_ref::<&str>().copied())
            .unwrap_or("no cause was given");
        let message = format!("the device failed ({cause}); try a smaller model or another device");
        Err(Error::new(ErrorKind::Device, message))
    })
}

/// The instruction set of that name, or else the fastest.
pub(crate) fn instruction_set(name: Option<&str>) -> Result<InstructionSet> {
    let Some(name) = name.filter(|&name| name != "auto") else {
        return Ok(InstructionSet::fastest());
    };
    let all = InstructionSet::all();
    all.iter()
        .copied()
        .find(|set| set.id() == name)
        .ok_or_else(|| {
            let names = Vec::from_iter(all.iter().rev().map(|set| set.id())).join(", ");
            let message = format!(
                "this machine has no instruction set {name:?}; use auto, or one of {names}"
            );
            Error::input(message).with_detail(ErrorDetail::Settings(&["instruction_set"]))
        })
}

fn open_cpu(threads: usize, tuning: Tuning) -> Result<Cpu> {
    let cpu = Cpu::new(threads).map_err(|error| {
        Error::new(
            ErrorKind::Device,
            format!("cannot start {threads} threads ({error}); ask for fewer"),
        )
    })?;
    Ok(cpu
        .with_instructions(tuning.instructions)
        .with_precision(match tuning.precision {
            Precision::Auto => furcate_kernels::Precision::fastest(),
            Precision::F32 | Precision::F16 => furcate_kernels::Precision::F32,
            Precision::F32Int8 => furcate_kernels::Precision::F32Int8,
            Precision::Int16Int8 => furcate_kernels::Precision::Int16Int8,
        }))
}

#[cfg(feature = "cuda")]
fn cuda(index: usize) -> Result<gpu::Found<usize>, String> {
    let all = gpu::cuda_devices()?;
    let missing = format!(
        "CUDA has {} devices, numbered from 0; pick one of them",
        all.len()
    );
    all.into_iter().nth(index).ok_or(missing)
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let name = name.to_ascii_lowercase();
        let index = name
            .strip_prefix("cuda:")
            .and_then(|index| index.parse().ok());
        match (name.as_str(), index) {
            ("auto", _) => Ok(Self::Auto),
            ("cpu", _) => Ok(Self::Cpu),
            ("wgpu", _) => Ok(Self::Wgpu),
            ("metal", _) => Ok(Self::Metal),
            ("cuda", _) => Ok(Self::Cuda(0)),
            (_, Some(index)) => Ok(Self::Cuda(index)),
            _ => Err(Error::input(
                "a device is auto, cpu, cuda, cuda:N, wgpu or metal",
            )),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn auto_passes_over_a_gpu_that_cannot_run_and_says_why() {
        let cpu = || Device::Cpu.find().unwrap();
        let try_out = |gpu| match gpu {
            Device::Cuda(_) => guarded(|| std::panic::resume_unwind(Box::new("no PTX loads"))),
            Device::Metal => Err(gpu.unavailable("it is not there")),
            _ => Ok(FoundDevice {
                device: gpu,
                ..cpu()
            }),
        };
        let gpus = [Device::Cuda(0), Device::Metal, Device::Wgpu];
        assert_eq!(
            first_sound(gpus.into_iter(), try_out, cpu()).device,
            Device::Wgpu
        );
        let found = first_sound(gpus.into_iter().take(2), try_out, cpu());
        let [(Device::Cuda(0), first), (Device::Metal, second)] = &found.passed_over[..] else {
            panic!("{found:?}")
        };
        assert!(found.device == Device::Cpu && first.contains("no PTX loads"));
        assert_eq!(second, "it is not there");
    }
}
