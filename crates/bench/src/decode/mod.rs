//! `bench decode`: the rate of generation, for one stream and for waves of several.

mod local;
mod remote;
mod workload;

pub use self::local::decode;
pub use self::remote::decode_remote;
pub use self::workload::DecodeOptions;
