//! The flags that say how a text is generated.

use clap::builder::BoolishValueParser;
use furcate_core::json::Json;
use furcate_engine::settings::{GenerationSettings, SamplingSource};
use furcate_records::read_text;
use serde_json::Value;

use super::parsers::count;
use crate::failure::BadUsage;

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling")]
pub struct GenerationArgs {
    /// Where the settings that no flag gives come from. Thinking models loop when greedy.
    #[arg(long, value_enum, default_value_t)]
    sampling: SamplingFlag,
    /// The most tokens to generate.
    #[arg(long, value_name = "N", default_value_t = GenerationSettings::default().max_tokens, value_parser = count())]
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
    seed: Option<u64>,
    /// End at this text. It can be given several times.
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// Go on past end tokens.
    #[arg(long)]
    ignore_eos: bool,
    /// Whether the model thinks before it answers a chat [default: as its template does].
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    thinking: Option<bool>,
    /// Close the model's thought after this many tokens.
    #[arg(long, value_name = "N")]
    reasoning_budget: Option<usize>,
    /// How hard a model thinks, in its template's words, such as low.
    #[arg(long, value_name = "LEVEL")]
    reasoning_effort: Option<String>,
    /// Answer in JSON that follows the schema in this file.
    #[arg(long, value_name = "FILE", group = "constraint", value_parser = read_schema)]
    json_schema: Option<Value>,
    /// Answer with a text that this regular expression matches.
    #[arg(long, group = "constraint", allow_hyphen_values = true)]
    regex: Option<String>,
    /// Answer with this text, or that of another --choice.
    #[arg(
        long,
        value_name = "TEXT",
        group = "constraint",
        allow_hyphen_values = true
    )]
    choice: Vec<String>,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum SamplingFlag {
    /// The command's own defaults.
    #[default]
    Default,
    /// The checkpoint's generation_config.json, or its GGUF.
    Model,
}

impl GenerationArgs {
    pub fn settings(&self) -> Result<GenerationSettings, BadUsage> {
        let settings = GenerationSettings {
            sampling: self.sampling.source(),
            max_tokens: self.max_tokens,
            temperature: self.temperature,
            top_k: self.top_k,
            top_p: self.top_p,
            min_p: self.min_p,
            repetition_penalty: self.repetition_penalty,
            presence_penalty: self.presence_penalty,
            frequency_penalty: self.frequency_penalty,
            seed: self.seed,
            stop: self.stop.clone(),
            ignore_eos: self.ignore_eos,
            thinking: self.thinking,
            reasoning_budget: self.reasoning_budget,
            reasoning_effort: self.reasoning_effort.clone(),
            json_schema: self.json_schema.clone(),
            regex: self.regex.clone(),
            choice: self.choice.clone(),
        };
        match settings.check() {
            Ok(()) => Ok(settings),
            Err(error) => Err(BadUsage::of_setting(&error)),
        }
    }
}

impl SamplingFlag {
    pub fn source(self) -> SamplingSource {
        match self {
            Self::Default => SamplingSource::Default,
            Self::Model => SamplingSource::Model,
        }
    }
}

fn read_schema(path: &str) -> furcate_core::Result<Value> {
    Json::parse(&read_text(path.as_ref())?)?.to("a schema")
}
