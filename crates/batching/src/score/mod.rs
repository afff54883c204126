//! Scores the choices of multiple-choice questions by their log-probabilities.

mod plan;
mod request;
mod scorer;
#[cfg(test)]
mod tests;
mod tokenize;

pub use plan::{ScorePlan, Scored, Scores};
pub use request::ScoreRequest;
pub use scorer::Scorer;
