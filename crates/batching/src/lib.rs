#![doc = include_str!("../README.md")]

mod evaluate;
mod limits;
mod padded;
mod scheduler;
mod score;

pub use evaluate::{Evaluation, EvaluationJob, Strategy, evaluate};
pub use furcate_core;
pub use limits::Limits;
pub use scheduler::{JobId, Schedule, Scheduler};
#[doc(hidden)]
pub use scheduler::{MemoryUse, Others};
pub use score::{ScorePlan, ScoreRequest, Scored, Scorer, Scores};
