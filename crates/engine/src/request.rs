use furcate_core::json::{Json, deserialize_with};
use furcate_core::random::fresh_seed;
use furcate_core::spelling::refuse_misspelt;
use furcate_core::{Chat, Detail, Error, Input, Message, Result, Sampling, StopRules};
use furcate_structured::{Constraint, Structure};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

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

/// What other engines call those settings.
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

/// What generation continues.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Start {
    /// A raw prompt.
    Prompt(Input),
    /// A chat, through the checkpoint's template.
    Chat(Chat),
}

/// One prompt, and how to continue it. With serde it is a record of `furcate generate`, and one
/// that is read without a seed draws one.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct GenerateRequest {
    /// What is continued.
    pub start: Start,
    /// How tokens are picked.
    pub sampling: Sampling,
    /// When it ends. The checkpoint's end tokens are added to those here, and `usize::MAX` tokens
    /// stand for as many as the context and the memory hold.
    pub stop: StopRules,
    /// What the answer must be, whether it calls tools, and how long it may reason.
    pub structure: Structure,
    /// Which further log-probabilities are reported.
    pub detail: Detail,
    /// Tells a seed of 0 from none.
    wants_seed_zero: bool,
}

impl GenerateRequest {
    /// Continues a raw prompt, greedily.
    pub fn prompt(prompt: impl Into<Input>) -> Self {
        Self::new(Start::Prompt(prompt.into()))
    }

    /// Answers a chat, greedily.
    pub fn chat(chat: Chat) -> Self {
        Self::new(Start::Chat(chat))
    }

    fn new(start: Start) -> Self {
        Self {
            start,
            sampling: Sampling::default(),
            stop: StopRules::default(),
            structure: Structure::default(),
            detail: Detail::default(),
            wants_seed_zero: false,
        }
    }

    /// Samples at this temperature. Unless a seed is given, this draws one.
    #[must_use]
    pub fn with_temperature(mut self, temperature: f32) -> Self {
        self.sampling.temperature = temperature;
        if self.sampling.seed == 0 && !self.wants_seed_zero {
            self.sampling.seed = fresh_seed();
        }
        self
    }

    /// Makes sampling repeatable.
    #[must_use]
    pub fn with_seed(mut self, seed: u64) -> Self {
        self.sampling.seed = seed;
        self.wants_seed_zero = seed == 0;
        self
    }

    /// Samples among this many of the likeliest tokens.
    #[must_use]
    pub fn with_top_k(mut self, top_k: usize) -> Self {
        self.sampling.top_k = top_k;
        self
    }

    /// Samples among the likeliest tokens whose probabilities add up to this.
    #[must_use]
    pub fn with_top_p(mut self, top_p: f32) -> Self {
        self.sampling.top_p = top_p;
        self
    }

    /// Generates at most this many tokens.
    #[must_use]
    pub fn with_max_tokens(mut self, max_tokens: usize) -> Self {
        self.stop.max_tokens = max_tokens;
        self
    }

    /// Also ends at this text.
    #[must_use]
    pub fn with_stop(mut self, text: impl Into<String>) -> Self {
        self.stop.strings.push(text.into());
        self
    }

    /// Makes the answer follow a schema, a regular expression or a list of choices.
    #[must_use]
    pub fn with_constraint(mut self, constraint: Constraint) -> Self {
        self.structure.constraint = Some(constraint);
        self
    }

    /// Reads a record with a `prompt` or `messages`. Settings that it lacks are taken from
    /// `defaults`, and other fields are ignored, unless they look like a misspelt setting.
    pub fn from_json(json: &Json, defaults: &Self) -> Result<Self> {
        refuse_misspelt(json, &FIELDS, &FOREIGN_FIELDS)?;
        let messages = json.optional("messages", |messages| messages.each(Message::from_json))?;
        let start = match (json.optional("prompt", Input::from_json)?, messages) {
            (Some(prompt), None) => Start::Prompt(prompt),
            (None, Some(messages)) => {
                let mut chat = if let Start::Chat(chat) = &defaults.start {
                    chat.clone()
                } else {
                    Chat::default()
                };
                chat.messages = messages;
                Start::Chat(chat.with_settings(json)?)
            }
            _ => return Err(Error::input("give either \"prompt\" or \"messages\"")),
        };

        Self {
            start,
            ..defaults.clone()
        }
        .with_settings(json)
    }

