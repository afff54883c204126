//! The rules that end a generation.

use furcate_forest::{Error, Result, Token};

// The text is searched for every stop string after every token, so their size is limited.
const MAX_STOP_STRINGS: usize = 64;
const MAX_STOP_STRING_BYTES: usize = 1024;

const DEFAULT_MAX_TOKENS: usize = 256;

/// When generation ends.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StopRules {
    /// The maximum number of tokens to generate.
    pub max_tokens: usize,
    /// Texts that end generation, and are left out of it.
    pub strings: Vec<String>,
    /// The tokens that end a message or a text.
    pub end_tokens: Vec<Token>,
    /// Whether to go on past those tokens.
    pub ignore_end_tokens: bool,
}

impl Default for StopRules {
    fn default() -> Self {
        Self {
            max_tokens: DEFAULT_MAX_TOKENS,
            strings: Vec::new(),
            end_tokens: Vec::new(),
            ignore_end_tokens: false,
        }
    }
}

impl StopRules {
    /// Refuses values that are out of range.
    pub fn check(&self) -> Result<()> {
        if self.max_tokens == 0 {
            return Err(Error::input("must be 1 or more").within("max_tokens"));
        }
        if self.strings.iter().any(String::is_empty) {
            return Err(Error::input("a stop string cannot be empty").within("stop"));
        }
        let is_too_long = |string: &String| string.len() > MAX_STOP_STRING_BYTES;
        if self.strings.len() > MAX_STOP_STRINGS || self.strings.iter().any(is_too_long) {
            let message =
                format!("the limit is {MAX_STOP_STRINGS} strings of {MAX_STOP_STRING_BYTES} bytes");
            return Err(Error::limit(message).within("stop"));
        }
        Ok(())
    }

    pub(super) fn stops_at(&self, token: Token) -> bool {
        !self.ignore_end_tokens && self.end_tokens.contains(&token)
    }
}
