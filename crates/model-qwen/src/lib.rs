#![doc = include_str!("../README.md")]

mod adapter;
mod check;
mod checkpoint;
mod config;
mod decoder;
mod device;
mod files;
mod fitted;
mod gguf;
mod head;
#[cfg(feature = "hub")]
mod hub;
mod model;
mod options;
mod rope;
mod shapes;
mod tensors;
mod text;
#[cfg(feature = "unstable-training")]
#[doc(hidden)]
pub mod training;

pub use check::Verdict;
pub use checkpoint::Checkpoint;
pub use device::{Device, FoundDevice};
pub use furcate_core;
pub use head::DraftHead;
pub use model::{Qwen, QwenDraft, QwenState};
pub use options::{Download, KeyValueType, LoadOptions, Precision, Quantize, available_memory};
pub use shapes::random_shapes;
