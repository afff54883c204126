//! The kinds of work that come with the engine.

mod decide;
mod decide_job;
mod extract;
mod generate;
mod score;

pub use decide::{Decision, DecisionBatch};
pub use score::{ScoreBatch, TrieRequest};
