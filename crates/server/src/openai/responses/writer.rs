//! Builds a response step by step, tells a stream of each step, and stores the result.

use std::sync::Arc;

use axum::response::sse;
use furcate_core::{Completion, Finish, Result, Token};

use super::objects::{
    EchoedParameters, EventBody, IncompleteDetails, ItemUpdate, ResponseError, ResponseObject,
    ResponseUsage, Status, StreamEvent,
};
use super::open_item::{ItemKind, OpenItem};
use super::request::Turn;
use crate::error::ApiError;
use crate::generation::{ChoiceEvent, Generation, ItemWriter, Step, StreamWriter};
use crate::service::Service;
use crate::store::Store;
use crate::wire::{secret_id, to_json, unix_seconds};

pub(super) struct ResponseWriter {
    response: ResponseObject,
    turn: Turn,
    store: Arc<Store>,
    open_item: Option<OpenItem>,
    end_of_reasoning: Option<Token>,
    events: EventQueue,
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
        turn: Turn,
        echoed: EchoedParameters,
    ) -> Self {
        let request = &generation.request;
        let response = ResponseObject {
            id: secret_id("resp"),
            object: "response",
            created_at: unix_seconds(),
            model: service.model_name.clone(),
            status: Status::InProgress,
            error: None,
            incomplete_details: None,
            output: Vec::new(),
            usage: None,
            store: turn.stored_history.is_some(),
            temperature: request.sampling.temperature.into(),
            top_p: request.sampling.top_p.into(),
            parallel_tool_calls: request.structure.parallel_tool_calls,
            echoed,
        };
        let mut writer = Self {
            response,
            store: service.store.clone(),
            open_item: None,
            end_of_reasoning: service.context().tokenizer().token_id("</think>"),
            events: EventQueue {
                is_streamed: turn.is_streamed,
                unsent: Vec::new(),
                next_sequence_number: 0,
            },
            turn,
        };
        writer.send_response("response.created");
        writer.send_response("response.in_progress");
        writer
    }

    pub fn is_streamed(&self) -> bool {
        self.events.is_streamed
    }

    pub fn response(&self) -> &ResponseObject {
        &self.response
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

    fn add_text(&mut self, kind: ItemKind, text: &str) {
        if self.open_item.as_ref().is_none_or(|item| item.kind != kind) {
            self.open(kind);
        }
        self.append(text);
    }

    fn open(&mut self, kind: ItemKind) {
        self.close(Status::Completed);
        let item = OpenItem::new(kind);
        let output_index = self.response.output.len();
        let added = EventBody::Item {
            output_index,
            item: &item.empty(),
        };
        self.events.push("response.output_item.added", added);
        if let Some(part) = &item.part() {
            let update = ItemUpdate::part(part);
            self.events.push_update(
                "response.content_part.added",
                update,
                &item.id,
                output_index,
            );
        }
        self.open_item = Some(item);
    }

    fn append(&mut self, text: &str) {
        let Some(item) = &mut self.open_item else {
            return;
        };
        let delta = item.append(text);
        if !delta.is_empty() {
            let (name, update) = item.delta_event(&delta);
            self.events
                .push_update(name, update, &item.id, self.response.output.len());
        }
    }

    fn close(&mut self, status: Status) {
        let Some(item) = self.open_item.take() else {
            return;
        };
        let output_index = self.response.output.len();
        // Agents run a call as soon as its item is done, so one that was cut off never is.
        if item.is_unfinished_call() {
            self.response.output.push(item.output(Status::Incomplete));
            return;
        }
        let (name, update) = item.done_event();
        self.events
            .push_update(name, update, &item.id, output_index);
        if let Some(part) = &item.part() {
            let update = ItemUpdate::part(part);
            self.events
                .push_update("response.content_part.done", update, &item.id, output_index);
        }
        let output = item.output(status);
        if let Some(history) = &mut self.turn.stored_history {
            let stored = Arc::new(item.into_stored());
            self.store.insert(&output.id, vec![stored.clone()]);
            history.push(stored);
        }
        let done = EventBody::Item {
            output_index,
            item: &output,
        };
        self.events.push("response.output_item.done", done);
        self.response.output.push(output);
    }

    fn send_response(&mut self, name: &str) {
        let response = &self.response;
        self.events.push(name, EventBody::Response { response });
    }
}

impl ItemWriter for ResponseWriter {
    fn step(&mut self, step: Step) {
        match step {
            Step::Reasoning(text) => self.add_text(ItemKind::Reasoning, &text),
            Step::Content(text) => self.add_text(ItemKind::Message, &text),
            Step::CallStart { id, name } => {
                let tool = self
                    .turn
                    .tools
                    .find(&name)
                    .expect("only offered tools are called");
                self.open(ItemKind::call(id, tool));
            }
            Step::Arguments(text) => self.append(&text),
            Step::CallEnd => {
                if let Some(item) = &mut self.open_item {
                    item.has_all_arguments = true;
                }
                self.close(Status::Completed);
            }
        }
    }

    fn finish(&mut self, completion: &Completion) {
        // A reply without any text still has one message.
        if self.open_item.is_none() && self.response.output.is_empty() {
            self.open(ItemKind::Message);
        }
        let (status, event) = if completion.finish == Finish::Length {
            self.response.incomplete_details = Some(IncompleteDetails {
                reason: "max_output_tokens",
            });
            (Status::Incomplete, "response.incomplete")
        } else {
            (Status::Completed, "response.completed")
        };
        self.close(status);
        self.response.status = status;
        self.response.usage = Some(self.usage(completion));
        if let Some(history) = self.turn.stored_history.take() {
            self.store.insert(&self.response.id, history);
        }
        self.send_response(event);
    }
}

impl StreamWriter for ResponseWriter {
    fn write(&mut self, event: ChoiceEvent) -> Result<()> {
        self.write_event(event.event)
    }

    fn fail(&mut self, error: &ApiError) {
        self.response.status = Status::Failed;
        self.response.error = Some(ResponseError {
            code: "server_error",
            message: error.message(),
        });
        self.send_response("response.failed");
    }

    fn keep_alive(&mut self) {
        self.send_response("response.in_progress");
    }

    fn take_events(&mut self) -> Vec<sse::Event> {
        std::mem::take(&mut self.events.unsent)
    }

    fn is_done(&self) -> bool {
        self.response.status != Status::InProgress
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

    fn push_update(&mut self, name: &str, update: ItemUpdate, item_id: &str, output_index: usize) {
        let body = EventBody::Update {
            update,
            item_id,
            output_index,
        };
        self.push(name, body);
    }
}
