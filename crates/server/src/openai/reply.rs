//! A reply from `/v1/completions` or `/v1/chat/completions`, whole or in chunks.

use axum::response::{Response, sse};
use furcate_core::random::fresh_seed;
use furcate_core::{Completion, Finish, Piece, Result};
use furcate_engine::TaskContext;
use serde::Serialize;

use super::log_probs::{self, LogProbs, TextOffset};
use super::message::{AssistantMessage, MessageWriter};
use super::streaming::Streaming;
use crate::error::{ApiError, ErrorFormat};
use crate::generation::{ChoiceEvent, Event, Generation, StreamWriter};
use crate::service::Service;
use crate::wire::{json_reply, to_json, unix_seconds};

const END_OF_STREAM: &str = "[DONE]";

/// Rough sizes in a reply, which only choose the lane that writes it.
const BYTES_PER_TOKEN: usize = 4;
const BYTES_PER_LOG_PROB: usize = 80;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    Completions,
    Chat,
}

/// A whole reply, or one chunk of a stream.
#[derive(Serialize)]
struct Envelope<'a> {
    id: &'a str,
    object: &'static str,
    created: u64,
    model: &'a str,
    choices: Vec<Choice>,
    usage: Option<Usage>,
    /// The seed that repeats the reply, if its tokens were sampled.
    #[serde(skip_serializing_if = "Option::is_none")]
    x_seed: Option<u64>,
}

#[derive(Serialize)]
struct Choice {
    index: usize,
    logprobs: Option<LogProbs>,
    finish_reason: Option<FinishReason>,
    #[serde(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum FinishReason {
    Stop,
    Length,
    ToolCalls,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Output {
    Text(String),
    Message(AssistantMessage),
    Delta(AssistantMessage),
}

#[derive(Serialize)]
struct Usage {
    prompt_tokens: usize,
    completion_tokens: usize,
    total_tokens: usize,
    prompt_tokens_details: PromptTokensDetails,
}

#[derive(Serialize)]
struct PromptTokensDetails {
    cached_tokens: usize,
}

/// Turns a generation's events into its reply.
pub(super) struct ReplyWriter {
    route: Route,
    generation: Generation,
    streaming: Streaming,
    context: TaskContext,
    model_name: String,
    id: String,
    created: u64,
    choices: Vec<ChoiceProgress>,
    /// The data of the stream's events that are not sent yet.
    unsent: Vec<String>,
    has_failed: bool,
}

/// How much of a choice has been written.
struct ChoiceProgress {
    has_started: bool,
    text_offset: TextOffset,
    message: MessageWriter,
    result: Option<Completion>,
}

impl ReplyWriter {
    pub fn new(
        service: &Service,
        route: Route,
        generation: Generation,
        streaming: Streaming,
    ) -> Self {
        let id_prefix = match route {
            Route::Completions => "cmpl",
            Route::Chat => "chatcmpl",
        };
        let new_choice = |index| ChoiceProgress {
            has_started: false,
            text_offset: TextOffset::default(),
            message: MessageWriter::new(index),
            result: None,
        };
        Self {
            route,
            choices: (0..generation.choice_count()).map(new_choice).collect(),
            unsent: Vec::new(),
            has_failed: false,
            generation,
            streaming,
            context: service.context().clone(),
            model_name: service.model_name.clone(),
            id: format!("{id_prefix}-{:08x}{:08x}", fresh_seed(), fresh_seed()),
            created: unix_seconds(),
        }
    }

    pub fn is_streamed(&self) -> bool {
        self.streaming.stream
    }

    /// A whole reply needs only the results, so this ignores a piece.
    pub fn keep_result(&mut self, event: ChoiceEvent) {
        if let Event::Done(completion) = event.event {
            self.choices[event.choice].result = Some(completion);
        }
    }

    /// About how large the whole reply is.
    pub fn approximate_bytes(&self) -> usize {
        let mut tokens = 0;
        for result in self.results() {
            tokens += result.completion_tokens;
            if self.generation.echo {
                tokens += result.prompt_tokens;
            }
        }
        let mut bytes_per_token = BYTES_PER_TOKEN;
        if self.generation.lists_log_probs {
            bytes_per_token += (1 + self.generation.request.detail.top) * BYTES_PER_LOG_PROB;
        }
        tokens * bytes_per_token
    }

    /// Call it once every choice has its result.
    pub fn whole_reply(mut self) -> Result<Response> {
        let mut choices = Vec::new();
        for index in 0..self.choices.len() {
            if let Some(result) = self.choices[index].result.clone() {
                choices.push(self.write_choice(index, as_one_piece(result))?);
            }
        }
        Ok(json_reply(&self.envelope(choices, Some(self.usage()))))
    }

    fn send(&mut self, choices: Vec<Choice>, usage: Option<Usage>) {
        self.unsent.push(to_json(&self.envelope(choices, usage)));
    }

    fn results(&self) -> impl Iterator<Item = &Completion> {
        self.choices.iter().flat_map(|choice| &choice.result)
    }

