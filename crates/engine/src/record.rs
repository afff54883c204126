//! A [`GenerateRequest`] as JSON: the record that `furcate generate` reads.
//!
//! Records are read field by field, because an absent setting takes a caller's default, and an
//! error says in plain words what its field should have been.

use std::collections::BTreeMap;

use furcate_core::json::{Json, deserialize_with};
use furcate_core::spelling::refuse_misspelt;
use furcate_core::{Chat, Error, Input, Message, Result, Sampling, StopRules, Token};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use crate::request::{GenerateRequest, Start};

/// The fields of a record that are read.
const FIELDS: [&str; 26] = [
    "prompt",
    "messages",
    "max_tokens",
    "temperature",
    "top_k",
    "top_p",
    "min_p",
    "repetition_penalty",
    "presence_penalty",
    "frequency_penalty",
    "logit_bias",
    "seed",
    "stop",
    "ignore_eos",
    "thinking",
    "reasoning_effort",
    "reasoning_budget",
    "chat_template_kwargs",
    "continue_final_message",
    "add_generation_prompt",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "response_format",
    "regex",
    "choices",
];

/// Other engines' names for those settings, each with ours. They are refused with a hint.
const FOREIGN_FIELDS: [(&str, &str); 18] = [
    ("max_new_tokens", "max_tokens"),
    ("max_completion_tokens", "max_tokens"),
    ("max_output_tokens", "max_tokens"),
    ("max_gen_toks", "max_tokens"),
    ("n_predict", "max_tokens"),
    ("num_predict", "max_tokens"),
    ("temp", "temperature"),
    ("do_sample", "temperature"),
    ("repeat_penalty", "repetition_penalty"),
    ("stop_sequences", "stop"),
    ("stop_strings", "stop"),
    ("random_seed", "seed"),
    ("enable_thinking", "thinking"),
    ("json_schema", "response_format"),
    ("guided_json", "response_format"),
    ("structured_outputs", "response_format"),
    ("guided_regex", "regex"),
    ("guided_choice", "choices"),
];

const NUMBER: &str = "a number";
const WHOLE_NUMBER: &str = "a whole number, 0 or more";

impl GenerateRequest {
    /// Reads a record with a `prompt` or `messages`. Settings that it lacks are taken from
    /// `defaults`, and other fields are ignored, unless they look like a misspelt setting.
    pub fn from_json(json: &Json, defaults: &Self) -> Result<Self> {
        refuse_misspelt(json, &FIELDS, &FOREIGN_FIELDS)?;
        let messages = json.optional("messages", |messages| messages.each(Message::from_json))?;
        let prompt = json.optional("prompt", Input::from_json)?;
        let mut request = defaults.clone();
        request.start = match (prompt, messages) {
            (Some(prompt), None) => Start::Prompt(prompt),
            (None, Some(messages)) => {
                let mut chat = match request.start {
                    Start::Chat(default_chat) => default_chat,
                    Start::Prompt(_) => Chat::default(),
                };
                chat.messages = messages;
                Start::Chat(chat.with_settings(json)?)
            }
            _ => return Err(Error::input("give either \"prompt\" or \"messages\"")),
        };
        request.with_settings(json)
    }

    /// Takes a record's settings of sampling, stopping and structure, and ignores its other fields.
    pub fn with_settings(mut self, json: &Json) -> Result<Self> {
        let Self { sampling, stop, .. } = &mut self;
        read(json, "temperature", NUMBER, &mut sampling.temperature)?;
        read(json, "top_p", NUMBER, &mut sampling.top_p)?;
        read(json, "min_p", NUMBER, &mut sampling.min_p)?;
        read(
            json,
            "repetition_penalty",
            NUMBER,
            &mut sampling.repetition_penalty,
        )?;
        read(
            json,
            "presence_penalty",
            NUMBER,
            &mut sampling.presence_penalty,
        )?;
        read(
            json,
            "frequency_penalty",
            NUMBER,
            &mut sampling.frequency_penalty,
        )?;
        if let Some(limit) = json.optional("top_k", parse_limit)? {
            sampling.top_k = limit.unwrap_or(0);
        }
        if let Some(limit) = json.optional("max_tokens", parse_limit)? {
            stop.max_tokens = limit.unwrap_or(usize::MAX);
        }
        let biases = "an object from token ids to numbers";
        read(json, "logit_bias", biases, &mut sampling.logit_bias)?;
        read(json, "seed", WHOLE_NUMBER, &mut sampling.seed)?;
        if let Some(strings) = json.optional("stop", parse_stop_strings)? {
            stop.strings = strings;
        }
        read(
            json,
            "ignore_eos",
            "true or false",
            &mut stop.ignore_end_tokens,
        )?;
        self.structure = self.structure.with_settings(json)?;
        Ok(self)
    }
}

