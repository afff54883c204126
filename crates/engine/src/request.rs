//! A request to generate, and its builder. `record.rs` reads and writes it as JSON.

use furcate_core::{Chat, Detail, Input, Sampling, StopRules};
use furcate_structured::{Constraint, Structure};

/// What generation continues.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Start {
    /// A raw prompt.
    Prompt(Input),
    /// A chat, through the checkpoint's template.
    Chat(Chat),
}

/// One prompt, and how to continue it. With serde it is a record of `furcate generate`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct GenerateRequest {
    /// What is continued.
    pub start: Start,
    /// How tokens are picked. Without a seed, each submission gets a fresh one.
    pub sampling: Sampling,
    /// When it ends. The checkpoint's end tokens are added to those here, and it also ends where
    /// the context or the memory does.
    pub stop: StopRules,
    /// What the answer must be, whether it calls tools, and how long it may reason.
    pub structure: Structure,
    /// Which further log-probabilities are reported.
    pub detail: Detail,
}

impl GenerateRequest {
    /// Continues a raw prompt, greedily.
    pub fn prompt(prompt: impl Into<Input>) -> Self {
        Self::new(Start::Prompt(prompt.into()))
    }

    /// Answers a chat, greedily.
    pub fn chat(chat: Chat) -> Self {
        Self::new(Start::Chat(chat))
    }

    fn new(start: Start) -> Self {
        Self {
            start,
            sampling: Sampling::default(),
            stop: StopRules::default(),
            structure: Structure::default(),
            detail: Detail::default(),
        }
    }

    /// Samples at this temperature.
    #[must_use]
    pub fn with_temperature(mut self, temperature: f32) -> Self {
        self.sampling.temperature = temperature;
        self
    }

    /// Makes sampling repeatable.
    #[must_use]
    pub fn with_seed(mut self, seed: u64) -> Self {
        self.sampling.seed = Some(seed);
        self
    }

    /// Samples among this many of the likeliest tokens.
    #[must_use]
    pub fn with_top_k(mut self, top_k: usize) -> Self {
        self.sampling.top_k = top_k;
        self
    }

    /// Samples among the likeliest tokens whose probabilities add up to this.
    #[must_use]
    pub fn with_top_p(mut self, top_p: f32) -> Self {
        self.sampling.top_p = top_p;
        self
    }

    /// Generates at most this many tokens.
    #[must_use]
    pub fn with_max_tokens(mut self, max_tokens: usize) -> Self {
        self.stop.max_tokens = max_tokens;
        self
    }

    /// Also ends at this text.
    #[must_use]
    pub fn with_stop(mut self, text: impl Into<String>) -> Self {
        self.stop.strings.push(text.into());
        self
    }

    /// Makes the answer follow a schema, a regular expression or a list of choices.
    #[must_use]
    pub fn with_constraint(mut self, constraint: Constraint) -> Self {
        self.structure.constraint = Some(constraint);
        self
    }
}
