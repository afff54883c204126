//! Runs many sequences in each forward pass, with the same results as one at a time.
//!
//! [`Scorer`] scores multiple choices, [`evaluate`] computes any trie by one of three strategies,
//! and [`Scheduler`] drives any number of jobs, such as generations, together.
//!
//! ```
//! use furcate_batching::{Limits, Schedule, Scheduler};
//! use furcate_core::{Decoding, Sampling, StopRules, Tokenizer, toy::ToyModel};
//!
//! let model = ToyModel::default();
//! let mut scheduler = Scheduler::new(model.clone(), Schedule::Continuous, Limits::default());
//! for prompt in [vec![1, 2, 3], vec![4]] {
//!     let (sampling, stop) = (Sampling::default(), StopRules::default());
//!     scheduler.submit(Decoding::new(&model, Tokenizer::bytes(), prompt, sampling, stop)?)?;
//! }
//! while !scheduler.is_idle() {
//!     for (id, job) in scheduler.step() {
//!         println!("{id:?}: {:?}", job?.completion());
//!     }
//! }
//! # Ok::<(), furcate_core::Error>(())
//! ```

mod evaluate;
mod limits;
mod padded;
mod scheduler;
mod score;

pub use evaluate::{Evaluation, Strategy, evaluate};
pub use limits::Limits;
pub use scheduler::{JobId, Schedule, Scheduler};
pub use score::{ScoreRequest, Scored, Scorer, Scores};
