//! The messages of a request and their blocks, and their translation to a chat's messages.

use furcate_core::{Error, ErrorKind, ToolCall};
use serde::Deserialize;

use crate::generation::{Transcript, UNSEEN_ATTACHMENT};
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
    Text {
        text: String,
    },
    ToolReference {
        tool_name: String,
    },
    #[serde(alias = "document")]
    Image,
}

pub(super) fn unknown_type(_enum_name: &str, given_type: &str) -> Error {
    let message = format!("a block of type {given_type:?} is not implemented; send text");
    Error::new(ErrorKind::Unsupported, message)
}

pub(super) fn system_prompt(system: TextOr<TextBlock>) -> String {
    let mut texts = texts(system);
    if let Some(first) = texts.first_mut()
        && first.starts_with(BILLING_BLOCK_START)
    {
        // A proxy may have joined the blocks, so only that line goes.
        *first = first
            .split_once('\n')
            .map_or("", |(_, rest)| rest)
            .to_owned();
    }
    texts.retain(|text| !text.is_empty());
    texts.join(BLOCK_SEPARATOR)
}

fn texts(content: TextOr<TextBlock>) -> Vec<String> {
    let text_of = |block| match block {
        TextBlock::Text { text } => text,
        TextBlock::ToolReference { tool_name } => tool_name,
        TextBlock::Image => UNSEEN_ATTACHMENT.to_owned(),
    };
    match content {
        TextOr::Text(text) => vec![text],
        TextOr::List(blocks) => blocks.into_iter().map(text_of).collect(),
    }
}

impl InputMessage {
    /// The results of tools are blocks of a user's message here, and messages of their own in a chat.
    pub fn add_to(self, transcript: &mut Transcript) {
        let blocks = match self.content {
            TextOr::Text(text) => vec![Block::Text { text }],
            TextOr::List(blocks) => blocks,
        };
        let mut message_texts = Vec::new();
        for block in blocks {
            match block {
                Block::Text { text } => message_texts.push(text),
                Block::Thinking { thinking } => transcript.add_reasoning(&thinking),
                Block::ToolUse { id, name, input } => {
                    transcript.add_call(ToolCall::new(id, name, input.0));
                }
                Block::ToolResult {
                    tool_use_id,
                    content,
                    is_error,
                } => {
                    let mut result = content.map(texts).unwrap_or_default().join(BLOCK_SEPARATOR);
                    if is_error {
                        result.insert_str(0, "Error: ");
                    }
                    transcript.add_call_result(&tool_use_id, &result);
                }
                Block::LeftOut => {}
            }
        }
        if !message_texts.is_empty() {
            transcript.add_text(&self.role.0, &message_texts.join(BLOCK_SEPARATOR));
        }
    }
}
