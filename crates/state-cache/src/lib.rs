#![doc = include_str!("../README.md")]

mod cache;
mod predicted;

pub use cache::{CacheStats, StateCache};
pub use furcate_core;
