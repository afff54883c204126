#![doc = include_str!("../README.md")]

mod decider;
mod defaults;
mod extraction;
mod frame;
mod options;
mod plan;
mod prompter;
mod question;
mod reply;
mod request;
mod template;
#[cfg(test)]
mod tests;
mod trained;
mod wire;

pub use decider::Decider;
#[doc(hidden)]
pub use extraction::Extraction;
pub use furcate_core;
pub use options::DecideOptions;
pub use plan::Plan;
#[doc(hidden)]
pub use plan::Tries;
pub use question::{Candidate, Question, QuestionKind, ValueFormat};
pub use reply::{Answer, Reply};
pub use request::Request;
pub use template::{Layout, PromptTemplate, Readout};
