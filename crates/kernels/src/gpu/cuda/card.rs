//! What NVIDIA's driver says about itself and its cards.

use std::fmt;

use cudarc::driver::DriverError;
use cudarc::driver::result::{self, device};
use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};

/// The oldest CUDA whose driver and compiler will do.
pub(super) const OLDEST_VERSION: Version = Version::new(12, 0);

/// A version of CUDA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version {
    pub major: i32,
    pub minor: i32,
}

pub(super) struct Driver {
    /// The newest CUDA whose compiled code it loads.
    pub version: Version,
    pub cards: Vec<Card>,
}

pub(super) struct Card {
    pub name: String,
    /// Its compute capability, which is 90 for `sm_90`.
    pub architecture: i32,
    pub memory_bytes: usize,
    pub is_integrated: bool,
}

impl Version {
    pub const fn new(major: i32, minor: i32) -> Self {
        Self { major, minor }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

impl Driver {
    pub fn start() -> Result<Self, String> {
        Self::try_start().map_err(|fault| fault.to_string())
    }

    fn try_start() -> Result<Self, DriverFault> {
        // SAFETY: this only tries to open NVIDIA's library, as any use of CUDA does.
        if !unsafe { sys::is_culib_present() } {
            return Err(DriverFault::Missing);
        }
        result::init()?;
        let mut number = 0;
        // SAFETY: the library is there, and writes one number.
        unsafe { sys::cuDriverGetVersion(&mut number) }.result()?;
        let version = Version::new(number / 1000, number % 1000 / 10);
        if version < OLDEST_VERSION {
            return Err(DriverFault::TooOld(version));
        }
        let cards = (0..device::get_count()?).map(Card::describe);
        Ok(Self {
            version,
            cards: cards.collect::<Result<_, _>>()?,
        })
    }
}

impl Card {
    fn describe(index: i32) -> Result<Self, DriverError> {
        use CUdevice_attribute::*;

        let device = device::get(index)?;
        // SAFETY: the driver has just given this device.
        let attribute = |attribute| unsafe { device::get_attribute(device, attribute) };
        let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok(Self {
            name: device::get_name(device)?,
            architecture: 10 * major + minor,
            // SAFETY: as above.
            memory_bytes: unsafe { device::total_mem(device) }?,
            is_integrated: attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0,
        })
    }
}

/// Why the driver cannot be used.
pub(super) enum DriverFault {
    Missing,
    TooOld(Version),
    NoCard,
    DoesNotStart(String),
}

impl fmt::Display for DriverFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => f.write_str(
                "the NVIDIA driver (libcuda) was not found; install release 525 or later, \
                 and in a container pass the GPU in",
            ),
            Self::TooOld(version) => write!(
                f,
                "the NVIDIA driver is for CUDA {version}, and {OLDEST_VERSION} is needed; \
                 install release 525 or later"
            ),
            Self::NoCard => f.write_str(
                "the NVIDIA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES",
            ),
            Self::DoesNotStart(error) => write!(
                f,
                "the NVIDIA driver does not start ({error}); \
                 restart the machine if it was just updated, and otherwise install it again"
            ),
        }
    }
}

impl From<DriverError> for DriverFault {
    fn from(DriverError(code): DriverError) -> Self {
        match code {
            CUresult::CUDA_ERROR_NO_DEVICE => Self::NoCard,
            // A toolkit has an empty libcuda, which is only for linking.
            CUresult::CUDA_ERROR_STUB_LIBRARY => Self::Missing,
            _ => Self::DoesNotStart(format!("{code:?}")),
        }
    }
}
