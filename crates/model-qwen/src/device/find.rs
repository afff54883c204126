//! Finds out whether a device is there, and what it can do.

use std::sync::OnceLock;

use furcate_checkpoint::settings::unsupported;
use furcate_core::{ErrorDetail, Result};
use furcate_kernels::InstructionSet;
use furcate_kernels::check::can_multiply;

#[cfg(feature = "cuda")]
use super::backend::find_cuda;
#[cfg(feature = "wgpu")]
use super::backend::find_wgpu;
use super::backend::{KernelOptions, with_kernels};
use super::failure::catch_device_failure;
use super::kind::Device;
use super::memory::available_memory;
use crate::precision::{KeyValueType, Precision};

/// The GPUs that [`Device::Auto`] tries, in this order.
const AUTO_GPUS: [Device; 3] = [Device::Cuda(0), Device::Metal, Device::Wgpu];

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

impl FoundDevice {
    fn new(device: Device, name: &str) -> Self {
        Self {
            device,
            name: name.to_owned(),
            software: false,
            passed_over: Vec::new(),
        }
    }

    fn cpu() -> Self {
        Self::new(Device::Cpu, InstructionSet::fastest().name())
    }
}

impl Device {
    /// Resolves `Auto`, and names the device or says why it is unavailable.
    pub fn find(self) -> Result<FoundDevice> {
        let found = match self {
            Self::Auto => Ok(auto_device().clone()),
            Self::Cpu => Ok(FoundDevice::cpu()),
            Self::Metal if !cfg!(target_vendor = "apple") => {
                Err("it exists only on Apple's systems; try wgpu".to_owned())
            }
            #[cfg(feature = "cuda")]
            Self::Cuda(index) => find_cuda(index).map(|gpu| FoundDevice::new(self, &gpu.name)),
            #[cfg(feature = "wgpu")]
            Self::Wgpu | Self::Metal if self.is_built() => find_wgpu().map(|gpu| FoundDevice {
                software: gpu.software,
                ..FoundDevice::new(self, &gpu.name)
            }),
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

    /// Finds a real GPU, and checks that it can run a small matmul.
    fn try_out(self) -> Result<FoundDevice> {
        let found = self.find()?;
        if found.software {
            return Err(self.unavailable(&format!("{} is a program on the CPU", found.name)));
        }
        if !self.can_multiply()? {
            return Err(self.unavailable("a small product came out wrong on it"));
        }
        Ok(found)
    }

    /// Finds the device that a model is to load onto. A driver that refuses CUDA's kernels does so
    /// here, and not after the weights have loaded.
    pub(crate) fn find_running(self) -> Result<FoundDevice> {
        let found = self.find()?;
        if let Self::Cuda(_) = self {
            // A wrong result is let through, so that a check of the device can show where it is.
            self.can_multiply()?;
        }
        Ok(found)
    }

    /// Runs a small matmul, on tensor cores if there are any, and says whether it came out right.
    fn can_multiply(self) -> Result<bool> {
        let options = KernelOptions {
            precision: self.fastest_precision(),
            ..KernelOptions::default()
        };
        catch_device_failure(|| {
            let backend = self.open(1, options)?;
            Ok(with_kernels!(backend, kernels => can_multiply(&kernels)))
        })
    }

    /// The precision that `Precision::Auto` means on a device that [`find`](Self::find) gave.
    pub fn fastest_precision(self) -> Precision {
        if self != Self::Cpu {
            let mut fastest_first = [Precision::Bf16, Precision::F16].into_iter();
            let on_tensor_cores =
                fastest_first.find(|&precision| self.has_gpu_precision(precision));
            return on_tensor_cores.unwrap_or(Precision::F32);
        }
        match furcate_kernels::Precision::fastest() {
            furcate_kernels::Precision::Int16Int8 => Precision::Int16Int8,
            furcate_kernels::Precision::F32Int8 => Precision::F32Int8,
            _ => Precision::F32,
        }
    }

    fn has_gpu_precision(self, precision: Precision) -> bool {
        let backend = catch_device_failure(|| self.open(1, KernelOptions::default()));
        backend.is_ok_and(|backend| backend.has_gpu_precision(precision))
    }

    /// Resolves `Auto`, and refuses a precision that the device does not have.
    pub(crate) fn resolve_precision(self, wanted: Precision) -> Result<Precision> {
        let is_cpu = self == Self::Cpu;
        let lacking_device = match wanted {
            Precision::Auto => return Ok(self.fastest_precision()),
            Precision::F16 | Precision::Bf16 if is_cpu => "the CPU",
            Precision::F16 if !self.has_gpu_precision(wanted) => "a GPU without tensor cores",
            Precision::Bf16 if !self.has_gpu_precision(wanted) => {
                "anything but CUDA with sm_80 or later"
            }
            Precision::F32Int8 | Precision::Int16Int8 if !is_cpu => "a GPU",
            _ => return Ok(wanted),
        };
        Err(unsupported(
            format_args!("the precision {wanted} on {lacking_device}"),
            "use auto or f32",
        ))
    }

    /// Refuses an integer KV cache on a GPU.
    pub(crate) fn check_kv_type(self, wanted: KeyValueType) -> Result<()> {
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
            Self::Cuda(index) => find_cuda(index).ok()?.free_memory(),
            #[cfg(feature = "wgpu")]
            Self::Wgpu | Self::Metal => {
                let gpu = find_wgpu().ok()?;
                // Apple's own GPUs use the main memory, and so does a program that imitates a GPU.
                if gpu.software || (cfg!(target_vendor = "apple") && !gpu.discrete) {
                    let limits = [gpu.free_memory(), available_memory()];
                    return limits.into_iter().flatten().min();
                }
                gpu.free_memory()
            }
            Self::Cpu => available_memory(),
            _ => None,
        }
    }

    /// The limit on the bytes of one buffer, if this is a GPU with memory of its own.
    pub(crate) fn largest_buffer_if_discrete(self) -> Option<usize> {
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda(index) => {
                let gpu = find_cuda(index).ok()?;
                gpu.discrete.then_some(gpu.largest_buffer)
            }
            #[cfg(feature = "wgpu")]
            Self::Wgpu | Self::Metal => {
                let gpu = find_wgpu().ok()?;
                gpu.discrete.then_some(gpu.largest_buffer)
            }
            _ => None,
        }
    }
}

