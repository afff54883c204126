//! [`Device`], the value that picks where a model runs, and its spelling.

use std::fmt;
use std::str::FromStr;

use furcate_core::{Error, ErrorDetail, ErrorKind, Result};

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

    /// The error for a device that cannot be used.
    pub(super) fn unavailable(self, cause: &str) -> Error {
        let message = format!("the device {self} is unavailable: {cause}, or use the device cpu");
        let detail = ErrorDetail::Unavailable {
            reason: cause.to_owned(),
        };
        Error::new(ErrorKind::Device, message).with_detail(detail)
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let name = name.to_ascii_lowercase();
        if let Some(index) = name.strip_prefix("cuda:")
            && let Ok(index) = index.parse()
        {
            return Ok(Self::Cuda(index));
        }
        match name.as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            "wgpu" => Ok(Self::Wgpu),
            "metal" => Ok(Self::Metal),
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
