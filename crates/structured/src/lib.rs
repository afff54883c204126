#![doc = include_str!("../README.md")]

mod compiler;
mod complexity;
mod endless;
mod errors;
mod grammar;
mod guide;
mod guides;
mod rules;
mod schema;
mod schema_parts;
mod splitter;
mod structure;
#[cfg(test)]
mod tests;
mod tools;

pub use furcate_core;
pub use guide::ReplyGuide;
pub use guides::Guides;
pub use structure::{Constraint, Structure, ToolChoice};
