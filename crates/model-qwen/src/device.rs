use std::fmt;
use std::str::FromStr;

use furcate_core::{Error, ErrorKind, Result};
use furcate_kernels::Cpu;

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

/// A device that is ready for use.
pub(crate) enum Opened {
    Cpu(Cpu),
    #[cfg(feature = "wgpu")]
    Wgpu(furcate_kernels::gpu::Wgpu),
    #[cfg(feature = "cuda")]
    Cuda(furcate_kernels::gpu::Cuda),
}

impl Device {
    /// Settles `Auto`, and refuses a device that is not there.
    pub(crate) fn resolve(self) -> Result<Self> {
        match self {
            #[cfg(feature = "cuda")]
            Self::Auto if furcate_kernels::gpu::cuda(0).is_ok() => Ok(Self::Cuda(0)),
            #[cfg(feature = "wgpu")]
            Self::Auto if furcate_kernels::gpu::wgpu(false).is_ok() => Ok(Self::Wgpu),
            Self::Auto | Self::Cpu => Ok(Self::Cpu),
            gpu => gpu.open(1).map(|_| gpu),
        }
    }

    pub(crate) fn open(self, threads: usize) -> Result<Opened> {
        let opened = match self {
            Self::Auto | Self::Cpu => {
                return Cpu::new(threads).map(Opened::Cpu).map_err(|error| {
                    let message =
                        format!("cannot start {threads} threads ({error}); ask for fewer");
                    Error::new(ErrorKind::Device, message)
                });
            }
            #[cfg(feature = "cuda")]
            Self::Cuda(index) => furcate_kernels::gpu::cuda(index).map(Opened::Cuda),
            #[cfg(feature = "wgpu")]
            Self::Wgpu => furcate_kernels::gpu::wgpu(true).map(Opened::Wgpu),
            #[cfg(all(feature = "metal", target_vendor = "apple"))]
            Self::Metal => furcate_kernels::gpu::wgpu(false).map(Opened::Wgpu),
            #[cfg(not(target_vendor = "apple"))]
            Self::Metal => Err("it exists only on Apple's systems; try wgpu".to_owned()),
            #[allow(unreachable_patterns, reason = "a build can have every feature")]
            missing => {
                let name = missing.to_string();
                let feature = name.split(':').next().unwrap_or_default();
                Err(format!("this build lacks it; build with `--features {feature}`"))
            }
        };
        opened.map_err(|cause| {
            let message =
                format!("the device {self} is unavailable: {cause}, or use the device cpu");
            Error::new(ErrorKind::Device, message)
        })
    }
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
