#![doc = include_str!("../README.md")]

mod cache;
mod entries;
mod memory;
mod predictions;
mod sequences;
#[cfg(test)]
mod tests;

pub use cache::{CacheStats, StateCache};
pub use furcate_core;