/// What [`Device::Auto`] means. Trying a GPU takes a while, so a process does it once.
fn auto_device() -> &'static FoundDevice {
    static CHOSEN: OnceLock<FoundDevice> = OnceLock::new();
    CHOSEN.get_or_init(|| {
        let gpus: Vec<Device> = AUTO_GPUS.into_iter().filter(|gpu| gpu.is_built()).collect();
        first_working(&gpus, Device::try_out)
    })
}

/// The first of `gpus` that works, or else the CPU.
fn first_working(gpus: &[Device], try_out: impl Fn(Device) -> Result<FoundDevice>) -> FoundDevice {
    let mut passed_over = Vec::new();
    for &gpu in gpus {
        let error = match try_out(gpu) {
            Ok(found) => {
                return FoundDevice {
                    passed_over,
                    ..found
                };
            }
            Err(error) => error,
        };
        let reason = match error.detail() {
            Some(ErrorDetail::Unavailable { reason }) => reason.clone(),
            _ => error.to_string(),
        };
        passed_over.push((gpu, reason));
    }
    FoundDevice {
        passed_over,
        ..FoundDevice::cpu()
    }
}

#[cfg(test)]
mod tests {
    use std::panic::resume_unwind;

    use super::*;

    #[test]
    fn auto_passes_over_a_gpu_that_cannot_run_and_says_why() {
        let try_out = |gpu| match gpu {
            Device::Cuda(_) => catch_device_failure(|| resume_unwind(Box::new("no PTX loads"))),
            Device::Metal => Err(gpu.unavailable("it is not there")),
            _ => Ok(FoundDevice::new(gpu, "a GPU")),
        };
        assert_eq!(first_working(&AUTO_GPUS, try_out).device, Device::Wgpu);

        let found = first_working(&AUTO_GPUS[..2], try_out);
        let [
            (Device::Cuda(0), cuda_reason),
            (Device::Metal, metal_reason),
        ] = &found.passed_over[..]
        else {
            panic!("{found:?}")
        };
        assert_eq!(found.device, Device::Cpu);
        assert!(cuda_reason.contains("no PTX loads"));
        assert_eq!(metal_reason, "it is not there");
    }
}
