//! The messages of a request and their blocks, and their translation to a chat's messages.

use furcate_core::json::Json;
use furcate_core::{Error, ErrorKind, Image, Result, ToolCall};
use serde::Deserialize;

use crate::generation::{Content, Transcript};
use crate::wire::{JsonText, Role, TextOr};

/// Claude Code starts its system prompt with a block for Anthropic's accounts. That differs between
/// conversations, so it would keep them from sharing the prefix cache.
const BILLING_BLOCK_START: &str = "x-anthropic-billing-header:";
const BLOCK_SEPARATOR: &str = "\n\n";

#[derive(Deserialize)]
pub(super) struct InputMessage {
    role: Role,
    content: TextOr<Block>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Block {
    Text {
        text: String,
    },
    Image {
        source: ImageSource,
    },
    Thinking {
        thinking: String,
    },
    ToolUse {
        id: String,
        name: String,
        input: JsonText,
    },
    ToolResult {
        tool_use_id: String,
        content: Option<TextOr<TextBlock>>,
        #[serde(default)]
        is_error: bool,
    },
    /// What only Anthropic's servers can read or have run.
    #[serde(
        rename = "redacted_thinking",
        alias = "server_tool_use",
        alias = "web_search_tool_result",
        alias = "web_fetch_tool_result",
        alias = "code_execution_tool_result",
        alias = "tool_search_tool_result"
    )]
    LeftOut,
}

/// A block of a system prompt, or of a tool's result.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum TextBlock {
    Text { text: String },
    ToolReference { tool_name: String },
    Image { source: Option<Json> },
    Document,
}

#[derive(Deserialize)]
#[serde(try_from = "Json")]
struct ImageSource(Image);

impl TryFrom<Json> for ImageSource {
    type Error = Error;

    fn try_from(source: Json) -> Result<Self> {
        let image = match source.required("type", Json::as_str)? {
            "base64" => Image::from_base64(source.required("data", Json::as_str)?),
            _ => Image::from_data_url(source.optional("url", Json::as_str)?.unwrap_or_default()),
        };
        image.map(Self)
    }
}

pub(super) fn unknown_type(_enum_name: &str, given_type: &str) -> Error {
    let message =
        format!("a block of type {given_type:?} is not implemented; send text or an image");
    Error::new(ErrorKind::Unsupported, message)
}

pub(super) fn system_prompt(system: TextOr<TextBlock>) -> Content {
    let mut blocks = contents(system);
    if let Some(first) = blocks.first_mut()
        && first.text.starts_with(BILLING_BLOCK_START)
    {
        // A proxy may have joined the blocks, so only that line goes.
        let rest = first.text.split_once('\n').map_or("", |(_, rest)| rest);
        first.text = rest.to_owned();
    }
    blocks.retain(|block| !block.text.is_empty());
    Content::join(blocks, BLOCK_SEPARATOR)
}

fn contents(blocks: TextOr<TextBlock>) -> Vec<Content> {
    let content_of = |block| match block {
        TextBlock::Text { text } => Content::from(text),
        TextBlock::ToolReference { tool_name } => tool_name.into(),
        TextBlock::Image { source } => {
            let source = source.and_then(|source| ImageSource::try_from(source).ok());
            Content::of_attachment(source.map(|source| source.0))
        }
        TextBlock::Document => Content::of_attachment(None),
    };
    match blocks {
        TextOr::Text(text) => vec![text.into()],
        TextOr::List(blocks) => blocks.into_iter().map(content_of).collect(),
    }
}

impl InputMessage {
    /// The results of tools are blocks of a user's message here, and messages of their own in a chat.
    pub fn add_to(self, transcript: &mut Transcript) {
        let blocks = match self.content {
            TextOr::Text(text) => vec![Block::Text { text }],
            TextOr::List(blocks) => blocks,
        };
        let mut parts = Vec::new();
        for block in blocks {
            match block {
                Block::Text { text } => parts.push(Content::from(text)),
                Block::Image { source } => parts.push(source.0.into()),
                Block::Thinking { thinking } => transcript.add_reasoning(&thinking),
                Block::ToolUse { id, name, input } => {
                    transcript.add_call(ToolCall::new(id, name, input.0));
                }
                Block::ToolResult {
                    tool_use_id,
                    content,
                    is_error,
                } => {
                    let blocks = content.map(contents).unwrap_or_default();
                    let mut result = Content::join(blocks, BLOCK_SEPARATOR);
                    if is_error {
                        result.text.insert_str(0, "Error: ");
                    }
                    transcript.add_call_result(&tool_use_id, &result.text);
                }
                Block::LeftOut => {}
            }
        }
        if !parts.is_empty() {
            transcript.add_text(&self.role.0, &Content::join(parts, BLOCK_SEPARATOR).text);
        }
    }
}
