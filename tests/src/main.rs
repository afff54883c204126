//! The library crates together, on tiny checkpoints. The command's own tests are in `crates/cli`.

mod bad_checkpoints;
mod batching;
mod cache;
mod code_map;
mod decide;
mod expert_adapters;
#[cfg(feature = "wgpu")]
mod gpu;
mod heads;
mod published;
mod quantized;
mod reading_reports;
mod real_weights;
mod reference;
mod reports;
mod speculation;
mod support;
