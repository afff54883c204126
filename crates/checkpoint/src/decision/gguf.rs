use furcate_core::decision::{Dialect, Format, Head};
use furcate_core::{Error, Result};
use serde_json::{Map, Value};

use super::{Decision, TYPES};
use crate::settings::unsupported;

const DIALECTS: [(&str, Dialect); 6] = [
    ("openjev", Dialect::OpenJev),
    ("lev", Dialect::Lev),
    ("kev", Dialect::Kev),
    ("nimble", Dialect::Nimble),
    ("pplx-decider", Dialect::PplxDecider),
    ("h2o-lightning", Dialect::H2oLightning),
];

/// Reads the keys under `ARCHITECTURE.decision`, if there are any.
pub fn read_gguf(metadata: &Map<String, Value>, architecture: &str) -> Result<Option<Decision>> {
    let prefix = format!("{architecture}.decision.");
    let Some(kind) = metadata.get(&format!("{prefix}type")) else {
        return Ok(None);
    };
    let Some(&(_, dialect)) = DIALECTS.iter().find(|(name, _)| kind == name) else {
        let remedy = format!("use one of {}", DIALECTS.map(|(name, _)| name).join(", "));
        return Err(unsupported(
            format_args!("the decision type {kind}"),
            &remedy,
        ));
    };
    let template = metadata
        .get("tokenizer.chat_template.systemone")
        .and_then(Value::as_str);
    let template = template.ok_or_else(|| Error::input("its systemone template is missing"))?;
    let mut format = Format {
        dialect,
        template: template.to_owned(),
        true_first: matches!(dialect, Dialect::OpenJev | Dialect::H2oLightning),
        head: (dialect == Dialect::Kev).then(Head::default),
        ..Format::default()
    };
    for (key, value) in metadata {
        let Some(setting) = key.strip_prefix(&prefix) else {
            continue;
        };
        let (number, wrong) = (value.as_f64(), || {
            Error::input(format!("{key} cannot be {value}"))
        });
        if let Some(name) = setting.strip_prefix("temperature.") {
            let temperature = number.filter(|&own| own > 0.0).ok_or_else(wrong)?;
            format.temperatures.insert(name.to_owned(), temperature);
        } else if let Some(place) = setting.strip_prefix("score_bias.") {
            let place = place.split_once('.');
            let place = place.and_then(|(count, level)| count.parse().ok().zip(level.parse().ok()));
            format
                .level_biases
                .extend([place.zip(number).ok_or_else(wrong)?]);
        } else if setting == "labels" {
            let labels: Vec<String> = serde_json::from_value(value.clone()).map_err(|_| wrong())?;
            format.labels = TYPES.map(|kind| (kind.to_owned(), labels.clone())).into();
        }
    }
    if dialect == Dialect::H2oLightning && format.labels.is_empty() {
        return Err(Error::input(format!("{prefix}labels is missing")));
    }
    Ok(Some(Decision {
        format,
        head_file: None,
        adapter: None,
    }))
}
