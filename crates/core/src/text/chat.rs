//! A chat and its messages, and how they are read from OpenAI's format.

use furcate_forest::{Error, Result};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::content;
use crate::image::Image;
use crate::json::{Json, deserialize_with};

/// One turn of a chat.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Message {
    /// `system`, `user`, `assistant` or `tool`.
    pub role: String,
    /// What was said. An image stands in it as its [mark](Image::mark).
    #[serde(serialize_with = "content::write")]
    pub content: String,
    /// Other fields that the template may read, such as `reasoning_content` and `tool_calls`.
    #[serde(flatten)]
    pub fields: Map<String, Value>,
    /// Keeps the images of the content that it was made with.
    #[serde(skip)]
    images: Vec<Image>,
}

impl Message {
    /// A message with no other fields.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        let content = content.into();
        Self {
            role: role.into(),
            images: Image::all_in(&content),
            content,
            fields: Map::new(),
        }
    }

    /// The same message, with `images` before its content.
    #[must_use]
    pub fn with_images(mut self, images: &[Image]) -> Self {
        let marks = String::from_iter(images.iter().map(Image::mark));
        self.content.insert_str(0, &marks);
        self.images.extend_from_slice(images);
        self
    }

    /// Adds to its content, and keeps the images in what is added.
    pub fn push(&mut self, more: &str) {
        self.content += more;
        self.images.extend(Image::all_in(more));
    }

    /// Reads a message as OpenAI's API takes it. Its content is a string, or parts of text and
    /// images. An image is a data URL.
    pub fn from_json(json: &Json) -> Result<Self> {
        let role = json.required("role", read_role)?;
        let may_lack_content = role == "assistant" || json.get("tool_calls").is_some();
        let mut images = Vec::new();
        let read_content = |content: &Json| content::read(content, &mut images);
        let content = if may_lack_content {
            json.optional("content", read_content)?.unwrap_or_default()
        } else {
            json.required("content", read_content)?
        };
        let mut fields: Map<String, Value> = json.to("a message")?;
        fields.retain(|name, _| name != "role" && name != "content");
        Ok(Self {
            fields,
            ..Self::new(role, content)
        })
    }
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_with(deserializer, Self::from_json)
    }
}

fn read_role(role: &Json) -> Result<&str> {
    match role.as_str()? {
        role @ ("system" | "user" | "assistant" | "tool") => Ok(role),
        "developer" => Ok("system"),
        other => Err(Error::input(format!(
            "{other:?} is not a role; use system, user, assistant or tool"
        ))),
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

    /// Takes the chat's settings, but not its messages, from a record or a request in OpenAI's
    /// format.
    pub fn with_settings(mut self, json: &Json) -> Result<Self> {
        let mut enable_thinking = None;
        json.optional("chat_template_kwargs", |kwargs| {
            enable_thinking = read_flag(kwargs, "enable_thinking")?;
            let mut variables: Map<String, Value> = kwargs.to("an object")?;
            variables.retain(|name, _| name != "enable_thinking");
            self.variables.extend(variables);
            Ok(())
        })?;
        if let Some(effort) = json.optional("reasoning_effort", Json::as_str)? {
            if effort == "none" {
                enable_thinking = enable_thinking.or(Some(false));
            } else if !matches!(effort, "auto" | "default") {
                let name = "reasoning_effort".to_owned();
                self.variables.insert(name, effort.into());
            }
        }
        if let Some(thinking) = read_flag(json, "thinking")?.or(enable_thinking) {
            self.thinking = Some(thinking);
        }
        if let Some(tools) = json.optional("tools", |tools| tools.to("an array"))? {
            self.tools = tools;
        }
        if let Some(continues) = read_flag(json, "continue_final_message")? {
            self.continue_final_message = continues;
        }
        if read_flag(json, "add_generation_prompt")? == Some(self.continue_final_message) {
            let message = "it must be false with continue_final_message, and true without";
            return Err(Error::input(message).within("add_generation_prompt"));
        }
        Ok(self)
    }
}

fn read_flag(json: &Json, key: &str) -> Result<Option<bool>> {
    json.optional(key, |flag| flag.to("true or false"))
}
