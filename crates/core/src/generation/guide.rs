//! What steers a generation, and takes its text apart.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Finish;
use crate::{Result, Token};

/// Follows one generation: says which tokens may come next, and splits the text into its parts.
///
/// All its answers must depend on the tokens alone, or speculation would change the result.
pub trait Guide: Send + Sync {
    /// The tokens that may follow, if `guesses` came next. `None` allows all.
    fn allowed(&self, guesses: &[Token]) -> Option<TokenSet>;

    /// Takes the next token, unless that ends the generation.
    fn push(&mut self, token: Token) -> Result<()>;

    /// Whether the model is reasoning, where stop strings do not apply.
    fn is_reasoning(&self) -> bool {
        false
    }

    /// Takes the whole text after each token. Its first `settled` bytes are final.
    fn read(&mut self, text: &str, settled: usize, finish: Option<Finish>);

    /// The parts so far. They only grow.
    fn parts(&self) -> &Parts;

    /// Whether the text has ended before it met its constraint, as in the middle of a JSON object.
    fn was_cut_off(&self) -> bool {
        false
    }
}

/// A text, by what it is for. Tags, and the line breaks around them, are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parts {
    /// What the model thought.
    pub reasoning_content: String,
    /// What it says to the user.
    pub content: String,
    /// The calls that it has completed.
    pub tool_calls: Vec<ToolCall>,
}

/// A model's call of a tool. With serde it is as in OpenAI's messages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "WireCall", from = "WireCall")]
#[non_exhaustive]
pub struct ToolCall {
    /// Tells it from the chat's other calls.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// A JSON object.
    pub arguments: String,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename = "function")]
struct WireCall {
    id: String,
    function: WireFunction,
}

#[derive(Serialize, Deserialize)]
struct WireFunction {
    name: String,
    arguments: String,
}

/// A set of tokens. Clones share it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenSet(Arc<[u32]>);

impl Parts {
    /// How much it has of each part, for [`after`](Self::after).
    #[doc(hidden)]
    pub fn lengths(&self) -> [usize; 3] {
        [
            self.reasoning_content.len(),
            self.content.len(),
            self.tool_calls.len(),
        ]
    }

    /// What follows those lengths.
    #[must_use]
    #[doc(hidden)]
    pub fn after(&self, [reasoning, content, calls]: [usize; 3]) -> Self {
        Self {
            reasoning_content: self
                .reasoning_content
                .get(reasoning..)
                .unwrap_or_default()
                .to_owned(),
            content: self.content.get(content..).unwrap_or_default().to_owned(),
            tool_calls: self.tool_calls.get(calls..).unwrap_or_default().to_vec(),
        }
    }
}

impl ToolCall {
    /// Describes a call.
    pub fn new(
        id: impl Into<String>,
        name: impl Into<String>,
        arguments: impl Into<String>,
    ) -> Self {
        Self {
            id: id.into(),
            name: name.into(),
            arguments: arguments.into(),
        }
    }
}

impl From<ToolCall> for WireCall {
    fn from(
        ToolCall {
            id,
            name,
            arguments,
        }: ToolCall,
    ) -> Self {
        Self {
            id,
            function: WireFunction { name, arguments },
        }
    }
}

impl From<WireCall> for ToolCall {
    fn from(WireCall { id, function }: WireCall) -> Self {
        Self::new(id, function.name, function.arguments)
    }
}

impl TokenSet {
    /// Bit `n % 32` of word `n / 32` stands for the token `n`.
    pub fn from_words(words: impl Into<Arc<[u32]>>) -> Self {
        Self(words.into())
    }

    /// Whether it has `token`.
    pub fn contains(&self, token: Token) -> bool {
        self.0
            .get(token as usize / 32)
            .is_some_and(|word| word >> (token % 32) & 1 == 1)
    }

    /// Its token, if it has just one.
    pub fn only(&self) -> Option<Token> {
        let mut words = self.0.iter().zip(0..).filter(|(word, _)| **word != 0);
        let (word, index) = words.next().filter(|(word, _)| word.is_power_of_two())?;
        words
            .next()
            .is_none()
            .then_some(32 * index + word.trailing_zeros())
    }

    /// Rules out the other tokens among `logits`, which start at `first`, a multiple of 32.
    pub(super) fn mask(&self, first: Token, logits: &mut [f32]) {
        for (logits, index) in logits.chunks_mut(32).zip(first as usize / 32..) {
            let word = self.0.get(index).copied().unwrap_or(0);
            for (bit, logit) in logits.iter_mut().enumerate() {
                *logit = if word >> bit & 1 == 1 {
                    *logit
                } else {
                    f32::NEG_INFINITY
                };
            }
        }
    }
}
