#![doc = include_str!("../README.md")]

mod batching;
mod decode;
mod device;
mod http;
mod latency;
mod machine;
mod measure;
mod mtp;
mod native;
mod peers;
mod workloads;

use std::time::Duration;

pub use batching::{BatchingOptions, Task, batching};
pub use decode::{DecodeOptions, decode, decode_remote};
pub use device::{
    DeviceOptions, FAMILIES, FAST_TOLERANCE, FamilyCheck, TOLERANCE, check_device, check_family,
    check_fast_matmul,
};
use furcate_core::Result;
use furcate_report::Report;
pub use http::Remote;
pub use latency::{LatencyOptions, latency};
pub use mtp::{MtpOptions, mtp};
pub use native::{NativeOptions, native};

pub use peers::{PeerWorkload, PeersOptions, SpeculationRace, peers};

/// What a benchmark tells its caller while it runs.
#[non_exhaustive]
pub enum Progress<'a> {
    /// About how long it will take. This comes after the warm-up.
    Estimate(Duration),
    /// The report so far, each time that a cell is finished.
    Partial(&'a dyn Report),
    /// Something that the report will warn of, such as a peer's crash. The benchmark goes on.
    Warning(&'a str),
}

/// Receives a benchmark's progress. An error ends the benchmark.
pub type Observer<'a> = &'a mut dyn FnMut(Progress<'_>) -> Result<()>;
