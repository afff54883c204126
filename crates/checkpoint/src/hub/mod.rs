//! Fetches checkpoints from Hugging Face into the cache that Python's `huggingface_hub` keeps.
//!
//! `hf-hub` is not used: its 0.x ignores the system's certificates and leaves partial files, and
//! its 1.0 ignores offline mode.

mod cache;
mod choice;
mod client;
mod environment;
mod repository;
mod retry;
mod snapshot;

pub(crate) use self::repository::{Repository, cached};
