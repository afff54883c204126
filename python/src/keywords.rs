//! Deserializes Python's keywords into the libraries' settings.

use furcate_core::json::Json;
use furcate_core::{Error, Result};
use furcate_engine::Readout;
use furcate_engine::settings::fields::{check_range, one_or_many};
use furcate_engine::settings::{GenerationSettings, ModelSettings, SpeculationSettings};
use furcate_records::read_text;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The keywords of `furcate.Engine` but those of prompts, which `_options.py` has put in groups.
#[derive(Deserialize)]
pub struct EngineKeywords {
    pub name: String,
    pub model: ModelSettings,
    pub speculation: SpeculationSettings,
    pub generation: GenerationSettings,
}

/// The keywords of `evaluate` but those of prompts.
#[derive(Deserialize)]
pub struct EvalKeywords {
    #[serde(default, deserialize_with = "one_or_many")]
    readout: Vec<String>,
    pub accuracy: f64,
}

/// An error's field is the keyword at fault.
pub fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    // From a value, and not from the text, an error's message has no line and column.
    let keywords: Value = Json::parse(json)?.to("keywords")?;
    serde_path_to_error::deserialize(keywords).map_err(|error| {
        let refusal = Error::input(error.inner().to_string());
        // The path's earlier segments are the groups, which users do not see.
        match error.path().iter().next_back() {
            Some(keyword) => refusal.within(keyword),
            None => refusal,
        }
    })
}

impl EngineKeywords {
    /// Refuses bad keywords before any model is loaded.
    pub fn parse(json: &str) -> Result<Self> {
        let mut keywords: Self = parse(json)?;
        if let Some(Value::String(path)) = &keywords.generation.json_schema {
            let schema = read_schema(path);
            let refusal = |error: Error| Error::input(error.to_string()).within("json_schema");
            keywords.generation.json_schema = Some(schema.map_err(refusal)?);
        }
        keywords.model.check()?;
        keywords.speculation.check()?;
        keywords.generation.check()?;
        Ok(keywords)
    }
}

impl EvalKeywords {
    pub fn parse(json: &str) -> Result<Self> {
        let keywords: Self = parse(json)?;
        check_range("accuracy", Some(keywords.accuracy), 0.0..=1.0)?;
        Ok(keywords)
    }

    /// As in the flag, one text may list several between commas.
    pub fn readouts(&self) -> Result<Vec<Readout>> {
        let names = self.readout.iter().flat_map(|names| names.split(','));
        let readouts: Result<Vec<Readout>> = names.map(str::parse).collect();
        readouts.map_err(|error| error.within("readout"))
    }
}

fn read_schema(path: &str) -> Result<Value> {
    Json::parse(&read_text(path.as_ref())?)?.to("a schema")
}
