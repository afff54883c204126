//! Builds a response from a generation's events, and tells a stream of each step.

use axum::response::sse;
use furcate_core::random::fresh_seed;
use furcate_core::{Completion, Finish, Token, ToolCall};

use super::objects::{
    ContentPart, EchoedParameters, EventBody, IncompleteDetails, ItemBody, ItemUpdate, OutputItem,
    ResponseError, ResponseObject, ResponseUsage, Status, StreamEvent,
};
use crate::error::ApiError;
use crate::generation::{Event, Generation};
use crate::openai::parameters::Streaming;
use crate::service::Service;
use crate::wire::{to_json, unix_seconds};

/// An item of text has one part here.
const CONTENT_INDEX: usize = 0;

pub(super) struct ResponseWriter {
    response: ResponseObject,
    /// The item whose text is growing.
    open_item: Option<TextItem>,
    /// The random part of the ids of the response and its items.
    id_suffix: String,
    end_of_reasoning: Option<Token>,
    events: EventQueue,
}

struct TextItem {
    kind: TextKind,
    text: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum TextKind {
    Reasoning,
    Message,
}

/// The events that are not sent yet. It stays empty unless the reply is streamed.
struct EventQueue {
    is_streamed: bool,
    unsent: Vec<sse::Event>,
    next_sequence_number: usize,
}

impl ResponseWriter {
    pub fn new(
        service: &Service,
        generation: &Generation,
        echoed: EchoedParameters,
        streaming: Streaming,
    ) -> Self {
        let id_suffix = format!("{:08x}{:08x}", fresh_seed(), fresh_seed());
        let request = &generation.request;
        let response = ResponseObject {
            id: format!("resp_{id_suffix}"),
            object: "response",
            created_at: unix_seconds(),
            model: service.model_name.clone(),
            status: Status::InProgress,
            error: None,
            incomplete_details: None,
            output: Vec::new(),
            usage: None,
            store: false,
            temperature: request.sampling.temperature.into(),
            top_p: request.sampling.top_p.into(),
            parallel_tool_calls: request.structure.parallel_tool_calls,
            echoed,
        };
        let mut writer = Self {
            response,
            open_item: None,
            id_suffix,
            end_of_reasoning: service.context().tokenizer().token_id("</think>"),
            events: EventQueue {
                is_streamed: streaming.stream,
                unsent: Vec::new(),
                next_sequence_number: 0,
            },
        };
        writer.send_response("response.created");
        writer.send_response("response.in_progress");
        writer
    }

    pub fn is_streamed(&self) -> bool {
        self.events.is_streamed
    }

    pub fn is_done(&self) -> bool {
        self.response.status != Status::InProgress
    }

    pub fn response(&self) -> &ResponseObject {
        &self.response
    }

    /// The stream's events since the last call.
    pub fn take_events(&mut self) -> Vec<sse::Event> {
        std::mem::take(&mut self.events.unsent)
    }

    pub fn write(&mut self, event: Event) {
        match event {
            Event::Piece(piece) => {
                self.write_text(TextKind::Reasoning, &piece.parts.reasoning_content);
                self.write_text(TextKind::Message, &piece.parts.content);
                for call in &piece.parts.tool_calls {
                    self.write_call(call);
                }
            }
            Event::Done(completion) => self.finish(&completion),
        }
    }

    pub fn fail(&mut self, error: &ApiError) {
        self.response.status = Status::Failed;
        self.response.error = Some(ResponseError {
            code: "server_error",
            message: error.message(),
        });
        self.send_response("response.failed");
    }

    fn finish(&mut self, completion: &Completion) {
        // A reply without any text still has one message.
        if self.open_item.is_none() && self.response.output.is_empty() {
            self.open_text(TextKind::Message);
        }
        self.response.usage = Some(self.usage(completion));
        if completion.finish == Finish::Length {
            self.close_text(Status::Incomplete);
            self.response.status = Status::Incomplete;
            self.response.incomplete_details = Some(IncompleteDetails {
                reason: "max_output_tokens",
            });
            self.send_response("response.incomplete");
        } else {
            self.close_text(Status::Completed);
            self.response.status = Status::Completed;
            self.send_response("response.completed");
        }
    }

    fn usage(&self, completion: &Completion) -> ResponseUsage {
        let mut reasoning_tokens = 0;
        if completion.reasoning_content.is_some() {
            let is_reasoning = |token: &&Token| Some(**token) != self.end_of_reasoning;
            reasoning_tokens = completion.tokens.iter().take_while(is_reasoning).count();
        }
        ResponseUsage::of_input(completion.prompt_tokens, completion.cached_tokens)
            .with_output(completion.completion_tokens, reasoning_tokens)
    }

