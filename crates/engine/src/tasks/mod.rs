//! The kinds of work that come with the engine.

mod decide;
mod decide_job;
mod extract;
mod generate;
mod grouping;
mod read_text;
mod retrieval;
mod score;
mod shared_usage;

pub use decide::{Decision, DecisionBatch};
pub(crate) use read_text::ReadText;
pub(crate) use retrieval::Recipes;
pub use retrieval::{EmbedBatch, RerankBatch, RetrievalBatch};
pub use score::{ScoreBatch, TrieRequest};
