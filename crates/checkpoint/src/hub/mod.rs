//! Downloads checkpoints from Hugging Face into the cache that Python's `huggingface_hub` keeps.
//!
//! `hf-hub` is not used: its 0.x ignores the system's certificates and leaves partial files, and
//! its 1.0 ignores offline mode.

mod cache;
mod cached_models;
mod client;
mod environment;
mod error;
mod gguf_tags;
mod http;
mod name_parts;
mod remote_file;
mod remove;
mod repository;
mod retry;
mod short_names;
mod snapshot;

pub(crate) use self::cached_models::cached_models;
pub(crate) use self::name_parts::NameParts;
pub(crate) use self::remove::remove_cached;
pub(crate) use self::repository::Repository;
pub(crate) use self::short_names::find_cached;
