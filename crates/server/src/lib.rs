#![doc = include_str!("../README.md")]

mod body;
mod metrics;
mod openai;
mod options;
mod refusal;
mod routes;
mod server;
mod service;
mod system_one;
mod tokenizer;
mod worker;

pub use furcate_engine;
pub use options::{ServeOptions, Served};
pub use server::Server;
