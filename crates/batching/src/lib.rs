#![doc = include_str!("../README.md")]

mod evaluate;
mod limits;
mod padded;
mod scheduler;
mod score;

pub use evaluate::{Evaluation, Strategy, evaluate};
pub use furcate_core;
pub use limits::Limits;
pub use scheduler::{JobId, Schedule, Scheduler};
pub use score::{ScoreRequest, Scored, Scorer, Scores};
