#![doc = include_str!("../README.md")]

mod answer;
mod bounds;
mod decider;
mod extraction;
#[doc(hidden)]
pub mod format;
mod frame;
mod labels;
mod min_probability;
mod options;
mod plain;
mod plan;
mod question;
mod reply;
mod request;
mod template;
#[cfg(test)]
mod tests;
mod trained;
mod tries;
mod wire;

pub use answer::Answer;
pub use bounds::Bounds;
pub use decider::Decider;
#[doc(hidden)]
pub use extraction::{Extraction, ValueReader, ValueStep};
pub use furcate_core;
pub use min_probability::MinProbability;
pub use options::DecideOptions;
pub use plan::Plan;
pub use question::{Candidate, Question, QuestionKind, ValueFormat};
pub use reply::Reply;
pub use request::Request;
pub use template::{Layout, PromptTemplate, Readout};
#[doc(hidden)]
pub use tries::Tries;
