#![doc = include_str!("../README.md")]

mod batching;
mod decode;
mod device;
mod drafters;
mod http;
mod latency;
mod machine;
mod measure;
mod mtp;
mod native;
mod peers;
mod probe;
mod progress;
mod race;
mod stored;
mod system_one;
mod workloads;

pub use batching::{BatchingOptions, Task, batching};
pub use decode::{DecodeOptions, decode, decode_remote};
pub use device::{DeviceOptions, check_device};
pub use http::Remote;
pub use latency::{LatencyOptions, latency};
pub use mtp::{MtpOptions, mtp};
pub use native::{NativeOptions, native};
pub use peers::{PeerWorkload, PeersOptions, SpeculationRace, peers};
pub use progress::{Observer, Progress};
