//! The devices that a model can run on: naming, finding, opening and checking them.

mod backend;
#[cfg(feature = "device-check")]
mod check;
mod cores;
mod failure;
mod find;
mod kind;
mod memory;

pub(crate) use self::backend::{Backend, KernelOptions, instruction_set, open_cpu, with_kernels};
#[cfg(feature = "device-check")]
pub use self::check::Verdict;
pub(crate) use self::cores::default_thread_count;
pub(crate) use self::failure::catch_device_failure;
pub use self::find::FoundDevice;
pub use self::kind::Device;
pub use self::memory::available_memory;
