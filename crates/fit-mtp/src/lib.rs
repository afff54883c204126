#![doc = include_str!("../README.md")]

mod continuing;
mod corpus;
mod fit;
mod options;

pub use fit::{check_prompts, fit};
pub use furcate_engine;
pub use options::{FitOptions, FitStatus, corpus_path};
