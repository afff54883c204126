//! Runs an ordinary model, which has `step(cache, tokens) -> (logits, cache)`, as a [`Model`](crate::Model).
//!
//! Such a model knows nothing of forests. [`StepAdapter`] cuts each forest into plain sequences, so
//! that batching, the prefix cache and speculation all work with it.
//!
//! ```
//! use furcate_core::step::{StepAdapter, StepModel};
//! use furcate_core::{ModelInfo, Result, Token, conformance};
//!
//! /// Predicts the sum of the tokens so far, modulo 16. Its cache is that sum.
//! struct Adder;
//!
//! impl StepModel for Adder {
//!     type Cache = usize;
//!
//!     fn info(&self) -> ModelInfo {
//!         ModelInfo::new("adder", 16, 1000)
//!     }
//!
//!     fn empty_cache(&self) -> usize {
//!         0
//!     }
//!
//!     fn step(&self, mut sum: usize, tokens: &[Token]) -> Result<(Vec<f32>, usize)> {
//!         let mut logits = Vec::new();
//!         for &token in tokens {
//!             sum = (sum + token as usize) % 16;
//!             logits.extend((0..16).map(|next| if next == sum { 5.0 } else { 0.0 }));
//!         }
//!         Ok((logits, sum))
//!     }
//! }
//!
//! conformance::check(&StepAdapter::new(Adder), 0)?;
//! # Ok::<(), furcate_core::Error>(())
//! ```

mod adapter;
mod chains;
mod model;
mod state;
#[cfg(test)]
mod tests;

pub use adapter::StepAdapter;
pub use model::{Step, StepModel};
pub use state::StepState;
