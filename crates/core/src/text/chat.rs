use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::json::{Json, deserialize_with};
use crate::{Error, ErrorKind, Result};

/// One turn of a chat.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Message {
    /// `system`, `user`, `assistant` or `tool`.
    pub role: String,
    /// What was said.
    pub content: String,
    /// Other fields that the template may read, such as `reasoning_content` and `tool_calls`.
    #[serde(flatten)]
    pub fields: Map<String, Value>,
}

impl Message {
    /// A message with no other fields.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self {
            role: role.into(),
            content: content.into(),
            fields: Map::new(),
        }
    }

    /// Reads a message as OpenAI's API takes it. Its content is a string or parts of type `text`.
    pub fn from_json(json: &Json) -> Result<Self> {
        let role = json.required("role", |role| match role.as_str()? {
            role @ ("system" | "user" | "assistant" | "tool") => Ok(role),
            "developer" => Ok("system"),
            other => Err(Error::input(format!(
                "{other:?} is not a role; use system, user, assistant or tool"
            ))),
        })?;
        let content = |content: &Json| match content {
            Json::Array(_) => Ok(content.each(text_part)?.concat()),
            _ => content.as_str().map(str::to_owned),
        };
        let content = match role == "assistant" || json.get("tool_calls").is_some() {
            true => json.optional("content", content)?.unwrap_or_default(),
            false => json.required("content", content)?,
        };
        let mut fields: Map<String, Value> = json.to("a message")?;
        fields.retain(|name, _| name != "role" && name != "content");
        Ok(Self {
            role: role.to_owned(),
            content,
            fields,
        })
    }
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_with(deserializer, Self::from_json)
    }
}

fn text_part(part: &Json) -> Result<&str> {
    match part.optional("type", Json::as_str)? {
        None | Some("text" | "input_text" | "output_text") => part.required("text", Json::as_str),
        Some(other) => Err(Error::new(
            ErrorKind::Unsupported,
            format!("a part of type {other:?} is not implemented; send text"),
        )),
    }
}

/// A chat that the assistant is about to continue.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Chat {
    /// The turns so far.
    pub messages: Vec<Message>,
    /// Whether the model thinks before it answers. `None` leaves that to the template.
    pub thinking: Option<bool>,
    /// The JSON schemas of the tools that the model may call.
    pub tools: Vec<Value>,
    /// Further variables of the template, such as `reasoning_effort`.
    pub variables: Map<String, Value>,
    /// Whether the last message, an assistant's, goes on, instead of a new one beginning.
    pub continue_final_message: bool,
}

impl Chat {
    /// A chat of `messages`.
    pub fn new(messages: impl IntoIterator<Item = Message>) -> Self {
        Self {
            messages: messages.into_iter().collect(),
            ..Self::default()
        }
    }

    /// Takes what a record or a request in OpenAI's format says about the chat besides its messages.
    pub fn with_settings(mut self, json: &Json) -> Result<Self> {
        let flag = |json: &Json, key| json.optional(key, |on| on.to::<bool>("true or false"));
        let variables = json.optional("chat_template_kwargs", |variables| {
            Ok((
                flag(variables, "enable_thinking")?,
                variables.to::<Map<_, _>>("an object")?,
            ))
        });
        let (mut thinking, variables) = variables?.unwrap_or_default();
        self.variables.extend(
            variables
                .into_iter()
                .filter(|(name, _)| name != "enable_thinking"),
        );
        match json.optional("reasoning_effort", Json::as_str)? {
            Some("none") => thinking = thinking.or(Some(false)),
            Some(effort) => {
                _ = self
                    .variables
                    .insert("reasoning_effort".into(), effort.into())
            }
            None => {}
        }
        self.thinking = flag(json, "thinking")?.or(thinking).or(self.thinking);
        self.tools = json
            .optional("tools", |tools| tools.to("an array"))?
            .unwrap_or(self.tools);
        self.continue_final_message =
            flag(json, "continue_final_message")?.unwrap_or(self.continue_final_message);
        if flag(json, "add_generation_prompt")? == Some(self.continue_final_message) {
            let message = "it must be false with continue_final_message, and true without";
            return Err(Error::input(message).within("add_generation_prompt"));
        }
        Ok(self)
    }
}
