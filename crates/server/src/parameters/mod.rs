//! A request's parameters, whatever its format, under the names that the libraries read.
//!
//! Clients send parameters of many engines and versions. One that is not known here is ignored. One
//! that is known to change the result, and is not implemented, is refused.

mod ignored;
mod refused;
mod spellings;

use furcate_core::json::Json;
use furcate_core::{Error, Result};

pub(crate) use self::ignored::IgnoredLog;

const CACHE_SALT: &str = "cache_salt";
const MAX_SALT_BYTES: usize = 1024;

/// The libraries read these on every route.
const SAMPLING: [&str; 15] = [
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
];
/// They read these for a chat.
const CHAT: [&str; 9] = [
    "chat_template_kwargs",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "thinking",
    "reasoning_effort",
    "reasoning_budget",
    "continue_final_message",
    "add_generation_prompt",
];
/// These are known to change nothing here, so the log does not name them.
const WITHOUT_EFFECT: [&str; 13] = [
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
    "cache_control",
    "stream_options",
];

/// What one route takes, beyond the settings of sampling.
pub(crate) struct RouteParameters {
    pub is_chat: bool,
    /// Those that the route reads itself.
    pub own: &'static [&'static str],
}

/// Settings in the form of a record of `furcate generate`.
#[derive(Default)]
pub(crate) struct Record(Vec<(String, Json)>);

impl Record {
    pub fn read(request: &Json, route: &RouteParameters, log: &IgnoredLog) -> Result<Self> {
        let mut record = Self::default();
        let mut respelt = Vec::new();
        for (name, value) in request.as_object()? {
            let name = name.as_str();
            if *value == Json::Null || route.own.contains(&name) {
                continue;
            }
            let within_field = |error: Error| error.within(name);
            if let Some(settings) = spellings::translate(name, value).map_err(within_field)? {
                respelt.extend(settings);
            } else if name == CACHE_SALT
                || SAMPLING.contains(&name)
                || (route.is_chat && CHAT.contains(&name))
            {
                record.set(name, value.clone());
            } else if refused::is_known(name) {
                refused::check(name, value).map_err(within_field)?;
            } else if !WITHOUT_EFFECT.contains(&name) && !name.starts_with("x_") {
                log.note("the parameter", name);
            }
        }
        // Our own spelling wins over any other.
        for (name, value) in respelt {
            if record.0.iter().all(|(given, _)| given != name) {
                record.set(name, value);
            }
        }
        Ok(record)
    }

    pub fn set(&mut self, name: &str, value: Json) {
        self.0.retain(|(given, _)| given != name);
        self.0.push((name.to_owned(), value));
    }

    pub fn into_json(self) -> Json {
        Json::Object(self.0)
    }
}

/// The salt that keeps a request's cached states from other tenants', if it has one.
pub(crate) fn cache_salt(request: &Json) -> Result<Option<&str>> {
    match request.get(CACHE_SALT) {
        None | Some(Json::Null) => Ok(None),
        Some(Json::String(salt)) if (1..=MAX_SALT_BYTES).contains(&salt.len()) => Ok(Some(salt)),
        Some(_) => {
            let message = format!("must be a string of 1 to {MAX_SALT_BYTES} bytes");
            Err(Error::input(message).within(CACHE_SALT))
        }
    }
}

pub(crate) fn object<const N: usize>(members: [(&str, Json); N]) -> Json {
    Json::Object(members.map(|(name, value)| (name.to_owned(), value)).into())
}

pub(crate) fn string(text: &str) -> Json {
    Json::String(text.to_owned())
}

/// The `response_format` for this schema.
pub(crate) fn schema_format(schema: Json) -> Json {
    let wrapper = object([("schema", schema)]);
    object([("type", string("json_schema")), ("json_schema", wrapper)])
}

/// A tool as the chat API has it, which is what templates were trained on.
pub(crate) fn function_tool(function: Json) -> Json {
    object([("type", string("function")), ("function", function)])
}
