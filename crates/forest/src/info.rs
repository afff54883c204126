//! What a model reports about itself: its limits and sizes, and its use of a GPU.

use crate::error::{Error, ErrorDetail, Result};
use crate::opaque::Opaque;
use crate::token::{FIRST_IMAGE_TOKEN, Token};

/// What a GPU has done for one model, its loading included.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GpuUsage {
    /// The GPU's name.
    pub name: String,
    /// The kernels that were launched.
    pub launches: u64,
    /// How often the host waited for it.
    pub synchronisations: u64,
    /// What was sent to it.
    pub uploaded_bytes: u64,
    /// What was read back.
    pub downloaded_bytes: u64,
    /// The peak of the GPU memory that the process had reserved at the end of a pass.
    pub peak_bytes: u64,
}

/// A model's limits and sizes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ModelInfo {
    /// The name that replies and reports give.
    pub name: String,
    /// The number of logits. Token ids are below it.
    pub vocab_size: usize,
    /// The maximum length of a sequence, in tokens.
    pub context_length: usize,
    /// The part of a state's size that does not depend on its length.
    pub state_fixed_bytes: usize,
    /// How much a state grows with each token.
    pub state_token_bytes: usize,
    /// The number of layers whose hidden state can be read. Zero if the model gives none.
    pub layers: usize,
    /// The width of a hidden state.
    pub hidden_size: usize,
    /// About how many weights it has. Zero if that is not known.
    pub weight_count: usize,
    /// Whether its prompts may have images.
    pub reads_images: bool,
    /// How it was trained to answer questions, if it is a decision model. Only `furcate-decide`
    /// looks inside.
    #[doc(hidden)]
    pub decision: Option<Opaque>,
}

impl ModelInfo {
    /// A model whose states are taken to cost nothing, until the sizes are set.
    pub fn new(name: impl Into<String>, vocab_size: usize, context_length: usize) -> Self {
        Self {
            name: name.into(),
            vocab_size,
            context_length,
            state_fixed_bytes: 0,
            state_token_bytes: 0,
            layers: 0,
            hidden_size: 0,
            weight_count: 0,
            reads_images: false,
            decision: None,
        }
    }

    /// The size of a state of `len` tokens that shares nothing.
    pub fn state_bytes(&self, len: usize) -> usize {
        self.state_token_bytes
            .saturating_mul(len)
            .saturating_add(self.state_fixed_bytes)
    }

    /// Refuses ids that are outside the vocabulary.
    pub fn check_tokens(&self, tokens: impl IntoIterator<Item = Token>) -> Result<()> {
        let vocab_size = self.vocab_size;
        for token in tokens {
            if self.reads_images && token >= FIRST_IMAGE_TOKEN {
                return Err(Error::input("an image can be read, but not predicted"));
            }
            if token as usize >= vocab_size {
                return Err(Error::input(format!(
                    "token id {token} is out of range: the model's ids are below {vocab_size}"
                )));
            }
        }
        Ok(())
    }

    /// The same for tokens that are only read, among which may be those of images.
    #[doc(hidden)]
    pub fn check_prompt(&self, tokens: impl IntoIterator<Item = Token>) -> Result<()> {
        let is_word = |&token: &Token| !self.reads_images || token < FIRST_IMAGE_TOKEN;
        self.check_tokens(tokens.into_iter().filter(is_word))
    }

    /// Refuses a sequence of `len` tokens if it does not fit in the context.
    pub fn check_length(&self, len: usize) -> Result<()> {
        if len <= self.context_length {
            return Ok(());
        }
        let max_tokens = self.context_length;
        let message = format!(
            "the prompt needs {len} tokens, but the model's context length is {max_tokens}; \
             shorten the text, or use a model with a longer context"
        );
        Err(Error::limit(message).with_detail(ErrorDetail::ContextLength { max_tokens }))
    }
}
