//! The objects that `/v1/responses` writes: a response, its items, and the events of a stream.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::wire::EmptyList;

/// An item of text has one part here.
pub(super) const CONTENT_INDEX: usize = 0;

#[derive(Serialize)]
pub(super) struct ResponseObject {
    pub id: String,
    pub object: &'static str,
    pub created_at: u64,
    pub model: String,
    pub status: Status,
    pub error: Option<ResponseError>,
    pub incomplete_details: Option<IncompleteDetails>,
    /// The items that are finished.
    pub output: Vec<OutputItem>,
    pub usage: Option<ResponseUsage>,
    pub store: bool,
    pub temperature: f64,
    pub top_p: f64,
    pub parallel_tool_calls: bool,
    #[serde(flatten)]
    pub echoed: EchoedParameters,
}

/// The parameters that a response repeats from its request.
#[derive(Deserialize, Serialize)]
#[serde(default)]
pub(super) struct EchoedParameters {
    tool_choice: Value,
    tools: Value,
    #[serde(skip_serializing_if = "Value::is_null")]
    instructions: Value,
    #[serde(skip_serializing_if = "Value::is_null")]
    max_output_tokens: Value,
    #[serde(skip_serializing_if = "Value::is_null")]
    metadata: Value,
    #[serde(skip_serializing_if = "Value::is_null")]
    previous_response_id: Value,
    #[serde(skip_serializing_if = "Value::is_null")]
    reasoning: Value,
    #[serde(skip_serializing_if = "Value::is_null")]
    text: Value,
}

impl Default for EchoedParameters {
    fn default() -> Self {
        Self {
            tool_choice: "auto".into(),
            tools: Value::Array(Vec::new()),
            instructions: Value::Null,
            max_output_tokens: Value::Null,
            metadata: Value::Null,
            previous_response_id: Value::Null,
            reasoning: Value::Null,
            text: Value::Null,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    InProgress,
    Completed,
    Incomplete,
    Failed,
}

#[derive(Serialize)]
pub(super) struct ResponseError {
    pub code: &'static str,
    pub message: String,
}

#[derive(Serialize)]
pub(super) struct IncompleteDetails {
    pub reason: &'static str,
}

#[derive(Serialize)]
pub(super) struct OutputItem {
    #[serde(flatten)]
    pub body: ItemBody,
    pub id: String,
    pub status: Status,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum ItemBody {
    Reasoning {
        summary: EmptyList,
        content: Vec<ContentPart>,
    },
    Message {
        role: &'static str,
        content: Vec<ContentPart>,
    },
    FunctionCall {
        call_id: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        namespace: Option<String>,
        name: String,
        arguments: String,
    },
    CustomToolCall {
        call_id: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        namespace: Option<String>,
        name: String,
        input: String,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum ContentPart {
    ReasoningText {
        text: String,
    },
    OutputText {
        text: String,
        annotations: EmptyList,
        logprobs: EmptyList,
    },
}

/// `/v1/decisions` reports its usage in the same form.
#[derive(Serialize)]
pub(crate) struct ResponseUsage {
    input_tokens: usize,
    input_tokens_details: InputTokensDetails,
    output_tokens: usize,
    output_tokens_details: OutputTokensDetails,
    total_tokens: usize,
}

#[derive(Serialize)]
struct InputTokensDetails {
    cached_tokens: usize,
    cache_write_tokens: usize,
}

#[derive(Serialize)]
struct OutputTokensDetails {
    reasoning_tokens: usize,
}

impl ResponseUsage {
    /// The usage of a request that generated nothing.
    pub fn of_input(input_tokens: usize, cached_tokens: usize) -> Self {
        Self {
            input_tokens,
            input_tokens_details: InputTokensDetails {
                cached_tokens,
                cache_write_tokens: 0,
            },
            output_tokens: 0,
            output_tokens_details: OutputTokensDetails {
                reasoning_tokens: 0,
            },
            total_tokens: input_tokens,
        }
    }

    pub fn with_output(self, output_tokens: usize, reasoning_tokens: usize) -> Self {
        Self {
            output_tokens,
            output_tokens_details: OutputTokensDetails { reasoning_tokens },
            total_tokens: self.input_tokens + output_tokens,
            ..self
        }
    }
}

#[derive(Serialize)]
pub(super) struct StreamEvent<'a> {
    #[serde(flatten)]
    pub body: EventBody<'a>,
    pub r#type: &'a str,
    pub sequence_number: usize,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum EventBody<'a> {
    /// The response starts or ends.
    Response { response: &'a ResponseObject },
    /// An item starts or ends.
    Item {
        output_index: usize,
        item: &'a OutputItem,
    },
    /// The item that is under way changes.
    Update {
        #[serde(flatten)]
        update: ItemUpdate<'a>,
        item_id: &'a str,
        output_index: usize,
    },
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum ItemUpdate<'a> {
    Part {
        content_index: usize,
        part: &'a ContentPart,
    },
    TextDelta {
        content_index: usize,
        delta: &'a str,
        logprobs: EmptyList,
    },
    TextDone {
        content_index: usize,
        text: &'a str,
        logprobs: EmptyList,
    },
    CallDelta {
        delta: &'a str,
    },
    ArgumentsDone {
        name: &'a str,
        arguments: &'a str,
    },
    InputDone {
        input: &'a str,
    },
}

impl<'a> ItemUpdate<'a> {
    pub fn part(part: &'a ContentPart) -> Self {
        Self::Part {
            content_index: CONTENT_INDEX,
            part,
        }
    }
}
