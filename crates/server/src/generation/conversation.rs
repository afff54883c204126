//! What every chat format is translated to.

use furcate_core::image::replace_marks;
use furcate_core::json::Json;
use furcate_core::{Chat, Message, Result, ToolCall};
use serde_json::Value;

use super::content::UNSEEN_ATTACHMENT;
use crate::parameters::Record;

/// A chat, and how to answer it.
pub(crate) struct Conversation {
    pub chat: Chat,
    pub settings: Settings,
    /// The request's name for its messages, for errors.
    pub messages_field: &'static str,
}

/// How a chat or a raw prompt is continued.
pub(crate) struct Settings {
    /// Sampling, stopping, tools and constraints. The libraries read these, as they do for
    /// `furcate generate`.
    pub record: Json,
    /// It overrides the record's `max_tokens`.
    pub max_tokens: Option<usize>,
    pub choices_per_prompt: usize,
    /// How many of the likeliest tokens are listed at each position. `None` leaves out all
    /// log-probabilities.
    pub top_log_probs: Option<usize>,
    /// Whether the reply starts with the prompt.
    pub echo: bool,
}

/// Collects messages from a format that has an assistant's reasoning, text and calls as separate
/// items. In a chat they are one message.
#[derive(Default)]
pub(crate) struct Transcript {
    pub messages: Vec<Message>,
}

impl Conversation {
    /// The chat takes its tools and its template's variables from the settings' record.
    pub fn new(messages: Vec<Message>, settings: Settings) -> Result<Self> {
        Ok(Self {
            chat: Chat::new(messages).with_settings(&settings.record)?,
            settings,
            messages_field: "messages",
        })
    }
}

/// Takes the images out of the results of tools, for a model that cannot see them.
pub(super) fn hide_images_of_tools(chat: &mut Chat) {
    for message in chat
        .messages
        .iter_mut()
        .filter(|message| message.role == "tool")
    {
        let unseen = replace_marks(&message.content, |_| UNSEEN_ATTACHMENT.to_owned());
        message.content = unseen.into_owned();
    }
}

impl Settings {
    /// One choice, without log-probabilities.
    pub fn new(record: Record) -> Self {
        Self {
            record: record.into_json(),
            max_tokens: None,
            choices_per_prompt: 1,
            top_log_probs: None,
            echo: false,
        }
    }
}

impl Transcript {
    pub fn add_text(&mut self, role: &str, text: &str) {
        if role == "assistant" {
            self.assistant_message().push(text);
        } else {
            self.messages.push(Message::new(role, text));
        }
    }

    /// Reasoning comes first in a message, so it starts a new one.
    pub fn add_reasoning(&mut self, reasoning: &str) {
        let mut message = Message::new("assistant", "");
        message
            .fields
            .insert("reasoning_content".into(), reasoning.into());
        self.messages.push(message);
    }

    pub fn add_call(&mut self, call: ToolCall) {
        let fields = &mut self.assistant_message().fields;
        let calls = fields
            .entry("tool_calls")
            .or_insert(Value::Array(Vec::new()));
        if let Value::Array(calls) = calls {
            calls.push(serde_json::to_value(call).expect("a call is plain data"));
        }
    }

    pub fn add_call_result(&mut self, call_id: &str, result: &str) {
        let mut message = Message::new("tool", result);
        message.fields.insert("tool_call_id".into(), call_id.into());
        self.messages.push(message);
    }

    /// The last message, which is added first if the assistant did not speak last.
    fn assistant_message(&mut self) -> &mut Message {
        if self
            .messages
            .last()
            .is_none_or(|last| last.role != "assistant")
        {
            self.messages.push(Message::new("assistant", ""));
        }
        self.messages.last_mut().expect("there is at least one")
    }
}
