//! A prompt that is too long. Agents know that error by its words, and then shorten their history.

use std::fmt;

use furcate_core::{Error, ErrorDetail, Result};
use furcate_engine::TaskContext;

/// It travels as the source of an [`Error`], so that each format can word it in its own way.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Overflow {
    /// A text that is far too long is refused before it is counted.
    prompt_tokens: Option<usize>,
    max_tokens: usize,
    /// Whether the limit is the memory's, and not the model's.
    is_memory: bool,
}

impl Overflow {
    /// Refuses a prompt that is past the context, or leaves no memory for a token after it.
    pub fn check(context: &TaskContext, prompt_tokens: usize) -> Result<()> {
        let context_length = context.model().info().context_length;
        let fitting_tokens = context.tokens_in_memory().saturating_sub(1);
        let overflow = Self {
            prompt_tokens: Some(prompt_tokens),
            max_tokens: context_length.min(fitting_tokens),
            is_memory: fitting_tokens < context_length,
        };
        let max_tokens = overflow.max_tokens;
        if prompt_tokens <= max_tokens {
            return Ok(());
        }
        let error = Error::limit(overflow.to_string()).with_source(overflow);
        Err(error.with_detail(ErrorDetail::ContextLength { max_tokens }))
    }

    pub fn of(error: &Error) -> Option<Self> {
        let &ErrorDetail::ContextLength { max_tokens } = error.detail()? else {
            return None;
        };
        let source = std::error::Error::source(error);
        let counted = source.and_then(|source| source.downcast_ref::<Self>());
        Some(counted.copied().unwrap_or(Self {
            prompt_tokens: None,
            max_tokens,
            is_memory: false,
        }))
    }

    pub fn in_anthropics_words(self) -> String {
        let (max_tokens, cause) = (self.max_tokens, self.cause());
        match self.prompt_tokens {
            Some(tokens) => {
                format!("prompt is too long: {tokens} tokens > {max_tokens} maximum{cause}")
            }
            None => format!("prompt is too long: the maximum is {max_tokens} tokens"),
        }
    }

    fn cause(self) -> &'static str {
        if self.is_memory {
            ", as no more fit in the server's memory"
        } else {
            ""
        }
    }
}

/// In OpenAI's words.
impl fmt::Display for Overflow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (max_tokens, cause) = (self.max_tokens, self.cause());
        write!(
            f,
            "This model's maximum context length is {max_tokens} tokens{cause}. "
        )?;
        match self.prompt_tokens {
            Some(tokens) => write!(
                f,
                "However, your input resulted in {tokens} tokens. Shorten it."
            ),
            None => write!(f, "However, your input is longer. Shorten it."),
        }
    }
}

impl std::error::Error for Overflow {}
