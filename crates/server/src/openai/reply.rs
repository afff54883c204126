//! A reply in OpenAI's format, whole or in chunks.

use std::hash::{BuildHasher, RandomState};

use furcate_core::{Completion, Finish, Parts, Piece};
use furcate_engine::{Event, TaskContext};
use serde_json::{Value, json};

use super::call::{Call, Route};
use super::log_probs;
use crate::service::{Service, now};

pub(super) struct Reply {
    pub call: Call,
    context: TaskContext,
    model_name: String,
    id: String,
    created: u64,
    choices: Vec<Choice>,
}

#[derive(Clone, Default)]
struct Choice {
    has_begun: bool,
    offset: log_probs::Offset,
    /// The calls that were sent.
    calls: usize,
    done: Option<Completion>,
}

impl Reply {
    pub fn new(service: &Service, call: Call) -> Self {
        let prefix = if call.route == Route::Chat {
            "chatcmpl"
        } else {
            "cmpl"
        };
        let (id, choices) = (
            format!("{prefix}-{:016x}", RandomState::new().hash_one(())),
            vec![Choice::default(); call.prompts.len() * call.each],
        );
        Self {
            call,
            context: service.context().clone(),
            model_name: service.model_name.clone(),
            id,
            created: now(),
            choices,
        }
    }

    pub fn is_done(&self) -> bool {
        self.choices.iter().all(|choice| choice.done.is_some())
    }

    /// About how large the whole reply is.
    pub fn most_bytes(&self) -> usize {
        const BYTES_PER_TOKEN: usize = 4;
        const BYTES_PER_LOG_PROB: usize = 80;
        let listed = if self.call.log_probs {
            self.call.settings.detail.top + 1
        } else {
            0
        };
        let done = self.choices.iter().flat_map(|choice| &choice.done);
        let echoed = |done: &Completion| {
            if self.call.echo {
                done.prompt_tokens
            } else {
                0
            }
        };
        let tokens: usize = done.map(|done| echoed(done) + done.completion_tokens).sum();
        tokens * (BYTES_PER_TOKEN + listed * BYTES_PER_LOG_PROB)
    }

    pub fn collect(&mut self, index: usize, event: Event) {
        if let Event::Done(completion) = event {
            self.choices[index].done = Some(completion);
        }
    }

    pub fn whole(mut self) -> Value {
        let choices = (0..self.choices.len()).filter_map(|index| {
            let (done, mut all) = (self.choices[index].done.clone()?, Piece::default());
            all.parts = done.parts();
            (all.text, all.tokens, all.log_probs, all.predictions) =
                (done.text, done.tokens, done.log_probs, done.predictions);
            Some(self.choice(index, all))
        });
        let choices = choices.collect();
        self.envelope(choices, self.usage())
    }

    /// What is streamed for one event.
    pub fn chunks(&mut self, index: usize, event: Event) -> Vec<Value> {
        let piece = if let Event::Piece(piece) = event {
            piece
        } else {
            self.collect(index, event);
            Piece::default()
        };
        let choice = self.choice(index, piece);
        let usage = (self.call.stream_usage && self.is_done())
            .then(|| self.envelope(Vec::new(), self.usage()));
        [self.envelope(vec![choice], Value::Null)]
            .into_iter()
            .chain(usage)
            .collect()
    }

    fn choice(&mut self, index: usize, mut piece: Piece) -> Value {
        let (call, own, tokenizer) = (
            &self.call,
            &mut self.choices[index],
            self.context.tokenizer(),
        );
        let is_first = !std::mem::replace(&mut own.has_begun, true);
        let prompt = if call.echo && is_first {
            &call.prompts[index / call.each][..]
        } else {
            &[]
        };
        if call.prompt_only {
            (piece.text, piece.tokens) = Default::default();
        }
        let (text, places) = (
            tokenizer.decode(prompt).unwrap_or_default() + &piece.text,
            log_probs::places(prompt, &piece),
        );
        let finish = own.done.as_ref().map(|done| match done.finish {
            _ if call.prompt_only => json!(Finish::Length),
            Finish::Stop if !done.tool_calls.is_empty() => json!("tool_calls"),
            other => json!(other),
        });
        let mut choice = json!({"index": index, "logprobs": null, "finish_reason": finish});
        let Parts {
            reasoning_content: reasoning,
            content,
            tool_calls,
            ..
        } = &piece.parts;
        let mut message = json!({});
        if is_first {
            message = json!({"role": "assistant", "content": (call.stream || tool_calls.is_empty()).then_some("")});
        }
        for (key, text) in [("content", content), ("reasoning_content", reasoning)] {
            if !text.is_empty() {
                message[key] = json!(text);
            }
        }
        if !tool_calls.is_empty() {
            let calls = tool_calls.iter().zip(own.calls..).map(|(one, nth)| {
                let mut one = json!(one);
                // Two choices may both call.
                one["id"] = format!("{}_{index}", one["id"].as_str().unwrap_or_default()).into();
                if call.stream {
                    one["index"] = nth.into();
                }
                one
            });
            message["tool_calls"] = calls.collect();
            own.calls += tool_calls.len();
        }
        match (call.route, call.stream) {
            (Route::Completions, _) => choice["text"] = text.into(),
            (Route::Chat, false) => choice["message"] = message,
            (Route::Chat, true) => choice["delta"] = message,
        }
        if call.log_probs && !places.is_empty() {
            choice["logprobs"] = match call.route {
                Route::Completions => log_probs::of_completion(tokenizer, &places, &mut own.offset),
                Route::Chat => log_probs::of_chat(tokenizer, &places),
            };
        }
        choice
    }

    fn usage(&self) -> Value {
        let done = || self.choices.iter().flat_map(|choice| &choice.done);
        let prompt: usize = self.call.prompts.iter().map(Vec::len).sum();
        let cached: usize = done()
            .step_by(self.call.each)
            .map(|done| done.cached_tokens)
            .sum();
        let generated: usize = if self.call.prompt_only {
            0
        } else {
            done().map(|done| done.completion_tokens).sum()
        };
        json!({
            "prompt_tokens": prompt,
            "completion_tokens": generated,
            "total_tokens": prompt + generated,
            "prompt_tokens_details": {"cached_tokens": cached},
        })
    }

    fn envelope(&self, choices: Vec<Value>, usage: Value) -> Value {
        let object = match (self.call.route, self.call.stream) {
            (Route::Completions, _) => "text_completion",
            (Route::Chat, false) => "chat.completion",
            (Route::Chat, true) => "chat.completion.chunk",
        };
        let sampling = &self.call.settings.sampling;
        let mut envelope = json!({
            "id": self.id,
            "object": object,
            "created": self.created,
            "model": self.model_name,
        });
        envelope["choices"] = choices.into();
        envelope["usage"] = usage;
        if sampling.temperature > 0.0 {
            envelope["x_seed"] = sampling.seed.into();
        }
        envelope
    }
}
