//! Continuous batching: which jobs run, and how they share each pass.

mod queue;
mod schedule;
mod sharing;
#[cfg(test)]
mod tests;
mod token_budget;

pub use queue::{JobId, Scheduler};
pub use schedule::Schedule;
pub use sharing::{MemoryUse, Others};
