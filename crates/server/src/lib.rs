#![doc = include_str!("../README.md")]

mod anthropic;
mod body;
mod decisions;
mod error;
mod generation;
mod guard;
mod lanes;
mod metrics;
mod models;
mod openai;
mod options;
mod origin;
mod outbox;
mod overflow;
mod parameters;
mod queue;
mod reply_times;
mod routes;
mod server;
mod service;
mod store;
mod system_one;
mod tokenizer;
mod wire;

pub use axum;
pub use furcate_engine;
pub use options::{ServeOptions, Served};
pub use routes::router;
pub use server::Server;
