//! The limits on batches, passes and memory.

use furcate_core::{DEFAULT_MAX_REQUEST_TOKENS, DEFAULT_PASS_TOKENS, Token};
use serde::{Deserialize, Serialize};

const DEFAULT_BATCH_SIZE: usize = 16;

/// How much runs at once. None of it changes a result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// The rows of a padded batch, or the jobs that share a pass.
    pub batch_size: usize,
    /// The token budget of one pass. Longer prompts are prefilled in chunks. The default, zero,
    /// leaves it open: an engine then takes up to 8,192 on a discrete GPU, and it is otherwise 512.
    pub pass_tokens: usize,
    /// The token budget for prefill in a pass in which other jobs decode. A small one keeps a long
    /// prompt from stalling the streams.
    pub mixed_pass_tokens: usize,
    /// The memory for the states of the work in flight.
    pub memory_bytes: usize,
    /// The tokens of one request, counting shared ones once.
    pub max_request_tokens: usize,
    /// The token that padding is made of.
    pub pad_token: Token,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            batch_size: DEFAULT_BATCH_SIZE,
            pass_tokens: 0,
            mixed_pass_tokens: usize::MAX,
            memory_bytes: usize::MAX,
            max_request_tokens: DEFAULT_MAX_REQUEST_TOKENS,
            pad_token: 0,
        }
    }
}

impl Limits {
    /// [`pass_tokens`](Self::pass_tokens), or 512 if that was left open.
    pub fn token_budget(&self) -> usize {
        match self.pass_tokens {
            0 => DEFAULT_PASS_TOKENS,
            tokens => tokens,
        }
    }
}
