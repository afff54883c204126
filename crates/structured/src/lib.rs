#![doc = include_str!("../README.md")]

mod calls;
mod compiler;
mod errors;
mod grammar;
mod guide;
mod guides;
mod parts_writer;
mod rules;
mod schema;
mod splitter;
mod structure;
#[cfg(test)]
mod tests;

pub use furcate_core;
pub use guide::ReplyGuide;
pub use guides::Guides;
pub use structure::{Constraint, Structure, ToolChoice};
