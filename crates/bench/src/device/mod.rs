//! `devices --check`: checks a device, and then times it.

mod families;
mod run;
mod timings;
mod traffic;

pub use self::run::{DeviceOptions, check_device};
