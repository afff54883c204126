#![doc = include_str!("../README.md")]

mod continuation;
mod corpus;
mod fit;
mod generation;
mod options;
mod training;

pub use fit::{check_prompts, fit};
pub use furcate_engine;
pub use options::{FitOptions, FitStatus, corpus_path};
