//! Other APIs' names and shapes for our settings.

use furcate_core::json::Json;
use furcate_core::{Error, ErrorKind, Result};

use super::schema_format;

/// Each is another name for the setting beside it.
const RENAMED: [(&str, &str); 14] = [
    ("max_completion_tokens", "max_tokens"),
    ("max_new_tokens", "max_tokens"),
    ("max_output_tokens", "max_tokens"),
    ("n_predict", "max_tokens"),
    ("num_predict", "max_tokens"),
    ("repeat_penalty", "repetition_penalty"),
    ("stop_sequences", "stop"),
    ("random_seed", "seed"),
    ("enable_thinking", "thinking"),
    ("thinking_budget", "reasoning_budget"),
    ("thinking_budget_tokens", "reasoning_budget"),
    ("thinking_token_budget", "reasoning_budget"),
    ("guided_regex", "regex"),
    ("guided_choice", "choices"),
];

type Settings = Vec<(&'static str, Json)>;

/// The settings that a parameter stands for, or `None` if it needs no translation that we know.
pub(super) fn translate(name: &str, value: &Json) -> Result<Option<Settings>> {
    let renamed = RENAMED.iter().find(|&&(other, _)| other == name);
    let name = renamed.map_or(name, |&(_, ours)| ours);
    let is_negative = matches!(value, Json::Number(digits) if digits.starts_with('-'));
    let settings = match (name, value) {
        // OpenAI's seeds are signed, and the engine's are not. A negative seed keeps its bits.
        ("seed", Json::Number(digits)) if let Ok(seed @ ..0) = digits.parse::<i64>() => {
            vec![("seed", Json::Number(seed.cast_unsigned().to_string()))]
        }
        // Other engines say "no limit" with -1 or -2.
        ("reasoning_budget", _) if is_negative => Vec::new(),
        ("max_tokens", _) if is_negative && renamed.is_some() => {
            vec![("max_tokens", Json::Number("-1".to_owned()))]
        }
        ("think", Json::String(_)) => vec![("reasoning_effort", value.clone())],
        ("think", _) => vec![("thinking", value.clone())],
        ("thinking", Json::Object(_)) => anthropic_thinking(value)?,
        ("reasoning", _) => {
            let names = [
                ("effort", "reasoning_effort"),
                ("enabled", "thinking"),
                ("max_tokens", "reasoning_budget"),
            ];
            members(value, &names)?
        }
        ("guided_json" | "json_schema", _) => vec![("response_format", schema(value)?)],
        ("structured_outputs", _) => structured_outputs(value)?,
        _ => return Ok(renamed.map(|&(_, ours)| vec![(ours, value.clone())])),
    };
    Ok(Some(settings))
}

/// The members of an object that have one of these names, under the name beside it.
fn members(object: &Json, names: &[(&str, &'static str)]) -> Result<Settings> {
    let mut settings = Vec::new();
    for &(member, ours) in names {
        settings.extend(object.optional(member, |value| Ok((ours, value.clone())))?);
    }
    Ok(settings)
}

fn anthropic_thinking(thinking: &Json) -> Result<Settings> {
    let is_on = thinking.required("type", Json::as_str)? != "disabled";
    let mut settings = members(thinking, &[("budget_tokens", "reasoning_budget")])?;
    settings.push(("thinking", Json::Bool(is_on)));
    Ok(settings)
}

/// vLLM takes a schema as an object, or as a string that holds one.
fn schema(value: &Json) -> Result<Json> {
    match value {
        Json::String(text) => Ok(schema_format(Json::parse(text)?)),
        _ => Ok(schema_format(value.clone())),
    }
}

fn structured_outputs(outputs: &Json) -> Result<Settings> {
    for kind in ["grammar", "structural_tag"] {
        if outputs.get(kind).is_some() {
            let message = "this is not implemented; use json, regex or choice";
            return Err(Error::new(ErrorKind::Unsupported, message).within(kind));
        }
    }
    let mut settings = members(outputs, &[("regex", "regex"), ("choice", "choices")])?;
    if let Some(format) = outputs.optional("json", schema)? {
        settings.push(("response_format", format));
    } else if outputs.get("json_object") == Some(&Json::Bool(true)) {
        settings.push((
            "response_format",
            Json::parse(r#"{"type": "json_object"}"#)?,
        ));
    }
    Ok(settings)
}
