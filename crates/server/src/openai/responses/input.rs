//! The items of a Responses request's `input`, and their translation to a chat's messages.

use furcate_core::{Error, ErrorKind, Message, Result, ToolCall};
use serde::Deserialize;
use serde_json::Value;

use crate::wire::TextOr;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum InputItem {
    Message {
        role: Role,
        content: Content,
    },
    Reasoning {
        #[serde(default)]
        content: Vec<ReasoningPart>,
    },
    FunctionCall {
        call_id: String,
        name: String,
        arguments: String,
    },
    FunctionCallOutput {
        call_id: String,
        output: Content,
    },
}

/// A role, under its name in a chat.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Role(String);

/// A string, or parts that are joined.
#[derive(Deserialize)]
#[serde(from = "TextOr<Part>")]
pub(super) struct Content(String);

#[derive(Deserialize)]
#[serde(rename = "part", rename_all = "snake_case")]
enum Part {
    #[serde(alias = "input_text", alias = "output_text")]
    Text { text: String },
}

#[derive(Deserialize)]
pub(super) struct ReasoningPart {
    text: String,
}

/// The error for an item or a part of a type that is not implemented.
pub(super) fn unknown_type(enum_name: &str, given_type: &str) -> Error {
    let message = if enum_name == "part" {
        format!("a part of type {given_type:?} is not implemented; send text")
    } else {
        format!(
            "an item of type {given_type:?} is not implemented; send messages and function calls"
        )
    };
    Error::new(ErrorKind::Unsupported, message)
}

impl TryFrom<String> for Role {
    type Error = Error;

    fn try_from(role: String) -> Result<Self> {
        match role.as_str() {
            "system" | "user" | "assistant" | "tool" => Ok(Self(role)),
            "developer" => Ok(Self("system".to_owned())),
            _ => Err(Error::input(format!(
                "{role:?} is not a role; use system, user, assistant or tool"
            ))),
        }
    }
}

impl From<TextOr<Part>> for Content {
    fn from(content: TextOr<Part>) -> Self {
        match content {
            TextOr::Text(text) => Self(text),
            TextOr::List(parts) => {
                Self(parts.into_iter().map(|Part::Text { text }| text).collect())
            }
        }
    }
}

impl InputItem {
    /// An assistant's reasoning, text and calls are separate items here, and one message in a chat.
    pub fn add_to(self, messages: &mut Vec<Message>) {
        match self {
            Self::Message { role, content } if role.0 == "assistant" => {
                last_assistant_message(messages).content += &content.0;
            }
            Self::Message { role, content } => messages.push(Message::new(role.0, content.0)),
            Self::Reasoning { content } => {
                let reasoning: String = content.into_iter().map(|part| part.text).collect();
                let mut message = Message::new("assistant", "");
                message
                    .fields
                    .insert("reasoning_content".into(), reasoning.into());
                messages.push(message);
            }
            Self::FunctionCall {
                call_id,
                name,
                arguments,
            } => {
                let call = ToolCall::new(call_id, name, arguments);
                let fields = &mut last_assistant_message(messages).fields;
                let calls = fields
                    .entry("tool_calls")
                    .or_insert(Value::Array(Vec::new()));
                if let Value::Array(calls) = calls {
                    calls.push(serde_json::to_value(call).expect("a call is plain data"));
                }
            }
            Self::FunctionCallOutput { call_id, output } => {
                let mut message = Message::new("tool", output.0);
                message.fields.insert("tool_call_id".into(), call_id.into());
                messages.push(message);
            }
        }
    }
}

/// The last message, which is added first if the assistant did not speak last.
fn last_assistant_message(messages: &mut Vec<Message>) -> &mut Message {
    if messages.last().is_none_or(|last| last.role != "assistant") {
        messages.push(Message::new("assistant", ""));
    }
    messages.last_mut().expect("there is at least one")
}
