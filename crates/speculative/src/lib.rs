#![doc = include_str!("../README.md")]

mod acceptance;
mod costs;
mod drafter;
mod drafting;
mod head;
mod job;
mod lookup;
mod model;
mod policy;
#[cfg(test)]
mod simulation;
mod speculator;
mod steps;
#[cfg(test)]
mod tests;
mod tree;

pub use drafter::{DraftRequest, Drafter, Guess};
pub use furcate_core;
pub use head::HeadDrafter;
pub use job::Speculating;
pub use lookup::LookupDrafter;
pub use model::ModelDrafter;
pub use speculator::{Speculate, SpeculateOptions, Speculator};