    fn write_choice(&mut self, index: usize, mut piece: Piece) -> Result<Choice> {
        if self.generation.is_prompt_only {
            piece.text.clear();
            piece.tokens.clear();
        }
        let tokenizer = self.context.tokenizer();
        let progress = &mut self.choices[index];
        let echoed_prompt = if self.generation.echo && !progress.has_started {
            self.generation.prompt_of(index)
        } else {
            &[]
        };

        let positions = log_probs::positions(echoed_prompt, &piece);
        let logprobs = match self.route {
            _ if !self.generation.lists_log_probs || positions.is_empty() => None,
            Route::Completions => {
                let offset = &mut progress.text_offset;
                Some(LogProbs::of_completion(tokenizer, &positions, offset))
            }
            Route::Chat => Some(LogProbs::of_chat(tokenizer, &positions)),
        };
        let output = match self.route {
            Route::Completions => {
                let echoed_text = tokenizer.decode(echoed_prompt).unwrap_or_default();
                Output::Text(echoed_text + &piece.text)
            }
            Route::Chat if self.streaming.stream => {
                Output::Delta(progress.message.delta(piece.parts)?)
            }
            Route::Chat => Output::Message(progress.message.whole(piece.parts)),
        };
        progress.has_started = true;
        Ok(Choice {
            index,
            logprobs,
            finish_reason: self.finish_reason(index),
            output,
        })
    }

    /// `None` while the choice goes on.
    fn finish_reason(&self, index: usize) -> Option<FinishReason> {
        let result = self.choices[index].result.as_ref()?;
        if self.generation.is_prompt_only || result.finish != Finish::Stop {
            Some(FinishReason::Length)
        } else if result.tool_calls.is_empty() {
            Some(FinishReason::Stop)
        } else {
            Some(FinishReason::ToolCalls)
        }
    }

    /// A prompt counts once, however many choices it has.
    fn usage(&self) -> Usage {
        let prompt_tokens: usize = self.generation.prompts.iter().map(Vec::len).sum();
        let first_choices = self.results().step_by(self.generation.choices_per_prompt);
        let cached_tokens = first_choices.map(|result| result.cached_tokens).sum();
        let completion_tokens = if self.generation.is_prompt_only {
            0
        } else {
            self.results().map(|result| result.completion_tokens).sum()
        };
        Usage {
            prompt_tokens,
            completion_tokens,
            total_tokens: prompt_tokens + completion_tokens,
            prompt_tokens_details: PromptTokensDetails { cached_tokens },
        }
    }

    fn envelope(&self, choices: Vec<Choice>, usage: Option<Usage>) -> Envelope<'_> {
        let object = match self.route {
            Route::Completions => "text_completion",
            Route::Chat if self.is_streamed() => "chat.completion.chunk",
            Route::Chat => "chat.completion",
        };
        let is_sampled = self.generation.request.sampling.temperature > 0.0;
        Envelope {
            id: &self.id,
            object,
            created: self.created,
            model: &self.model_name,
            choices,
            usage,
            x_seed: is_sampled.then_some(self.generation.first_seed),
        }
    }
}

impl StreamWriter for ReplyWriter {
    fn write(&mut self, ChoiceEvent { choice, event }: ChoiceEvent) -> Result<()> {
        let piece = match event {
            Event::Piece(piece) => piece,
            Event::Done(completion) => {
                self.choices[choice].result = Some(completion);
                Piece::default()
            }
        };
        let choice = self.write_choice(choice, piece)?;
        self.send(vec![choice], None);
        if self.is_done() {
            if self.streaming.stream_options.include_usage {
                self.send(Vec::new(), Some(self.usage()));
            }
            self.unsent.push(END_OF_STREAM.to_owned());
        }
        Ok(())
    }

    fn fail(&mut self, error: &ApiError) {
        self.unsent.push(to_json(&error.body(ErrorFormat::OpenAi)));
        self.unsent.push(END_OF_STREAM.to_owned());
        self.has_failed = true;
    }

    fn keep_alive(&mut self) {
        let unfinished = self
            .choices
            .iter()
            .position(|choice| choice.result.is_none());
        let index = unfinished.unwrap_or_default();
        let output = match self.route {
            Route::Completions => Output::Text(String::new()),
            Route::Chat => Output::Delta(self.choices[index].message.empty_delta()),
        };
        let choice = Choice {
            index,
            logprobs: None,
            finish_reason: None,
            output,
        };
        self.send(vec![choice], None);
    }

    fn take_events(&mut self) -> Vec<sse::Event> {
        let lines = self.unsent.drain(..);
        lines.map(|line| sse::Event::default().data(line)).collect()
    }

    fn is_done(&self) -> bool {
        self.has_failed || self.choices.iter().all(|choice| choice.result.is_some())
    }
}

fn as_one_piece(result: Completion) -> Piece {
    let mut piece = Piece::default();
    piece.parts = result.parts();
    piece.text = result.text;
    piece.tokens = result.tokens;
    piece.log_probs = result.log_probs;
    piece.predictions = result.predictions;
    piece
}
