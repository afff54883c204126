#![doc = include_str!("../README.md")]

mod acceptance;
mod drafter;
mod drafters;
mod drafting;
mod job;
mod options;
mod policy;
mod round;
mod sequence;
mod shared;
#[cfg(test)]
mod simulation;
mod speculator;
#[cfg(test)]
mod tests;
mod timings;
mod tree;

pub use drafter::{DraftMemory, DraftNode, DraftRequest, Drafter, Guess};
pub use drafters::{HeadDrafter, LookupDrafter, ModelDrafter};
pub use furcate_core;
pub use job::Speculating;
pub use options::{Speculate, SpeculateOptions};
pub use speculator::Speculator;
