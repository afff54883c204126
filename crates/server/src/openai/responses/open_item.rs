//! The item of a response that is being written, and how each kind of item is spelt.

use super::custom_input::{self, InputStream};
use super::objects::{CONTENT_INDEX, ContentPart, ItemBody, ItemUpdate, OutputItem, Status};
use super::tools::{Tool, ToolName};
use crate::store::{Call, Item};
use crate::wire::secret_id;

pub(super) struct OpenItem {
    pub id: String,
    pub kind: ItemKind,
    pub has_all_arguments: bool,
    /// As the client gets it: the text, a function's arguments, or a custom tool's input.
    text: String,
    /// A custom tool's arguments, from which its input is decoded.
    custom_arguments: String,
    custom_input: InputStream,
}

#[derive(PartialEq, Eq)]
pub(super) enum ItemKind {
    Reasoning,
    Message,
    FunctionCall { call_id: String, tool: ToolName },
    CustomCall { call_id: String, tool: ToolName },
}

impl ItemKind {
    pub fn call(call_id: String, called: &Tool) -> Self {
        let tool = called.name.clone();
        if called.is_custom {
            Self::CustomCall { call_id, tool }
        } else {
            Self::FunctionCall { call_id, tool }
        }
    }
}

impl OpenItem {
    pub fn new(kind: ItemKind) -> Self {
        let id_prefix = match kind {
            ItemKind::Reasoning => "rs",
            ItemKind::Message => "msg",
            ItemKind::FunctionCall { .. } => "fc",
            ItemKind::CustomCall { .. } => "ctc",
        };
        Self {
            id: secret_id(id_prefix),
            kind,
            has_all_arguments: false,
            text: String::new(),
            custom_arguments: String::new(),
            custom_input: InputStream::default(),
        }
    }

    /// Returns what the client is to be told of it.
    pub fn append(&mut self, more: &str) -> String {
        let delta = if let ItemKind::CustomCall { .. } = self.kind {
            self.custom_arguments += more;
            self.custom_input.advance(&self.custom_arguments)
        } else {
            more.to_owned()
        };
        self.text += &delta;
        delta
    }

    pub fn is_unfinished_call(&self) -> bool {
        self.part().is_none() && !self.has_all_arguments
    }

    /// The one part of an item of text. A call has none.
    pub fn part(&self) -> Option<ContentPart> {
        let text = self.text.clone();
        match self.kind {
            ItemKind::Reasoning => Some(ContentPart::ReasoningText { text }),
            ItemKind::Message => Some(ContentPart::OutputText {
                text,
                annotations: [],
                logprobs: [],
            }),
            ItemKind::FunctionCall { .. } | ItemKind::CustomCall { .. } => None,
        }
    }

    pub fn delta_event<'a>(&self, delta: &'a str) -> (&'static str, ItemUpdate<'a>) {
        let of_text = ItemUpdate::TextDelta {
            content_index: CONTENT_INDEX,
            delta,
            logprobs: [],
        };
        let of_call = ItemUpdate::CallDelta { delta };
        match self.kind {
            ItemKind::Reasoning => ("response.reasoning_text.delta", of_text),
            ItemKind::Message => ("response.output_text.delta", of_text),
            ItemKind::FunctionCall { .. } => ("response.function_call_arguments.delta", of_call),
            ItemKind::CustomCall { .. } => ("response.custom_tool_call_input.delta", of_call),
        }
    }

    pub fn done_event(&self) -> (&'static str, ItemUpdate<'_>) {
        let text = self.text.as_str();
        let of_text = ItemUpdate::TextDone {
            content_index: CONTENT_INDEX,
            text,
            logprobs: [],
        };
        match &self.kind {
            ItemKind::Reasoning => ("response.reasoning_text.done", of_text),
            ItemKind::Message => ("response.output_text.done", of_text),
            ItemKind::FunctionCall { tool, .. } => {
                let update = ItemUpdate::ArgumentsDone {
                    name: &tool.name,
                    arguments: text,
                };
                ("response.function_call_arguments.done", update)
            }
            ItemKind::CustomCall { .. } => (
                "response.custom_tool_call_input.done",
                ItemUpdate::InputDone { input: text },
            ),
        }
    }

    /// The item as a stream first announces it.
    pub fn empty(&self) -> OutputItem {
        self.with_content(Vec::new(), Status::InProgress)
    }

    pub fn output(&self, status: Status) -> OutputItem {
        self.with_content(Vec::from_iter(self.part()), status)
    }

    fn with_content(&self, content: Vec<ContentPart>, status: Status) -> OutputItem {
        let body = match &self.kind {
            ItemKind::Reasoning => ItemBody::Reasoning {
                summary: [],
                content,
            },
            ItemKind::Message => ItemBody::Message {
                role: "assistant",
                content,
            },
            ItemKind::FunctionCall { call_id, tool } => ItemBody::FunctionCall {
                call_id: call_id.clone(),
                namespace: tool.namespace.clone(),
                name: tool.name.clone(),
                arguments: self.text.clone(),
            },
            ItemKind::CustomCall { call_id, tool } => ItemBody::CustomToolCall {
                call_id: call_id.clone(),
                namespace: tool.namespace.clone(),
                name: tool.name.clone(),
                input: self.text.clone(),
            },
        };
        let id = self.id.clone();
        OutputItem { body, id, status }
    }

    pub fn into_stored(self) -> Item {
        let text = self.text;
        let (call_id, tool, arguments) = match self.kind {
            ItemKind::Reasoning => return Item::Reasoning(text),
            ItemKind::Message => {
                let role = "assistant".to_owned();
                let content = text.into();
                return Item::Message { role, content };
            }
            ItemKind::FunctionCall { call_id, tool } => (call_id, tool, text),
            ItemKind::CustomCall { call_id, tool } => {
                (call_id, tool, custom_input::to_arguments(&text))
            }
        };
        Item::Call(Call {
            call_id,
            namespace: tool.namespace,
            name: tool.name,
            arguments,
        })
    }
}
