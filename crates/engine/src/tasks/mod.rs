//! The kinds of work that come with the engine.

mod decide;
mod extract;
mod generate;
mod score;

pub use self::decide::Decision;
pub(crate) use self::decide::Decisions;
pub(crate) use self::score::{Evaluate, ScoreAll};
