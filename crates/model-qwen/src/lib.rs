#![doc = include_str!("../README.md")]

mod cached;
mod check;
mod checkpoint;
mod config;
mod cores;
mod decision;
mod decoder;
#[cfg(test)]
mod decoding_tests;
mod device;
mod draft_model;
mod draft_vocabulary;
mod fitted;
mod gguf;
mod head;
mod memory;
mod mlx_norms;
mod model;
mod ngram_hash;
mod options;
mod precision;
mod rope;
mod shapes;
mod sources;
#[doc(hidden)]
pub mod timing;
#[cfg(feature = "unstable-training")]
#[doc(hidden)]
pub mod training;

pub use cached::{CachedModel, cached_models};
pub use check::Verdict;
pub use checkpoint::{Checkpoint, Digests};
pub use device::{Device, FoundDevice};
pub use furcate_core;
/// The state of a [`Qwen`]. It can be cut back unless the model has recurrent layers or an MTP head.
pub use furcate_core::AnyState as QwenState;
pub use memory::available_memory;
pub use model::{Qwen, QwenDraft};
pub use options::{Download, DraftHead, DraftSource, LoadOptions};
pub use precision::{KeyValueType, Precision, Quantize};
pub use shapes::random_shapes;
