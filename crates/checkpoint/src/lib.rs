#![doc = include_str!("../README.md")]

pub mod adapter;
pub mod files;
pub mod gguf;
#[cfg(feature = "hub")]
mod hub;
mod locate;
pub mod settings;
mod tensors;
mod text;

pub use locate::{Located, locate};
pub use tensors::{
    Dialect, Stored, Tensors, View, companions, safetensors_metadata, without_prefixes,
};
pub use text::Text;
