//! The items of a Responses request's `input`.

use std::sync::Arc;

use furcate_core::{Error, ErrorKind, Result};
use serde::Deserialize;

use super::custom_input;
use crate::generation::UNSEEN_ATTACHMENT;
use crate::store::{Call, Item, Items, Store};
use crate::wire::{Role, TextOr};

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
        #[serde(default)]
        summary: Vec<ReasoningPart>,
    },
    FunctionCall {
        call_id: String,
        namespace: Option<String>,
        name: String,
        arguments: String,
    },
    CustomToolCall {
        call_id: String,
        namespace: Option<String>,
        name: String,
        input: String,
    },
    #[serde(alias = "custom_tool_call_output")]
    FunctionCallOutput {
        call_id: String,
        output: TextOr<ResultPart>,
    },
    ItemReference {
        id: String,
    },
    /// What a hosted tool did. It is left out, as those tools are.
    #[serde(
        rename = "web_search_call",
        alias = "file_search_call",
        alias = "code_interpreter_call",
        alias = "image_generation_call",
        alias = "mcp_call",
        alias = "mcp_list_tools",
        alias = "tool_search_call",
        alias = "tool_search_output"
    )]
    Hosted,
}

/// A string, or parts that are joined.
#[derive(Deserialize)]
#[serde(from = "TextOr<Part>")]
pub(super) struct Content(String);

#[derive(Deserialize)]
#[serde(rename = "part", rename_all = "snake_case")]
enum Part {
    #[serde(alias = "input_text", alias = "output_text", alias = "refusal")]
    Text {
        #[serde(alias = "refusal")]
        text: String,
    },
}

#[derive(Deserialize)]
#[serde(rename = "part", rename_all = "snake_case")]
pub(super) enum ResultPart {
    #[serde(alias = "input_text", alias = "output_text")]
    Text { text: String },
    #[serde(alias = "input_file")]
    InputImage,
}

fn result_text(output: TextOr<ResultPart>) -> String {
    let text_of = |part| match part {
        ResultPart::Text { text } => text,
        ResultPart::InputImage => UNSEEN_ATTACHMENT.to_owned(),
    };
    match output {
        TextOr::Text(text) => text,
        TextOr::List(parts) => parts.into_iter().map(text_of).collect(),
    }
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
    pub fn from_user(text: String) -> Self {
        Self::Message {
            role: Role("user".to_owned()),
            content: Content(text),
        }
    }

    /// The items that it stands for.
    pub fn resolve(self, store: &Store) -> Result<Items> {
        let item = match self {
            Self::Message { role, content } => Item::Message {
                role: role.0,
                text: content.0,
            },
            Self::Reasoning { content, summary } => {
                let parts = if content.is_empty() { summary } else { content };
                Item::Reasoning(parts.into_iter().map(|part| part.text).collect())
            }
            Self::FunctionCall {
                call_id,
                namespace,
                name,
                arguments,
            } => Item::Call(Call {
                call_id,
                namespace,
                name,
                arguments,
            }),
            Self::CustomToolCall {
                call_id,
                namespace,
                name,
                input,
            } => Item::Call(Call {
                call_id,
                namespace,
                name,
                arguments: custom_input::to_arguments(&input),
            }),
            Self::FunctionCallOutput { call_id, output } => Item::CallResult {
                call_id,
                text: result_text(output),
            },
            Self::ItemReference { id } => {
                return find_stored(store, &id).map_err(|error| error.within("id"));
            }
            Self::Hosted => return Ok(Items::new()),
        };
        Ok(vec![Arc::new(item)])
    }
}

pub(super) fn find_stored(store: &Store, id: &str) -> Result<Items> {
    store.get(id).ok_or_else(|| {
        Error::input(
            "this id was not found, as only recent responses are kept, in memory; \
             send the whole conversation as input",
        )
    })
}
