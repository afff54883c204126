//! One example that a head is fitted on.

use furcate_core::Token;

/// A prompt and the model's own continuation of it, of two tokens or more.
#[derive(Clone, Debug)]
pub struct Sequence {
    /// The prompt, then the output.
    pub tokens: Vec<Token>,
    /// The prompt's length.
    pub prompt_tokens: usize,
    /// The last layer's output for each token but the last, before the final norm.
    pub hidden: Vec<f32>,
}

impl Sequence {
    /// The tokens that a head can draft: all of the output but its first.
    pub fn predicted(&self) -> &[Token] {
        &self.tokens[self.prompt_tokens + 1..]
    }
}
