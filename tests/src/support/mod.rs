//! What the tests share. A test file imports all of it with `use crate::support::*`.

mod comparing;
mod drafting;
mod engines;
mod files;
mod generating;
pub mod http;
mod passes;
mod retrieving;
pub mod scripted;
mod tensors;

pub use comparing::*;
pub use drafting::*;
pub use engines::*;
pub use files::*;
pub use generating::*;
pub use passes::*;
pub use retrieving::*;
pub use tensors::*;

/// Settings for a property test that tries the same `cases` inputs on every run.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
