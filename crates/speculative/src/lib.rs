//! Generates several tokens a pass, with the same bits as one at a time.
//!
//! A [`Drafter`] guesses what comes next. One pass verifies the guesses as a chain, and each is
//! accepted only if it is the very token that plain decoding would have drawn.
//!
//! ```
//! use furcate_core::{Decoding, Sampling, StopRules, Tokenizer, run, toy::ToyModel};
//! use furcate_speculative::{LookupDrafter, SpeculateOptions, Speculator};
//!
//! let model = ToyModel::default();
//! let speculator = Speculator::new(&model, LookupDrafter::default(), &SpeculateOptions::default());
//! let (sampling, stop) = (Sampling::default(), StopRules::default());
//! let decoding = Decoding::new(&model, Tokenizer::bytes(), vec![1, 2, 1], sampling, stop)?;
//! let mut job = speculator.job(decoding);
//! run(&model, &mut job, 512)?;
//! assert!(job.completion().unwrap().speculation.is_some());
//! # Ok::<(), furcate_core::Error>(())
//! ```

mod acceptance;
mod costs;
mod drafter;
mod head;
mod job;
mod lookup;
mod policy;
mod speculator;
#[cfg(test)]
mod tests;

pub use drafter::{DraftRequest, Drafter, Guess};
pub use head::HeadDrafter;
pub use job::Speculating;
pub use lookup::LookupDrafter;
pub use speculator::{Speculate, SpeculateOptions, Speculator};
