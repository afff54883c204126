#![doc = include_str!("../README.md")]

mod anthropic;
mod app;
mod body;
mod decisions;
mod error;
mod generation;
mod guard;
mod lanes;
mod metrics;
mod models;
mod multipart;
mod openai;
mod options;
mod origin;
mod outbox;
mod overflow;
mod page;
mod parameters;
mod queue;
mod reply_times;
mod retrieval;
mod routes;
mod served_models;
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
pub use served_models::Models;
pub use server::Server;
