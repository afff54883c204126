//! The subcommands. Each has its flags, and a `run` that calls a library and prints.

pub mod bench;
pub mod cache;
pub mod chat;
pub mod decide;
pub mod devices;
pub mod embed;
pub mod eval;
pub mod fit;
pub mod generate;
pub mod models;
pub mod pull;
pub mod report;
pub mod rerank;
pub mod score;
pub mod serve;
