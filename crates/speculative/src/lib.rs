#![doc = include_str!("../README.md")]

mod acceptance;
mod costs;
mod drafter;
mod head;
mod job;
mod lookup;
mod policy;
mod speculator;
#[cfg(test)]
mod tests;

pub use drafter::{DraftRequest, Drafter, Guess};
pub use furcate_core;
pub use head::HeadDrafter;
pub use job::Speculating;
pub use lookup::LookupDrafter;
pub use speculator::{Speculate, SpeculateOptions, Speculator};
