//! The flat settings that say how a text is generated.

use furcate_core::json::Json;
use furcate_core::{Chat, Error, Result, Sampling};
use furcate_model_qwen::Checkpoint;
use furcate_structured::Constraint;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::fields::{ANY_COUNT, check_range, on_or_off, one_or_many};
use crate::request::GenerateRequest;

/// Where the sampling settings that nobody gave come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SamplingSource {
    /// furcate's own defaults, which are greedy.
    #[default]
    Default,
    /// The checkpoint's `generation_config.json`, or its GGUF.
    Model,
}

impl SamplingSource {
    /// The sampling settings that it names.
    pub fn read(self, checkpoint: &Checkpoint) -> Result<Sampling> {
        match self {
            Self::Default => Ok(Sampling::default()),
            Self::Model => checkpoint.sampling(),
        }
    }
}

/// Defaults for the fields that a request to generate leaves out.
// The note of a resumable run holds these, serialized, and an older note must still compare equal.
// So a new field is skipped while it is unset.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GenerationSettings {
    /// Where the sampling settings that are `None` come from.
    #[serde(skip_serializing)]
    pub sampling: SamplingSource,
    /// The most tokens to generate.
    pub max_tokens: usize,
    /// At 0, the likeliest token is taken.
    pub temperature: Option<f32>,
    /// Samples among this many of the likeliest tokens. 0 is all.
    pub top_k: Option<usize>,
    /// Samples among the likeliest tokens whose probabilities add up to this.
    pub top_p: Option<f32>,
    /// Samples among the tokens that are at least this share as likely as the best.
    pub min_p: Option<f32>,
    /// Divides the logits of the prompt's and the output's tokens.
    pub repetition_penalty: Option<f32>,
    /// Is subtracted from the logits of the output's tokens.
    pub presence_penalty: Option<f32>,
    /// Is subtracted once for each time that a token is in the output.
    pub frequency_penalty: Option<f32>,
    /// Makes sampling repeatable. Without it, each request draws a seed.
    pub seed: Option<u64>,
    /// The texts that end generation.
    #[serde(deserialize_with = "one_or_many")]
    pub stop: Vec<String>,
    /// Goes on past end tokens.
    pub ignore_eos: bool,
    /// Whether the model thinks before it answers a chat. By default its template decides.
    #[serde(deserialize_with = "on_or_off")]
    pub thinking: Option<bool>,
    /// Closes the model's thought after this many tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_budget: Option<usize>,
    /// How hard the model thinks, in its template's words, such as `low`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_effort: Option<String>,
    /// A schema that the output must follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub json_schema: Option<Value>,
    /// A regular expression that the output must match.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub regex: Option<String>,
    /// Texts of which the output must be one.
    #[serde(
        deserialize_with = "one_or_many",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub choice: Vec<String>,
}

impl Default for GenerationSettings {
    fn default() -> Self {
        Self {
            sampling: SamplingSource::Default,
            max_tokens: 256,
            temperature: None,
            top_k: None,
            top_p: None,
            min_p: None,
            repetition_penalty: None,
            presence_penalty: None,
            frequency_penalty: None,
            seed: None,
            stop: Vec::new(),
            ignore_eos: false,
            thinking: None,
            reasoning_budget: None,
            reasoning_effort: None,
            json_schema: None,
            regex: None,
            choice: Vec::new(),
        }
    }
}

impl GenerationSettings {
    /// Refuses a bad setting. The error's field is its name.
    pub fn check(&self) -> Result<()> {
        self.request(&Sampling::default())?;
        Ok(())
    }

    /// The same settings, with the sampling settings that are `None` taken from `base`.
    #[must_use]
    #[doc(hidden)]
    pub fn filled_from(&self, base: &Sampling) -> Self {
        let sampling = self.sampling_over(base);
        Self {
            temperature: Some(sampling.temperature),
            top_k: Some(sampling.top_k),
            top_p: Some(sampling.top_p),
            min_p: Some(sampling.min_p),
            repetition_penalty: Some(sampling.repetition_penalty),
            presence_penalty: Some(sampling.presence_penalty),
            frequency_penalty: Some(sampling.frequency_penalty),
            ..self.clone()
        }
    }

    /// A chat without messages that has these settings, as the defaults for
    /// [`GenerateRequest::from_json`]. The sampling settings that are `None` come from `base`.
    pub fn request(&self, base: &Sampling) -> Result<GenerateRequest> {
        check_range("max_tokens", Some(self.max_tokens), ANY_COUNT)?;
        let mut request = GenerateRequest::chat(self.empty_chat()?);
        request.sampling = self.sampling_over(base);
        request.sampling.check()?;
        request.stop.max_tokens = self.max_tokens;
        request.stop.strings = self.stop.clone();
        request.stop.ignore_end_tokens = self.ignore_eos;
        request.stop.check()?;
        request.structure.constraint = self.constraint()?;
        request.structure.reasoning_budget = self.reasoning_budget;
        Ok(request)
    }

    fn sampling_over(&self, base: &Sampling) -> Sampling {
        let mut sampling = Sampling::default();
        sampling.temperature = self.temperature.unwrap_or(base.temperature);
        sampling.top_k = self.top_k.unwrap_or(base.top_k);
        sampling.top_p = self.top_p.unwrap_or(base.top_p);
        sampling.min_p = self.min_p.unwrap_or(base.min_p);
        sampling.repetition_penalty = self.repetition_penalty.unwrap_or(base.repetition_penalty);
        sampling.presence_penalty = self.presence_penalty.unwrap_or(base.presence_penalty);
        sampling.frequency_penalty = self.frequency_penalty.unwrap_or(base.frequency_penalty);
        sampling.seed = self.seed;
        sampling
    }

    fn empty_chat(&self) -> Result<Chat> {
        let mut chat = Chat::default();
        chat.thinking = self.thinking;
        let effort = json!({"reasoning_effort": self.reasoning_effort});
        chat.with_settings(&Json::parse(&effort.to_string())?)
    }

    fn constraint(&self) -> Result<Option<Constraint>> {
        let refuse = |setting: &str| {
            let message = "give only one of json_schema, regex and choice";
            Err(Error::input(message).within(setting))
        };
        match (&self.json_schema, &self.regex, &self.choice[..]) {
            (None, None, []) => Ok(None),
            (Some(schema), None, []) => Ok(Some(Constraint::JsonSchema(schema.clone()))),
            (None, Some(regex), []) => Ok(Some(Constraint::Regex(regex.clone()))),
            (None, None, choices) => Ok(Some(Constraint::Choices(choices.to_vec()))),
            (_, Some(_), _) => refuse("regex"),
            _ => refuse("choice"),
        }
    }
}
