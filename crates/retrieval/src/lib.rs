#![doc = include_str!("../README.md")]

mod embedder;
mod framing;
mod job;
mod layers;
mod pooling;
mod records;
mod reranker;

pub use embedder::Embedder;
#[doc(hidden)]
pub use framing::ChatFraming;
pub use furcate_core;
pub use job::{Pooled, PoolingJob, Sequence};
#[doc(hidden)]
pub use layers::{Dense, Layer};
#[doc(hidden)]
pub use pooling::FinalNorm;
pub use pooling::{Pooler, PoolingMode};
pub use records::{EmbedRequest, Embedding, RerankRequest, Reranking};
pub use reranker::Reranker;
#[doc(hidden)]
pub use reranker::{DEFAULT_INSTRUCTION, RerankPrompt};
