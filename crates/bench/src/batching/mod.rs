//! `bench batching`: tasks run one example at a time, and in batches.

mod compare;
mod run;
mod task;

pub use self::run::{BatchingOptions, batching};
pub use self::task::Task;
