//! Builds a message step by step, and tells a stream of each step.

use axum::response::sse;
use furcate_core::{Completion, Finish, Result};
use serde_json::value::RawValue;

use super::objects::{Block, Delta, Ending, Message, StopReason, StreamEvent, Usage};
use crate::error::{ApiError, ErrorFormat};
use crate::generation::{ChoiceEvent, Generation, ItemWriter, Step, StreamWriter};
use crate::service::Service;
use crate::wire::{secret_id, to_json};

/// Clients send a thought back only if it has a signature. Nothing here checks one.
const SIGNATURE: &str = "furcate";

pub(super) struct MessageWriter {
    /// Its blocks are those that have ended.
    message: Message,
    open_block: Option<Block>,
    /// The arguments of the call that is being written.
    arguments: String,
    is_done: bool,
    /// The events that are not sent yet. It is `None` unless the reply is streamed.
    events: Option<Vec<sse::Event>>,
}

impl MessageWriter {
    pub fn new(service: &Service, generation: &Generation, is_streamed: bool) -> Self {
        let message = Message {
            id: secret_id("msg"),
            r#type: "message",
            role: "assistant",
            model: service.model_name.clone(),
            content: Vec::new(),
            ending: Ending::default(),
            // How many of these the cache has is known only at the end.
            usage: Usage {
                input_tokens: generation.prompt_of(0).len(),
                ..Usage::default()
            },
        };
        let mut events = is_streamed.then(Vec::new);
        send(
            &mut events,
            &StreamEvent::MessageStart { message: &message },
        );
        Self {
            message,
            open_block: None,
            arguments: String::new(),
            is_done: false,
            events,
        }
    }

    pub fn is_streamed(&self) -> bool {
        self.events.is_some()
    }

    pub fn message(&self) -> &Message {
        &self.message
    }

    fn add_thinking(&mut self, more: &str) {
        if !matches!(self.open_block, Some(Block::Thinking { .. })) {
            self.open(Block::Thinking {
                thinking: String::new(),
                signature: "",
            });
        }
        if let Some(Block::Thinking { thinking, .. }) = &mut self.open_block {
            *thinking += more;
        }
        self.send_delta(Delta::Thinking { thinking: more });
    }

    fn add_text(&mut self, more: &str) {
        if !matches!(self.open_block, Some(Block::Text { .. })) {
            self.open(Block::Text {
                text: String::new(),
            });
        }
        if let Some(Block::Text { text }) = &mut self.open_block {
            *text += more;
        }
        self.send_delta(Delta::Text { text: more });
    }

    fn end_call(&mut self) {
        if let Some(Block::ToolUse { input, .. }) = &mut self.open_block {
            *input = raw_json(std::mem::take(&mut self.arguments));
        }
        self.close();
    }

    fn open(&mut self, block: Block) {
        self.close();
        let start = StreamEvent::ContentBlockStart {
            index: self.message.content.len(),
            content_block: &block,
        };
        send(&mut self.events, &start);
        self.open_block = Some(block);
    }

    fn close(&mut self) {
        let Some(mut block) = self.open_block.take() else {
            return;
        };
        if let Block::Thinking { signature, .. } = &mut block {
            *signature = SIGNATURE;
            self.send_delta(Delta::Signature { signature });
        }
        let index = self.message.content.len();
        send(&mut self.events, &StreamEvent::ContentBlockStop { index });
        self.message.content.push(block);
    }

    fn send_delta(&mut self, delta: Delta) {
        let index = self.message.content.len();
        send(
            &mut self.events,
            &StreamEvent::ContentBlockDelta { index, delta },
        );
    }
}

impl ItemWriter for MessageWriter {
    fn step(&mut self, step: Step) {
        match step {
            Step::Reasoning(text) => self.add_thinking(&text),
            Step::Content(text) => self.add_text(&text),
            Step::CallStart { id, name } => {
                let input = raw_json("{}".to_owned());
                self.open(Block::ToolUse { id, name, input });
            }
            Step::Arguments(text) => {
                self.arguments += &text;
                self.send_delta(Delta::InputJson {
                    partial_json: &text,
                });
            }
            Step::CallEnd => self.end_call(),
        }
    }

    fn finish(&mut self, completion: &Completion) {
        // A reply without any text still has one block.
        if self.open_block.is_none() && self.message.content.is_empty() {
            self.add_text("");
        }
        self.close();
        self.message.ending = ending(completion);
        self.message.usage = Usage {
            input_tokens: completion.prompt_tokens - completion.cached_tokens,
            cache_read_input_tokens: completion.cached_tokens,
            cache_creation_input_tokens: 0,
            output_tokens: completion.completion_tokens,
        };
        let last_delta = StreamEvent::MessageDelta {
            delta: &self.message.ending,
            usage: &self.message.usage,
        };
        send(&mut self.events, &last_delta);
        send(&mut self.events, &StreamEvent::MessageStop);
        self.is_done = true;
    }
}

impl StreamWriter for MessageWriter {
    fn write(&mut self, event: ChoiceEvent) -> Result<()> {
        self.write_event(event.event)
    }

    fn fail(&mut self, error: &ApiError) {
        let data = to_json(&error.body(ErrorFormat::Anthropic));
        self.events
            .get_or_insert_default()
            .push(sse::Event::default().event("error").data(data));
        self.is_done = true;
    }

    fn keep_alive(&mut self) {
        send(&mut self.events, &StreamEvent::Ping);
    }

    fn take_events(&mut self) -> Vec<sse::Event> {
        self.events.as_mut().map(std::mem::take).unwrap_or_default()
    }

    fn is_done(&self) -> bool {
        self.is_done
    }
}

fn send(events: &mut Option<Vec<sse::Event>>, event: &StreamEvent) {
    if let Some(events) = events {
        events.push(
            sse::Event::default()
                .event(event.name())
                .data(to_json(event)),
        );
    }
}

fn raw_json(arguments: String) -> Box<RawValue> {
    RawValue::from_string(arguments).expect("a finished call's arguments are JSON")
}

fn ending(completion: &Completion) -> Ending {
    let mut stop_sequence = None;
    let reason = if completion.finish == Finish::Length {
        StopReason::MaxTokens
    } else if !completion.tool_calls.is_empty() {
        StopReason::ToolUse
    } else if completion.stop_string.is_some() {
        stop_sequence.clone_from(&completion.stop_string);
        StopReason::StopSequence
    } else {
        StopReason::EndTurn
    };
    Ending {
        stop_reason: Some(reason),
        stop_sequence,
    }
}
