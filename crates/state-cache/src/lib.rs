#![doc = include_str!("../README.md")]

mod cache;
mod predicted;

pub use cache::{CacheStats, StateCache};
pub use furcate_core;
pub use furcate_decide::{
    Answer, Candidate, DecideOptions, Decider, Layout, Plan, PromptTemplate, Question,
    QuestionKind, Readout, Reply, Request, ValueFormat,
};