/// Overwrites `setting` if the record has the field. `expected` describes it in an error.
fn read<T: DeserializeOwned>(
    json: &Json,
    field: &str,
    expected: &str,
    setting: &mut T,
) -> Result<()> {
    if let Some(value) = json.optional(field, |value| value.to(expected))? {
        *setting = value;
    }
    Ok(())
}

/// As in vLLM and llama.cpp, -1 stands for no limit.
fn parse_limit(value: &Json) -> Result<Option<usize>> {
    if let Ok(-1) = value.to::<i8>(WHOLE_NUMBER) {
        return Ok(None);
    }
    value.to(WHOLE_NUMBER).map(Some)
}

fn parse_stop_strings(value: &Json) -> Result<Vec<String>> {
    match value {
        Json::String(text) => Ok(vec![text.clone()]),
        _ => value.to("a string, or an array of strings"),
    }
}

impl<'de> Deserialize<'de> for GenerateRequest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_with(deserializer, |json| {
            let mut request = Self::from_json(json, &Self::prompt(""))?;
            read(
                json,
                "x_end_tokens",
                "token ids",
                &mut request.stop.end_tokens,
            )?;
            let detail = json.optional("x_detail", |pair| pair.to("[top, prompt]"))?;
            if let Some((top, prompt)) = detail {
                request.detail.top = top;
                request.detail.prompt = prompt;
            }
            Ok(request)
        })
    }
}

/// The record as it is written.
#[derive(Serialize)]
struct Record<'a> {
    #[serde(flatten)]
    start: StartFields<'a>,
    #[serde(flatten)]
    settings: SettingFields<'a>,
    #[serde(flatten)]
    structure: Map<String, Value>,
    /// This and the next are settings that only Rust callers have. They make a round trip whole.
    x_end_tokens: &'a [Token],
    x_detail: (usize, bool),
}

#[derive(Serialize)]
#[serde(untagged)]
enum StartFields<'a> {
    Prompt {
        prompt: &'a Input,
    },
    Chat {
        messages: &'a [Message],
        thinking: Option<bool>,
        tools: &'a [Value],
        #[serde(skip_serializing_if = "Map::is_empty")]
        chat_template_kwargs: &'a Map<String, Value>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        continue_final_message: bool,
    },
}

#[derive(Serialize)]
struct SettingFields<'a> {
    temperature: f32,
    top_k: usize,
    top_p: f32,
    min_p: f32,
    repetition_penalty: f32,
    presence_penalty: f32,
    frequency_penalty: f32,
    #[serde(skip_serializing_if = "Option::is_none")]
    seed: Option<u64>,
    max_tokens: usize,
    stop: &'a [String],
    ignore_eos: bool,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    logit_bias: &'a BTreeMap<Token, f32>,
}

impl<'a> StartFields<'a> {
    fn new(start: &'a Start) -> Self {
        match start {
            Start::Prompt(prompt) => Self::Prompt { prompt },
            Start::Chat(chat) => Self::Chat {
                messages: &chat.messages,
                thinking: chat.thinking,
                tools: &chat.tools,
                chat_template_kwargs: &chat.variables,
                continue_final_message: chat.continue_final_message,
            },
        }
    }
}

impl<'a> SettingFields<'a> {
    fn new(sampling: &'a Sampling, stop: &'a StopRules) -> Self {
        Self {
            temperature: sampling.temperature,
            top_k: sampling.top_k,
            top_p: sampling.top_p,
            min_p: sampling.min_p,
            repetition_penalty: sampling.repetition_penalty,
            presence_penalty: sampling.presence_penalty,
            frequency_penalty: sampling.frequency_penalty,
            seed: sampling.seed,
            max_tokens: stop.max_tokens,
            stop: &stop.strings,
            ignore_eos: stop.ignore_end_tokens,
            logit_bias: &sampling.logit_bias,
        }
    }
}

impl Serialize for GenerateRequest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let record = Record {
            start: StartFields::new(&self.start),
            settings: SettingFields::new(&self.sampling, &self.stop),
            structure: self.structure.settings(),
            x_end_tokens: &self.stop.end_tokens,
            x_detail: (self.detail.top, self.detail.prompt),
        };
        record.serialize(serializer)
    }
}
