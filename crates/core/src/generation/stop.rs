use crate::{Error, Result, Token};

/// Every token is checked against all of them.
const MOST_STRINGS: usize = 64;
const LONGEST_STRING: usize = 1024;

/// When generation ends.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StopRules {
    /// The most tokens to generate.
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
            max_tokens: 256,
            strings: Vec::new(),
            end_tokens: Vec::new(),
            ignore_end_tokens: false,
        }
    }
}

impl StopRules {
    /// Refuses values that mean nothing.
    pub fn check(&self) -> Result<()> {
        if self.max_tokens == 0 {
            Err(Error::input("must be 1 or more").within("max_tokens"))
        } else if self.strings.iter().any(String::is_empty) {
            Err(Error::input("a stop string cannot be empty").within("stop"))
        } else if self.strings.len() > MOST_STRINGS
            || self
                .strings
                .iter()
                .any(|string| string.len() > LONGEST_STRING)
        {
            Err(Error::limit(format!(
                "the limit is {MOST_STRINGS} strings of {LONGEST_STRING} bytes"
            ))
            .within("stop"))
        } else {
            Ok(())
        }
    }
}
