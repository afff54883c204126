//! The options of `bench mtp`.

use furcate_engine::GenerateRequest;

/// The grid of [`mtp`](crate::mtp).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MtpOptions {
    /// Named requests, instead of the built-in ones. They run greedily.
    pub prompts: Vec<(String, GenerateRequest)>,
    /// The limit on the tokens to generate for each prompt. An end token stops it sooner.
    pub max_tokens: usize,
    /// The depth of `forced`, and the ceiling of `adaptive`.
    pub depth: Option<usize>,
    /// The same for the guesses at one place.
    pub branches: Option<usize>,
    /// The widths of the verifier.
    pub widths: Vec<usize>,
    /// The tokens that the verifier replays.
    pub verified_tokens: usize,
    /// The trials of each.
    pub samples: usize,
}

impl Default for MtpOptions {
    fn default() -> Self {
        Self {
            prompts: Vec::new(),
            max_tokens: 96,
            depth: None,
            branches: None,
            widths: vec![1, 4, 8, 9],
            verified_tokens: 72,
            samples: 2,
        }
    }
}

impl MtpOptions {
    /// The published run's grid.
    pub fn full() -> Self {
        Self {
            max_tokens: 256,
            verified_tokens: 128,
            samples: 3,
            ..Self::default()
        }
    }
}
