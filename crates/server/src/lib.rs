#![doc = include_str!("../README.md")]

mod body;
mod decisions;
mod lanes;
mod metrics;
mod openai;
mod options;
mod origin;
mod outbox;
mod refusal;
mod replies;
mod routes;
mod server;
mod service;
mod system_one;
mod tokenizer;

pub use axum;
pub use furcate_engine;
pub use options::{ServeOptions, Served};
pub use routes::router;
pub use server::Server;
