//! A reply split into reasoning, content and tool calls.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// A text, split by what it is for. Tags, and the line breaks around them, are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parts {
    /// What the model thought.
    pub reasoning_content: String,
    /// What it says to the user.
    pub content: String,
    /// The calls that it has completed.
    pub tool_calls: Vec<ToolCall>,
    /// The same calls while they are being written. Only the parts of a stream have these.
    pub call_events: Vec<CallEvent>,
}

/// A step in the writing of a tool call. One call is written at a time.
///
/// A call's arguments are not valid JSON until just before its [`End`](Self::End). A call that a
/// limit cuts off gets no further event.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CallEvent {
    /// A call begins.
    Start {
        /// Its [`ToolCall::id`].
        id: String,
        /// The tool's name.
        name: String,
    },
    /// More of the text of its arguments.
    Arguments(String),
    /// It is complete, and is now among the `tool_calls`.
    End,
    /// It cannot be used, for this reason. Its text goes to the content.
    Failure(String),
}

/// How much there is of each of some [`Parts`], such as those that a stream has sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PartLengths {
    /// The bytes of reasoning.
    pub reasoning_content: usize,
    /// The bytes of content.
    pub content: usize,
    /// The number of calls.
    pub tool_calls: usize,
    /// The number of events of calls.
    pub call_events: usize,
}

impl Parts {
    /// How much it has of each part.
    #[doc(hidden)]
    pub fn lengths(&self) -> PartLengths {
        PartLengths {
            reasoning_content: self.reasoning_content.len(),
            content: self.content.len(),
            tool_calls: self.tool_calls.len(),
            call_events: self.call_events.len(),
        }
    }

    /// What is left of each part after the `skipped` lengths.
    #[must_use]
    #[doc(hidden)]
    pub fn after(&self, skipped: PartLengths) -> Self {
        let reasoning_content = self.reasoning_content.get(skipped.reasoning_content..);
        let content = self.content.get(skipped.content..);
        let tool_calls = self.tool_calls.get(skipped.tool_calls..);
        let call_events = self.call_events.get(skipped.call_events..);
        Self {
            reasoning_content: reasoning_content.unwrap_or_default().to_owned(),
            content: content.unwrap_or_default().to_owned(),
            tool_calls: tool_calls.unwrap_or_default().to_vec(),
            call_events: call_events.unwrap_or_default().to_vec(),
        }
    }
}

impl PartLengths {
    /// How much more it has of each part than `other`.
    #[must_use]
    pub fn saturating_sub(self, other: Self) -> Self {
        Self {
            reasoning_content: self
                .reasoning_content
                .saturating_sub(other.reasoning_content),
            content: self.content.saturating_sub(other.content),
            tool_calls: self.tool_calls.saturating_sub(other.tool_calls),
            call_events: self.call_events.saturating_sub(other.call_events),
        }
    }
}

impl AddAssign for PartLengths {
    fn add_assign(&mut self, other: Self) {
        self.reasoning_content += other.reasoning_content;
        self.content += other.content;
        self.tool_calls += other.tool_calls;
        self.call_events += other.call_events;
    }
}

/// A model's call of a tool. With serde it is as in OpenAI's messages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "WireCall", from = "WireCall")]
#[non_exhaustive]
pub struct ToolCall {
    /// Tells it from the chat's other calls.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// A JSON object.
    pub arguments: String,
}

impl ToolCall {
    /// Describes a call.
    pub fn new(
        id: impl Into<String>,
        name: impl Into<String>,
        arguments: impl Into<String>,
    ) -> Self {
        Self {
            id: id.into(),
            name: name.into(),
            arguments: arguments.into(),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename = "function")]
struct WireCall {
    id: String,
    function: WireFunction,
}

#[derive(Serialize, Deserialize)]
struct WireFunction {
    name: String,
    arguments: String,
}

impl From<ToolCall> for WireCall {
    fn from(call: ToolCall) -> Self {
        Self {
            id: call.id,
            function: WireFunction {
                name: call.name,
                arguments: call.arguments,
            },
        }
    }
}

impl From<WireCall> for ToolCall {
    fn from(call: WireCall) -> Self {
        Self::new(call.id, call.function.name, call.function.arguments)
    }
}
