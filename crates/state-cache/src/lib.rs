#![doc = include_str!("../README.md")]

mod cache;
mod decide;
mod predicted;

pub use cache::{CacheStats, StateCache};
pub use decide::{
    Answer, Candidate, DecideOptions, Decider, Layout, Plan, PromptTemplate, Question,
    QuestionKind, Readout, Reply, Request,
};
pub use furcate_core;
