//! The parameters that OpenAI's routes share, and those that each route takes.

use std::borrow::Cow;

use furcate_core::json::Json;
use furcate_core::{Error, ErrorKind, Result};
use serde::Deserialize;

use crate::wire;

/// What every route reads.
const COMMON: [&str; 19] = [
    "max_tokens",
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
    "logit_bias",
    "seed",
    "stop",
    "ignore_eos",
    "response_format",
    "regex",
    "choices",
    "n",
    "logprobs",
    "stream",
    "stream_options",
];
/// What every route takes and ignores.
const IGNORED: [&str; 11] = [
    "model",
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
    "verbosity",
    "prediction",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
];
/// What the routes for chats read besides.
pub(super) const CHAT: [&str; 11] = [
    "messages",
    "max_completion_tokens",
    "top_logprobs",
    "chat_template_kwargs",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "reasoning_effort",
    "reasoning_budget",
    "continue_final_message",
    "add_generation_prompt",
];
/// A route that lacks one of these parameters still takes this value, which asks for nothing.
const NO_OP_VALUES: [(&str, &str); 8] = [
    ("best_of", "1"),
    ("suffix", r#""""#),
    ("tools", "[]"),
    ("functions", "[]"),
    ("tool_choice", r#""none""#),
    ("tool_choice", r#""auto""#),
    ("function_call", r#""none""#),
    ("modalities", r#"["text"]"#),
];

/// Refuses a parameter that is not implemented. `route_takes` knows those beyond the common ones.
pub(super) fn refuse_unimplemented(
    json: &Json,
    route_takes: fn(name: &str, value: &Json) -> bool,
) -> Result<()> {
    for (name, value) in json.as_object()? {
        let name = name.as_str();
        let is_taken = COMMON.contains(&name)
            || IGNORED.contains(&name)
            || route_takes(name, value)
            || *value == Json::Null
            || name.starts_with("x_")
            || is_listed(&NO_OP_VALUES, name, value);
        if !is_taken {
            let message = "this parameter is not implemented; leave it out";
            return Err(Error::new(ErrorKind::Unsupported, message).within(name));
        }
    }
    Ok(())
}

/// Whether `list`, of parameters and their values as JSON text, has this one.
pub(super) fn is_listed(list: &[(&str, &str)], name: &str, value: &Json) -> bool {
    list.iter()
        .any(|&(listed_name, text)| listed_name == name && value.to_string() == text)
}

/// OpenAI's seeds are signed, and the engine's are not. A negative seed keeps its bits.
pub(super) fn with_unsigned_seed(record: &Json) -> Cow<'_, Json> {
    if let Some(Json::Number(digits)) = record.get("seed")
        && let Ok(seed @ ..0) = digits.parse::<i64>()
        && let Json::Object(members) = record
    {
        let mut members = members.clone();
        members.retain(|(name, _)| name != "seed");
        let unsigned = Json::Number(seed.cast_unsigned().to_string());
        members.push(("seed".to_owned(), unsigned));
        return Cow::Owned(Json::Object(members));
    }
    Cow::Borrowed(record)
}

/// Whether the reply is streamed.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub(super) struct Streaming {
    pub stream: bool,
    pub stream_options: StreamOptions,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub(super) struct StreamOptions {
    /// Whether a last chunk has the usage.
    pub include_usage: bool,
}

impl Streaming {
    pub fn read(json: &Json) -> Result<Self> {
        wire::read(json)
    }
}
