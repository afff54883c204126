//! Reads a decision model's settings from GGUF metadata, as llama.cpp does.

use furcate_core::{Error, Result};
use furcate_decide::format::{PromptDialect, ScaleLevel};
use serde_json::{Map, Value};

use super::{Decision, Format, Head, for_every_type};
use crate::settings::unsupported;

/// The values of `ARCHITECTURE.decision.type`.
const DIALECTS: [(&str, PromptDialect); 6] = [
    ("openjev", PromptDialect::OpenJev),
    ("lev", PromptDialect::Lev),
    ("kev", PromptDialect::Kev),
    ("nimble", PromptDialect::Nimble),
    ("pplx-decider", PromptDialect::PplxDecider),
    ("h2o-lightning", PromptDialect::H2oLightning),
];

/// Reads the keys under `ARCHITECTURE.decision`, if there are any.
pub fn read_gguf(metadata: &Map<String, Value>, architecture: &str) -> Result<Option<Decision>> {
    let prefix = format!("{architecture}.decision.");
    let Some(type_name) = metadata.get(&format!("{prefix}type")) else {
        return Ok(None);
    };
    let dialect = parse_dialect(type_name)?;
    let Some(Value::String(template)) = metadata.get("tokenizer.chat_template.systemone") else {
        return Err(Error::input("its systemone template is missing"));
    };
    let mut format = Format {
        dialect,
        template: template.clone(),
        true_first: matches!(
            dialect,
            PromptDialect::OpenJev | PromptDialect::H2oLightning
        ),
        head: (dialect == PromptDialect::Kev).then(Head::default),
        ..Format::default()
    };
    for (key, value) in metadata {
        let Some(setting) = key.strip_prefix(&prefix) else {
            continue;
        };
        let invalid = || Error::input(format!("{key} cannot be {value}"));
        if let Some(name) = setting.strip_prefix("temperature.") {
            let temperature = value.as_f64().filter(|&temperature| temperature > 0.0);
            let temperature = temperature.ok_or_else(invalid)?;
            format.temperatures.insert(name.to_owned(), temperature);
        } else if let Some(level) = setting.strip_prefix("score_bias.") {
            let level = parse_level(level).ok_or_else(invalid)?;
            let bias = value.as_f64().ok_or_else(invalid)?;
            format.level_biases.insert(level, bias);
        } else if setting == "labels" {
            let labels = serde_json::from_value(value.clone()).map_err(|_| invalid())?;
            format.labels = for_every_type(&labels);
        }
    }
    if dialect == PromptDialect::H2oLightning && format.labels.is_empty() {
        return Err(Error::input(format!("{prefix}labels is missing")));
    }
    Ok(Some(Decision {
        format,
        head_file: None,
        adapter: None,
    }))
}

fn parse_dialect(type_name: &Value) -> Result<PromptDialect> {
    for (name, dialect) in DIALECTS {
        if type_name == name {
            return Ok(dialect);
        }
    }
    let names = DIALECTS.map(|(name, _)| name).join(", ");
    let what = format!("the decision type {type_name}");
    Err(unsupported(what, &format!("use one of {names}")))
}

/// Reads `COUNT.INDEX`.
fn parse_level(text: &str) -> Option<ScaleLevel> {
    let (level_count, index) = text.split_once('.')?;
    Some(ScaleLevel {
        level_count: level_count.parse().ok()?,
        index: index.parse().ok()?,
    })
}
