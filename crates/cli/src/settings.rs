//! The flags that say how a text is generated, and the record of its result.

use anyhow::Result;
use furcate_core::json::Json;
use furcate_engine::{Chat, Completion, Constraint, Engine, GenerateRequest, Sampling};
use furcate_records::read_text;
use serde::Serialize;
use serde_json::{Value, json};

use crate::failure::{BadUsage, flag};
use crate::model::{SamplingSource, count};

/// Defaults for the fields of a record. A `.resume` file holds them, so new ones are left out when unset.
#[derive(Clone, clap::Args, Serialize)]
#[command(next_help_heading = "Sampling")]
pub struct Settings {
    /// Where the settings that no flag gives come from. Thinking models loop when greedy.
    #[arg(long, value_enum, default_value_t)]
    #[serde(skip)]
    pub sampling: SamplingSource,
    /// The most tokens to generate.
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = count())]
    max_tokens: usize,
    /// 0 takes the likeliest token [default: 0].
    #[arg(long, value_name = "T")]
    temperature: Option<f32>,
    /// Sample among this many of the likeliest tokens; 0 is all [default: 0].
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Sample among the likeliest tokens whose probabilities add up to this [default: 1].
    #[arg(long, value_name = "P")]
    top_p: Option<f32>,
    /// Sample among the tokens that are at least this share as likely as the best [default: 0].
    #[arg(long, value_name = "P")]
    min_p: Option<f32>,
    /// Divides the logits of the prompt's and the output's tokens [default: 1].
    #[arg(long, value_name = "X")]
    repetition_penalty: Option<f32>,
    /// Is subtracted from the logits of the output's tokens [default: 0].
    #[arg(long, value_name = "X")]
    presence_penalty: Option<f32>,
    /// Is subtracted once for each time that a token is in the output [default: 0].
    #[arg(long, value_name = "X")]
    frequency_penalty: Option<f32>,
    /// Makes sampling repeatable [default: drawn for each record, and reported].
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// End at this text. It can be given several times.
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// Go on past end tokens.
    #[arg(long)]
    ignore_eos: bool,
    /// Whether the model thinks before it answers a chat [default: as its template does].
    #[arg(long, value_name = "on|off", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    thinking: Option<bool>,
    /// Close the model's thought after this many tokens.
    #[arg(long, value_name = "N")]
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_budget: Option<usize>,
    /// How hard a model thinks, in its template's words, such as low.
    #[arg(long, value_name = "LEVEL")]
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_effort: Option<String>,
    /// Answer in JSON that follows the schema in this file.
    #[arg(long, value_name = "FILE", group = "constraint", value_parser = read_schema)]
    #[serde(skip_serializing_if = "Option::is_none")]
    json_schema: Option<Value>,
    /// Answer with a text that this regular expression matches.
    #[arg(long, group = "constraint", allow_hyphen_values = true)]
    #[serde(skip_serializing_if = "Option::is_none")]
    regex: Option<String>,
    /// Answer with this text, or that of another --choice.
    #[arg(
        long,
        value_name = "TEXT",
        group = "constraint",
        allow_hyphen_values = true
    )]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    choice: Vec<String>,
}

#[derive(Serialize)]
pub struct Generated {
    pub id: Option<Json>,
    #[serde(flatten)]
    pub completion: Completion,
}

impl Settings {
    /// As [`settle`](Self::settle), from what --sampling names.
    pub fn settle_for(&mut self, engine: &Engine) -> Result<GenerateRequest> {
        self.settle(&match self.sampling {
            SamplingSource::Default => Sampling::default(),
            SamplingSource::Model => engine.checkpoint().sampling()?,
        })
    }

    /// Takes from `base` what no flag gave, and then is as a request that gives nothing.
    pub fn settle(&mut self, base: &Sampling) -> Result<GenerateRequest> {
        let mut chat = Chat::default();
        chat.thinking = self.thinking;
        let effort = Json::parse(&json!({"reasoning_effort": self.reasoning_effort}).to_string())?;
        let mut request = GenerateRequest::chat(chat.with_settings(&effort)?);
        let choices = (!self.choice.is_empty()).then(|| Constraint::Choices(self.choice.clone()));
        let schema = self.json_schema.clone().map(Constraint::JsonSchema);
        request.structure.constraint = schema
            .or(self.regex.clone().map(Constraint::Regex))
            .or(choices);
        request.structure.reasoning_budget = self.reasoning_budget;
        let (sampling, stop) = (&mut request.sampling, &mut request.stop);
        macro_rules! settle {
            ($($name:ident),*) => {$(sampling.$name = *self.$name.get_or_insert(base.$name);)*};
        }
        settle!(temperature, top_k, top_p, min_p);
        settle!(repetition_penalty, presence_penalty, frequency_penalty);
        (stop.max_tokens, stop.strings, stop.ignore_end_tokens) =
            (self.max_tokens, self.stop.clone(), self.ignore_eos);
        sampling.check().and(stop.check()).map_err(|error| {
            BadUsage(format!(
                "{}: {}",
                flag(&error.field().concat()),
                error.message()
            ))
        })?;
        Ok(request)
    }
}

fn read_schema(path: &str) -> furcate_core::Result<Value> {
    Json::parse(&read_text(path.as_ref())?)?.to("a schema")
}
