#![doc = include_str!("../README.md")]

pub mod adapter;
pub mod decision;
pub mod digest;
pub mod files;
pub mod gguf;
#[cfg(feature = "hub")]
mod hub;
mod locate;
pub mod quantization;
pub mod settings;
mod tensors;
mod text;

pub use locate::{Cached, Checks, Located, Part, Progress, cached, locate, locate_part};
pub use tensors::{
    Dialect, Packing, Stored, Tensors, View, safetensors_metadata, without_prefixes,
};
pub use text::Text;
