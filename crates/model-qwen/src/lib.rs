#![doc = include_str!("../README.md")]

mod any_decoder;
mod cached;
mod checkpoint;
mod config;
mod decoder;
#[cfg(test)]
mod dequantization_tests;
mod device;
mod gguf;
mod model;
mod model_files;
mod mtp;
mod options;
mod pipeline;
mod precision;
mod shapes;
mod sources;
mod state_key;
mod tensor_names;
#[doc(hidden)]
pub mod timing;
#[cfg(feature = "unstable-training")]
#[doc(hidden)]
pub mod training;
mod vision;

pub use any_decoder::QwenDraft;
pub use cached::{CachedModel, cached_model_names, cached_models, remove_cached_model};
#[doc(hidden)]
pub use checkpoint::short_name;
pub use checkpoint::{Checkpoint, Digests, PassSize};
#[cfg(feature = "device-check")]
pub use device::Verdict;
pub use device::{Device, FoundDevice, available_memory};
pub use furcate_core;
#[cfg(feature = "cuda")]
#[doc(hidden)]
pub use furcate_kernels::gpu::add_package_folders;
pub use model::Qwen;
pub use options::{Download, DraftHead, DraftSource, LoadOptions};
#[doc(hidden)]
pub use pipeline::{Link, Stage};
pub use pipeline::{Placement, StagePlace};
pub use precision::{KeyValueType, Precision, Quantize};
pub use shapes::random_shapes;
