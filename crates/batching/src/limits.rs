use furcate_core::{DEFAULT_MAX_REQUEST_TOKENS, DEFAULT_PASS_TOKENS, Token};

/// How much runs at once. None of it changes a result.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The rows of a padded batch, or the jobs that share a pass.
    pub batch_size: usize,
    /// The tokens of one pass. Longer prompts go in chunks.
    pub pass_tokens: usize,
    /// The tokens that prompts get of a pass in which others decode. Fewer keep streams flowing.
    pub mixed_pass_tokens: usize,
    /// The memory for the states of the work in flight.
    pub memory_bytes: usize,
    /// The tokens of one request, counting shared ones once.
    pub max_request_tokens: usize,
    /// What padding is made of.
    pub pad_token: Token,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            batch_size: 16,
            pass_tokens: DEFAULT_PASS_TOKENS,
            mixed_pass_tokens: usize::MAX,
            memory_bytes: usize::MAX,
            max_request_tokens: DEFAULT_MAX_REQUEST_TOKENS,
            pad_token: 0,
        }
    }
}
