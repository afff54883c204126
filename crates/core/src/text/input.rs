//! A raw prompt, given as text or as token ids.

use furcate_forest::{Error, FIRST_IMAGE_TOKEN, Result, Token};
use serde::{Deserialize, Deserializer, Serialize};

use super::prompt::Prompt;
use super::tokenizer::Tokenizer;
use crate::json::{Json, deserialize_with};

/// A raw prompt, or a part of one: the caller's own markup, or token ids.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Input {
    /// Tokenized as written, so added tokens are matched.
    Text(String),
    /// Used as they are.
    Tokens(Vec<Token>),
}

impl Input {
    /// Reads a string, or an array of token ids.
    pub fn from_json(json: &Json) -> Result<Self> {
        match json {
            Json::String(text) => Ok(Self::Text(text.clone())),
            Json::Array(_) => json.each(|id| id.to("a token id")).map(Self::Tokens),
            _ => Err(json.expected("a string, or an array of token ids")),
        }
    }

    /// Its tokens, with nothing added.
    pub fn encode(&self, tokenizer: &Tokenizer) -> Result<Vec<Token>> {
        match self {
            Self::Text(text) => tokenizer.encode(&Prompt::markup(text)),
            // Whoever guessed an image's id could otherwise ask about another user's image.
            Self::Tokens(tokens) => match tokens.iter().find(|&&id| id >= FIRST_IMAGE_TOKEN) {
                Some(id) => Err(Error::input(format!("token id {id} is out of range"))),
                None => Ok(tokens.clone()),
            },
        }
    }

    /// Its tokens as the start of a prompt: text gets the tokenizer's opening.
    pub fn encode_start(&self, tokenizer: &Tokenizer) -> Result<Vec<Token>> {
        let opening = match self {
            Self::Text(_) => tokenizer.opening(),
            Self::Tokens(_) => &[],
        };
        Ok([opening, &self.encode(tokenizer)?].concat())
    }
}

impl From<&str> for Input {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Input {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<Vec<Token>> for Input {
    fn from(tokens: Vec<Token>) -> Self {
        Self::Tokens(tokens)
    }
}

impl<'de> Deserialize<'de> for Input {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_with(deserializer, Self::from_json)
    }
}
