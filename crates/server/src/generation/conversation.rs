//! What every chat format is translated to.

use std::borrow::Cow;

use furcate_core::json::Json;
use furcate_core::{Chat, Message, Result};

/// A chat, and how to answer it.
pub(crate) struct Conversation<'a> {
    pub chat: Chat,
    pub settings: Settings<'a>,
}

/// How a chat or a raw prompt is continued.
pub(crate) struct Settings<'a> {
    /// Sampling, stopping, tools and constraints, under their names in OpenAI's chat API. The
    /// libraries read these, as they do for `furcate generate`, and ignore any other member.
    pub record: Cow<'a, Json>,
    /// It overrides the record's `max_tokens`.
    pub max_tokens: Option<usize>,
    pub choices_per_prompt: usize,
    /// How many of the likeliest tokens are listed at each position. `None` leaves out all
    /// log-probabilities.
    pub top_log_probs: Option<usize>,
    /// Whether the reply starts with the prompt.
    pub echo: bool,
}

impl<'a> Conversation<'a> {
    /// The chat takes its tools and its template's variables from the settings' record.
    pub fn new(messages: Vec<Message>, settings: Settings<'a>) -> Result<Self> {
        let chat = Chat::new(messages).with_settings(&settings.record)?;
        Ok(Self { chat, settings })
    }
}

impl<'a> Settings<'a> {
    /// One choice, without log-probabilities.
    pub fn new(record: Cow<'a, Json>) -> Self {
        Self {
            record,
            max_tokens: None,
            choices_per_prompt: 1,
            top_log_probs: None,
            echo: false,
        }
    }
}
