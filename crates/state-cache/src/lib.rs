//! Reads a text once: for all the questions of a request, and for later requests too.
//!
//! ```
//! use furcate_core::{Tokenizer, toy::ToyModel};
//! use furcate_state_cache::{DecideOptions, Decider, Question, Request};
//!
//! let decider = Decider::new(Tokenizer::bytes(), None, &DecideOptions::default())?;
//! let request = Request::new(
//!     "The lamp arrived in pieces.",
//!     [
//!         Question::noul("broken", "Is something broken?"),
//!         Question::choice("team", "Who should handle this?", ["returns", "sales"]),
//!     ],
//! );
//! let reply = decider.decide(&ToyModel::default(), &request)?;
//! println!("{}", reply.answers[1].best());
//! # Ok::<(), furcate_core::Error>(())
//! ```

mod cache;
mod decide;

pub use cache::{CacheStats, StateCache};
pub use decide::{
    Answer, Candidate, DecideOptions, Decider, Layout, Plan, PromptTemplate, Question,
    QuestionKind, Readout, Reply, Request,
};
