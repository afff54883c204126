#![doc = include_str!("../README.md")]

pub mod adapter;
pub mod decision;
pub mod digest;
pub mod files;
pub mod gguf;
#[cfg(feature = "hub")]
mod hub;
mod locate;
mod location;
pub mod quantization;
pub mod retrieval;
pub mod settings;
mod tensors;
mod text;

pub use locate::{cached, full_name, locate, locate_addon, remove};
pub use location::{Addon, CachedModel, Checks, Located, Progress};
pub use tensors::{
    Dialect, Packing, ScaleBlock, StoredTensor, Tensors, View, safetensors_metadata,
    without_prefixes,
};
pub use text::TextConfig;