    fn write_text(&mut self, kind: TextKind, delta: &str) {
        if delta.is_empty() {
            return;
        }
        if self.open_item.as_ref().is_none_or(|item| item.kind != kind) {
            self.close_text(Status::Completed);
            self.open_text(kind);
        }
        if let Some(item) = &mut self.open_item {
            item.text += delta;
        }
        let update = ItemUpdate::TextDelta {
            content_index: CONTENT_INDEX,
            delta,
            logprobs: [],
        };
        self.send_update(kind.delta_event(), update);
    }

    fn open_text(&mut self, kind: TextKind) {
        self.start_item(kind.item(Vec::new()));
        self.send_part("response.content_part.added", &kind.part(String::new()));
        self.open_item = Some(TextItem {
            kind,
            text: String::new(),
        });
    }

    fn close_text(&mut self, status: Status) {
        let Some(TextItem { kind, text }) = self.open_item.take() else {
            return;
        };
        let update = ItemUpdate::TextDone {
            content_index: CONTENT_INDEX,
            text: &text,
            logprobs: [],
        };
        self.send_update(kind.done_event(), update);
        let part = kind.part(text);
        self.send_part("response.content_part.done", &part);
        self.finish_item(kind.item(vec![part]), status);
    }

    fn write_call(&mut self, call: &ToolCall) {
        let ToolCall {
            id,
            name,
            arguments,
            ..
        } = call;
        let item_with = |arguments: &str| ItemBody::FunctionCall {
            call_id: id.clone(),
            name: name.clone(),
            arguments: arguments.to_owned(),
        };
        self.close_text(Status::Completed);
        self.start_item(item_with(""));
        let delta = ItemUpdate::ArgumentsDelta { delta: arguments };
        self.send_update("response.function_call_arguments.delta", delta);
        let done = ItemUpdate::ArgumentsDone { name, arguments };
        self.send_update("response.function_call_arguments.done", done);
        self.finish_item(item_with(arguments), Status::Completed);
    }

    fn start_item(&mut self, body: ItemBody) {
        let item = OutputItem {
            body,
            id: self.item_id(),
            status: Status::InProgress,
        };
        self.send_item("response.output_item.added", &item);
    }

    fn finish_item(&mut self, body: ItemBody, status: Status) {
        let item = OutputItem {
            body,
            id: self.item_id(),
            status,
        };
        self.send_item("response.output_item.done", &item);
        self.response.output.push(item);
    }

    /// The index of the item that is under way.
    fn output_index(&self) -> usize {
        self.response.output.len()
    }

    fn item_id(&self) -> String {
        format!("item_{}_{}", self.id_suffix, self.output_index())
    }

    fn send_response(&mut self, name: &str) {
        let response = &self.response;
        self.events.push(name, EventBody::Response { response });
    }

    fn send_item(&mut self, name: &str, item: &OutputItem) {
        let output_index = self.output_index();
        self.events
            .push(name, EventBody::Item { output_index, item });
    }

    fn send_part(&mut self, name: &str, part: &ContentPart) {
        self.send_update(
            name,
            ItemUpdate::Part {
                content_index: CONTENT_INDEX,
                part,
            },
        );
    }

    fn send_update(&mut self, name: &str, update: ItemUpdate) {
        let body = EventBody::Update {
            update,
            item_id: self.item_id(),
            output_index: self.output_index(),
        };
        self.events.push(name, body);
    }
}

impl EventQueue {
    fn push(&mut self, name: &str, body: EventBody) {
        if !self.is_streamed {
            return;
        }
        let data = to_json(&StreamEvent {
            body,
            r#type: name,
            sequence_number: self.next_sequence_number,
        });
        self.unsent
            .push(sse::Event::default().event(name).data(data));
        self.next_sequence_number += 1;
    }
}

impl TextKind {
    fn delta_event(self) -> &'static str {
        match self {
            Self::Reasoning => "response.reasoning_text.delta",
            Self::Message => "response.output_text.delta",
        }
    }

    fn done_event(self) -> &'static str {
        match self {
            Self::Reasoning => "response.reasoning_text.done",
            Self::Message => "response.output_text.done",
        }
    }

    fn part(self, text: String) -> ContentPart {
        match self {
            Self::Reasoning => ContentPart::ReasoningText { text },
            Self::Message => ContentPart::OutputText {
                text,
                annotations: [],
                logprobs: [],
            },
        }
    }

    fn item(self, content: Vec<ContentPart>) -> ItemBody {
        match self {
            Self::Reasoning => ItemBody::Reasoning {
                summary: [],
                content,
            },
            Self::Message => ItemBody::Message {
                role: "assistant",
                content,
            },
        }
    }
}
