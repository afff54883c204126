//! The results of a generation: whole, or in pieces as it streams.

use std::collections::HashSet;

use furcate_forest::{Error, ErrorDetail, Prediction, Result, Token};
use serde::{Deserialize, Serialize};

use super::parts::{Parts, ToolCall};

/// The length of the runs of tokens that [`Completion::is_repetitive`] compares.
const REPEATED_RUN_TOKENS: usize = 8;

/// What was generated for one prompt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Completion {
    /// The text, without the end token or stop string.
    pub text: String,
    /// The part of a chat's text that is for the user, if that is not all of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
    /// What the model thought first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_content: Option<String>,
    /// The tools that it calls.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// The tokens, with the one that ended generation.
    pub tokens: Vec<Token>,
    /// The model's own log-probability of each, before temperature and penalties.
    #[serde(rename = "logprobs")]
    pub log_probs: Vec<f32>,
    /// Why generation ended.
    pub finish: Finish,
    /// Whether a limit or a stop string ended it before it met its constraint. Then `finish` is
    /// [`Finish::Length`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_cut_off: bool,
    /// How the finished output breaks its schema, where no grammar could prevent that. Then `finish`
    /// is [`Finish::Invalid`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub violation: Option<String>,
    /// The stop string that ended it, if one did.
    #[serde(skip)]
    pub stop_string: Option<String>,
    /// The prompt's length.
    pub prompt_tokens: usize,
    /// The number of `tokens`.
    pub completion_tokens: usize,
    /// How many of the prompt's tokens came from the prefix cache.
    pub cached_tokens: usize,
    /// The seed that repeats this output, if tokens were sampled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
    /// What was drafted, unless speculation was off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speculation: Option<Speculation>,
    /// What the request's [`Detail`] asked for.
    #[serde(skip)]
    pub predictions: Predictions,
}

/// What is reported beside each generated token's own log-probability. It changes no token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Detail {
    /// How many of the likeliest tokens are listed at each position.
    pub top: usize,
    /// Whether the prompt's tokens are scored too.
    pub prompt: bool,
}

/// The answer to a [`Detail`].
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Predictions {
    /// One for each of the prompt's tokens but the first, if those are scored.
    pub prompt: Vec<Prediction>,
    /// One for each generated token, unless `top` is zero.
    pub output: Vec<Prediction>,
}

impl Completion {
    /// Its text, by what it is for.
    pub fn parts(&self) -> Parts {
        Parts {
            reasoning_content: self.reasoning_content.clone().unwrap_or_default(),
            content: self.content.as_ref().unwrap_or(&self.text).clone(),
            tool_calls: self.tool_calls.clone(),
            call_events: Vec::new(),
        }
    }

    /// The reverse of [`parts`](Self::parts).
    pub(super) fn set_parts(&mut self, parts: Parts) {
        self.content = Some(parts.content).filter(|content| *content != self.text);
        self.reasoning_content = Some(parts.reasoning_content).filter(|text| !text.is_empty());
        self.tool_calls = parts.tool_calls;
    }

    /// Refuses an output that [was cut off](Self::was_cut_off) inside its constraint, or that has a
    /// [`violation`](Self::violation).
    pub fn check_whole(&self) -> Result<()> {
        if let Some(violation) = &self.violation {
            return Err(Error::input(violation).with_detail(ErrorDetail::InvalidOutput));
        }
        if !self.was_cut_off {
            return Ok(());
        }
        let remedy = match self.stop_string {
            Some(_) => "remove the stop string that it holds",
            None => "raise max_tokens",
        };
        Err(Error::limit(format!(
            "the output was cut off after {} tokens, before it met its constraint; {remedy}",
            self.completion_tokens
        )))
    }

    /// Whether it mostly repeats itself: over a third of its runs of eight tokens came before.
    pub fn is_repetitive(&self) -> bool {
        let runs = self.tokens.windows(REPEATED_RUN_TOKENS);
        let run_count = runs.len();
        let distinct_runs: HashSet<&[Token]> = runs.collect();
        let repeats = run_count - distinct_runs.len();
        3 * repeats > run_count
    }
}

/// The counters of speculation. Those of the adaptive policy depend on timing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Speculation {
    /// The passes that verified drafts.
    pub rounds: usize,
    /// The drafted tokens that they verified.
    pub drafted: usize,
    /// Those that are in the output.
    pub accepted: usize,
}

/// Why generation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Finish {
    /// At an end token or a stop string.
    Stop,
    /// At `max_tokens`, at the end of the model's context, or wherever it was cut off inside a
    /// constraint.
    Length,
    /// At its end, but with a [`violation`](Completion::violation) of its schema.
    Invalid,
}

/// What was generated since the last piece.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Piece {
    /// Whole characters, and no part of a stop string. It can lag behind the tokens.
    pub text: String,
    /// The same text, split by what it is for. It can lag behind the text.
    pub parts: Parts,
    /// The new tokens.
    pub tokens: Vec<Token>,
    /// The model's own log-probability of each.
    pub log_probs: Vec<f32>,
    /// The predictions of the new tokens, and in the first piece those of the prompt.
    pub predictions: Predictions,
}
