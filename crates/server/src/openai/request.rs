//! The requests to `/v1/completions` and `/v1/chat/completions`.
//!
//! The structs have the parameters that the server reads. Messages, prompts and the settings of
//! sampling are read by the libraries, so that the server and the CLI agree on them.

use furcate_core::json::Json;
use furcate_core::{Error, Input, Message, Result};
use serde::Deserialize;

use crate::generation::{Conversation, Generation, Settings};
use crate::parameters::{Record, RouteParameters};
use crate::service::Service;
use crate::wire::{self, Count, read_count};

/// The limit on the choices of all prompts together.
const MAX_CHOICES: usize = 1024;
/// OpenAI's limit on the tokens that are listed at one position.
const MAX_TOP_LOG_PROBS: usize = 20;

const COMPLETION_PARAMETERS: RouteParameters = RouteParameters {
    is_chat: false,
    own: &["prompt", "echo", "n", "logprobs", "stream"],
};
const CHAT_PARAMETERS: RouteParameters = RouteParameters {
    is_chat: true,
    own: &[
        "messages",
        "max_completion_tokens",
        "n",
        "logprobs",
        "top_logprobs",
        "stream",
    ],
};

#[derive(Deserialize)]
struct CompletionRequest {
    /// Its limit depends on the number of prompts.
    n: Option<Json>,
    logprobs: Option<Count<0, MAX_TOP_LOG_PROBS>>,
    #[serde(default)]
    echo: bool,
}

#[derive(Deserialize)]
struct ChatRequest {
    n: Option<Count<1, MAX_CHOICES>>,
    max_completion_tokens: Option<Count<1>>,
    #[serde(default)]
    logprobs: bool,
    top_logprobs: Option<Count<0, MAX_TOP_LOG_PROBS>>,
}

pub(super) fn read_completion(service: &Service, json: &Json) -> Result<Generation> {
    let record = Record::read(json, &COMPLETION_PARAMETERS, &service.ignored)?;
    let prompts = json.required("prompt", read_prompts)?;
    let request: CompletionRequest = wire::read(json)?;

    let mut settings = Settings::new(record);
    if let Some(n) = &request.n {
        let range = 1..=MAX_CHOICES / prompts.len();
        settings.choices_per_prompt = read_count(n, range).map_err(|error| error.within("n"))?;
    }
    settings.top_log_probs = request.logprobs.map(|count| count.0);
    settings.echo = request.echo;
    Generation::of_prompts(service, prompts, &settings)
}

/// A prompt is a string or an array of token ids, and the field has one or an array of them.
fn read_prompts(field: &Json) -> Result<Vec<Input>> {
    let prompt_count = match field {
        Json::Array(items) if !matches!(items.first(), None | Some(Json::Number(_))) => items.len(),
        _ => return Ok(vec![Input::from_json(field)?]),
    };
    if prompt_count > MAX_CHOICES {
        let message = format!("there are {prompt_count} prompts, and the limit is {MAX_CHOICES}");
        return Err(Error::limit(message));
    }
    field.each(Input::from_json)
}

pub(super) fn read_chat(service: &Service, json: &Json) -> Result<Generation> {
    let record = Record::read(json, &CHAT_PARAMETERS, &service.ignored)?;
    let messages = json.required("messages", |messages| messages.each(Message::from_json))?;
    let request: ChatRequest = wire::read(json)?;

    let mut settings = Settings::new(record);
    settings.choices_per_prompt = request.n.map_or(1, |count| count.0);
    settings.max_tokens = request.max_completion_tokens.map(|count| count.0);
    let top_log_probs = request.top_logprobs.map_or(0, |count| count.0);
    if request.logprobs {
        settings.top_log_probs = Some(top_log_probs);
    } else if top_log_probs > 0 {
        return Err(Error::input("this needs \"logprobs\": true").within("top_logprobs"));
    }
    Generation::of_conversation(service, Conversation::new(messages, settings)?)
}