    /// Takes the settings of sampling, stopping and structure that a record has, and ignores its other fields.
    pub fn with_settings(mut self, json: &Json) -> Result<Self> {
        let Self { sampling, stop, .. } = &mut self;
        let numbers = [
            ("temperature", &mut sampling.temperature),
            ("top_p", &mut sampling.top_p),
            ("min_p", &mut sampling.min_p),
            ("repetition_penalty", &mut sampling.repetition_penalty),
            ("presence_penalty", &mut sampling.presence_penalty),
            ("frequency_penalty", &mut sampling.frequency_penalty),
        ];
        for (key, setting) in numbers {
            *setting = json
                .optional(key, |value| value.to("a number"))?
                .unwrap_or(*setting);
        }
        let limits = [
            ("top_k", &mut sampling.top_k, 0),
            ("max_tokens", &mut stop.max_tokens, usize::MAX),
        ];
        for (key, setting, unlimited) in limits {
            let read = |value: &Json| match value.to::<i8>("") {
                Ok(-1) => Ok(unlimited),
                _ => value.to(WHOLE_NUMBER),
            };
            *setting = json.optional(key, read)?.unwrap_or(*setting);
        }
        if let Some(biases) = json.optional("logit_bias", |own| {
            own.to("an object from token ids to numbers")
        })? {
            sampling.logit_bias = biases;
        }
        sampling.seed = json
            .optional("seed", |seed| seed.to(WHOLE_NUMBER))?
            .unwrap_or(sampling.seed);
        let strings = json.optional("stop", |stop| match stop {
            Json::String(one) => Ok(vec![one.clone()]),
            _ => stop.to("a string, or an array of strings"),
        })?;
        stop.strings = strings.unwrap_or_else(|| stop.strings.clone());
        stop.ignore_end_tokens = json
            .optional("ignore_eos", |on| on.to("true or false"))?
            .unwrap_or(stop.ignore_end_tokens);
        self.structure = self.structure.with_settings(json)?;
        Ok(self)
    }
}

impl Serialize for GenerateRequest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self {
            start,
            sampling,
            stop,
            structure,
            detail,
            ..
        } = self;
        let mut map = serializer.serialize_map(None)?;
        match start {
            Start::Prompt(prompt) => map.serialize_entry("prompt", prompt)?,
            Start::Chat(chat) => {
                map.serialize_entry("messages", &chat.messages)?;
                map.serialize_entry("thinking", &chat.thinking)?;
                map.serialize_entry("tools", &chat.tools)?;
                if !chat.variables.is_empty() {
                    map.serialize_entry("chat_template_kwargs", &chat.variables)?;
                }
                if chat.continue_final_message {
                    map.serialize_entry("continue_final_message", &true)?;
                }
            }
        }
        map.serialize_entry("temperature", &sampling.temperature)?;
        map.serialize_entry("top_k", &sampling.top_k)?;
        map.serialize_entry("top_p", &sampling.top_p)?;
        map.serialize_entry("min_p", &sampling.min_p)?;
        map.serialize_entry("repetition_penalty", &sampling.repetition_penalty)?;
        map.serialize_entry("presence_penalty", &sampling.presence_penalty)?;
        map.serialize_entry("frequency_penalty", &sampling.frequency_penalty)?;
        map.serialize_entry("seed", &sampling.seed)?;
        map.serialize_entry("max_tokens", &stop.max_tokens)?;
        map.serialize_entry("stop", &stop.strings)?;
        map.serialize_entry("ignore_eos", &stop.ignore_end_tokens)?;
        if !sampling.logit_bias.is_empty() {
            map.serialize_entry("logit_bias", &sampling.logit_bias)?;
        }
        structure
            .settings()
            .iter()
            .try_for_each(|(key, value)| map.serialize_entry(key, value))?;
        map.serialize_entry("x_end_tokens", &stop.end_tokens)?;
        map.serialize_entry("x_detail", &(detail.top, detail.prompt))?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for GenerateRequest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_with(deserializer, |json| {
            let mut request = Self::from_json(json, &Self::prompt("").with_seed(fresh_seed()))?;
            if let Some(tokens) = json.optional("x_end_tokens", |ids| ids.to("token ids"))? {
                request.stop.end_tokens = tokens;
            }
            if let Some(detail) = json.optional("x_detail", |pair| pair.to("[top, prompt]"))? {
                (request.detail.top, request.detail.prompt) = detail;
            }
            Ok(request)
        })
    }
}

const WHOLE_NUMBER: &str = "a whole number, 0 or more";
