//! A response, and the events that build it.

use furcate_core::json::Json;
use furcate_core::random::fresh_seed;
use furcate_core::{Completion, Finish, Result, Token, ToolCall};
use furcate_engine::Event;
use serde_json::{Value, json};

use crate::openai::call::Call;
use crate::refusal::Refusal;
use crate::service::{Service, now};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Reasoning,
    Message,
}

pub(super) struct Output {
    pub response: Value,
    /// Those that are not sent yet.
    pub events: Vec<Value>,
    sequence: usize,
    /// The item whose text is growing.
    open: Option<(Kind, String)>,
    suffix: String,
    end_of_thought: Option<Token>,
}

impl Kind {
    fn part_type(self) -> &'static str {
        if self == Self::Reasoning {
            "reasoning_text"
        } else {
            "output_text"
        }
    }

    fn part(self, text: &str) -> Value {
        match self {
            Self::Reasoning => json!({"type": self.part_type(), "text": text}),
            Self::Message => {
                json!({"type": self.part_type(), "text": text, "annotations": [], "logprobs": []})
            }
        }
    }

    fn item(self, content: Value) -> Value {
        match self {
            Self::Reasoning => json!({"type": "reasoning", "summary": [], "content": content}),
            Self::Message => json!({"type": "message", "role": "assistant", "content": content}),
        }
    }
}

impl Output {
    pub fn new(service: &Service, call: &Call, request: &Json) -> Result<Self> {
        let (suffix, sampling) = (
            format!("{:08x}{:08x}", fresh_seed(), fresh_seed()),
            &call.settings.sampling,
        );
        let mut response = json!({
            "id": format!("resp_{suffix}"),
            "object": "response",
            "created_at": now(),
            "model": service.model_name,
            "status": "in_progress",
            "error": null,
            "incomplete_details": null,
            "output": [],
            "usage": null,
            "store": false,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "parallel_tool_calls": call.settings.structure.parallel_tool_calls,
            "tool_choice": "auto",
            "tools": [],
        });
        for key in [
            "tool_choice",
            "tools",
            "instructions",
            "max_output_tokens",
            "metadata",
            "reasoning",
            "text",
        ] {
            if let Some(value) = request.optional(key, |value| value.to("JSON"))? {
                response[key] = value;
            }
        }
        let end_of_thought = service.context().tokenizer().token_id("</think>");
        let mut output = Self {
            response,
            events: Vec::new(),
            sequence: 0,
            open: None,
            suffix,
            end_of_thought,
        };
        ["created", "in_progress"]
            .into_iter()
            .for_each(|name| output.announce(name));
        Ok(output)
    }

    pub fn is_done(&self) -> bool {
        self.response["status"] != "in_progress"
    }

    pub fn take(&mut self, event: Event) {
        match event {
            Event::Piece(piece) => {
                self.write(Kind::Reasoning, &piece.parts.reasoning_content);
                self.write(Kind::Message, &piece.parts.content);
                piece
                    .parts
                    .tool_calls
                    .iter()
                    .for_each(|call| self.call(call));
            }
            Event::Done(completion) => self.finish(&completion),
            _ => {}
        }
    }

    pub fn fail(&mut self, refusal: &Refusal) {
        self.response["status"] = "failed".into();
        self.response["error"] =
            json!({"code": "server_error", "message": refusal.openai()["message"]});
        self.announce("failed");
    }

    fn finish(&mut self, done: &Completion) {
        let status = if done.finish == Finish::Length {
            "incomplete"
        } else {
            "completed"
        };
        if self.open.is_none() && self.index() == 0 {
            self.begin(Kind::Message);
        }
        self.close(status);
        let thought = done
            .tokens
            .iter()
            .take_while(|&&token| Some(token) != self.end_of_thought)
            .count();
        self.response["status"] = status.into();
        self.response["incomplete_details"] =
            json!((done.finish == Finish::Length).then(|| json!({"reason": "max_output_tokens"})));
        self.response["usage"] = json!({
            "input_tokens": done.prompt_tokens,
            "input_tokens_details": {"cached_tokens": done.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": done.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": done.reasoning_content.as_ref().map_or(0, |_| thought)},
            "total_tokens": done.prompt_tokens + done.completion_tokens,
        });
        self.announce(status);
    }

    fn write(&mut self, kind: Kind, text: &str) {
        if text.is_empty() {
            return;
        } else if self.open.as_ref().is_none_or(|(open, _)| *open != kind) {
            self.close("completed");
            self.begin(kind);
        }
        self.open.iter_mut().for_each(|(_, all)| all.push_str(text));
        self.emit(
            &format!("{}.delta", kind.part_type()),
            json!({"content_index": 0, "delta": text, "logprobs": []}),
        );
    }

    fn begin(&mut self, kind: Kind) {
        self.item("in_progress", kind.item(json!([])));
        self.emit(
            "content_part.added",
            json!({"content_index": 0, "part": kind.part("")}),
        );
        self.open = Some((kind, String::new()));
    }

    fn close(&mut self, status: &str) {
        let Some((kind, text)) = self.open.take() else {
            return;
        };
        self.emit(
            &format!("{}.done", kind.part_type()),
            json!({"content_index": 0, "text": text, "logprobs": []}),
        );
        self.emit(
            "content_part.done",
            json!({"content_index": 0, "part": kind.part(&text)}),
        );
        self.item(status, kind.item(json!([kind.part(&text)])));
    }

    fn call(
        &mut self,
        ToolCall {
            id,
            name,
            arguments,
            ..
        }: &ToolCall,
    ) {
        let item = |arguments: &str| json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments});
        self.close("completed");
        self.item("in_progress", item(""));
        self.emit("function_call_arguments.delta", json!({"delta": arguments}));
        self.emit(
            "function_call_arguments.done",
            json!({"name": name, "arguments": arguments}),
        );
        self.item("completed", item(arguments));
    }

    /// Announces the item that is under way, or ends it.
    fn item(&mut self, status: &str, mut item: Value) {
        (item["id"], item["status"]) = (self.item_id().into(), status.into());
        let is_done = status != "in_progress";
        let fields = json!({"output_index": self.index(), "item": item});
        self.send(
            if is_done {
                "output_item.done"
            } else {
                "output_item.added"
            },
            fields,
        );
        if let Some(output) = self.response["output"].as_array_mut().filter(|_| is_done) {
            output.push(item);
        }
    }

    fn index(&self) -> usize {
        self.response["output"].as_array().map_or(0, Vec::len)
    }

    fn item_id(&self) -> String {
        format!("item_{}_{}", self.suffix, self.index())
    }

    /// An event about the item that is under way.
    fn emit(&mut self, name: &str, mut fields: Value) {
        (fields["item_id"], fields["output_index"]) = (self.item_id().into(), self.index().into());
        self.send(name, fields);
    }

    fn announce(&mut self, name: &str) {
        self.send(name, json!({"response": self.response}));
    }

    fn send(&mut self, name: &str, mut fields: Value) {
        (fields["type"], fields["sequence_number"]) =
            (format!("response.{name}").into(), self.sequence.into());
        self.sequence += 1;
        self.events.push(fields);
    }
}
