#![doc = include_str!("../README.md")]

mod decider;
mod options;
mod plan;
mod reply;
mod request;
mod template;
#[cfg(test)]
mod tests;
mod wire;

pub use decider::Decider;
pub use furcate_core;
pub use options::DecideOptions;
pub use plan::Plan;
pub use reply::{Answer, Reply};
pub use request::{Candidate, Question, QuestionKind, Request};
pub use template::{Layout, PromptTemplate, Readout};
