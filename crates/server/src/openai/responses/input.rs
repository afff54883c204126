//! The items of a Responses request's `input`.

use std::sync::Arc;

use furcate_core::json::Json;
use furcate_core::{Error, ErrorKind, Result};
use serde::Deserialize;

use super::custom_input;
use crate::generation::{Content, ImageUrl};
use crate::store::{Call, Item, Items, Store};
use crate::wire::{Role, TextOr};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum InputItem {
    Message {
        role: Role,
        content: TextOr<Part>,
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

#[derive(Deserialize)]
#[serde(rename = "part", rename_all = "snake_case")]
pub(super) enum Part {
    #[serde(alias = "input_text", alias = "output_text", alias = "refusal")]
    Text {
        #[serde(alias = "refusal")]
        text: String,
    },
    InputImage {
        image_url: ImageUrl,
    },
}

#[derive(Deserialize)]
#[serde(rename = "part", rename_all = "snake_case")]
pub(super) enum ResultPart {
    #[serde(alias = "input_text", alias = "output_text")]
    Text { text: String },
    #[serde(alias = "input_file")]
    InputImage { image_url: Option<Json> },
}

fn message_content(content: TextOr<Part>) -> Content {
    let content_of = |part| match part {
        Part::Text { text } => Content::from(text),
        Part::InputImage { image_url } => image_url.0.into(),
    };
    match content {
        TextOr::Text(text) => text.into(),
        TextOr::List(parts) => Content::join(parts.into_iter().map(content_of), ""),
    }
}

fn result_content(output: TextOr<ResultPart>) -> Content {
    let content_of = |part| match part {
        ResultPart::Text { text } => Content::from(text),
        ResultPart::InputImage { image_url } => {
            let url = image_url.and_then(|url| ImageUrl::try_from(url).ok());
            Content::of_attachment(url.map(|url| url.0))
        }
    };
    match output {
        TextOr::Text(text) => text.into(),
        TextOr::List(parts) => Content::join(parts.into_iter().map(content_of), ""),
    }
}

#[derive(Deserialize)]
pub(super) struct ReasoningPart {
    text: String,
}

/// The error for an item or a part of a type that is not implemented.
pub(super) fn unknown_type(enum_name: &str, given_type: &str) -> Error {
    let message = if enum_name == "part" {
        format!("a part of type {given_type:?} is not implemented; send text or an image")
    } else {
        format!(
            "an item of type {given_type:?} is not implemented; send messages and function calls"
        )
    };
    Error::new(ErrorKind::Unsupported, message)
}

impl InputItem {
    pub fn from_user(text: String) -> Self {
        Self::Message {
            role: Role("user".to_owned()),
            content: TextOr::Text(text),
        }
    }

    /// The items that it stands for.
    pub fn resolve(self, store: &Store) -> Result<Items> {
        let item = match self {
            Self::Message { role, content } => Item::Message {
                role: role.0,
                content: message_content(content),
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
                content: result_content(output),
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
