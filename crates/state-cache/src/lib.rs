#![doc = include_str!("../README.md")]

mod cache;
mod disk;
mod entries;
mod footprint;
mod memory;
mod parts;
mod predictions;
mod saved;
mod sections;
mod sequences;
mod stats;
mod sync;
#[cfg(test)]
mod tests;

pub use cache::StateCache;
pub use disk::{DiskOptions, DiskUsage, clear_disk, disk_usage};
pub use furcate_core;
pub use memory::Hold;
pub use saved::SavedText;
pub use stats::CacheStats;
