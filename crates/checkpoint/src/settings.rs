//! Reads and checks the values in a checkpoint's JSON files.

use std::fmt::Display;

use furcate_core::json::Json;
use furcate_core::{Error, ErrorKind, Result, Sampling, Token};

/// This is far above any real dimension, and low enough that two can be multiplied safely.
const MAX_SIZE: usize = 1 << 24;

/// Reads `eos_token_id`, which is one id or a list.
pub fn end_tokens(json: &Json) -> Result<Vec<Token>> {
    let tokens = json.optional("eos_token_id", |ids| match ids {
        Json::Array(_) => ids.to("token ids"),
        _ => Ok(vec![ids.to("a token id")?]),
    })?;
    Ok(tokens.unwrap_or_default())
}

/// The error for something that is not implemented.
pub fn unsupported(what: impl Display, remedy: &str) -> Error {
    let message = format!("{what} is not supported; {remedy}");
    Error::new(ErrorKind::Unsupported, message)
}

/// Reads a dimension or a count.
pub fn size(json: &Json) -> Result<usize> {
    size_up_to(json, MAX_SIZE)
}

/// Reads a whole number from 1 to `max`.
pub fn size_up_to(json: &Json, max: usize) -> Result<usize> {
    let expected = format!("a whole number from 1 to {max}");
    let value = json.to(&expected)?;
    if !(1..=max).contains(&value) {
        return Err(json.expected(&expected));
    }
    Ok(value)
}

/// Reads a number above zero.
pub fn positive(json: &Json) -> Result<f64> {
    let expected = "a positive number";
    let value = json.to(expected)?;
    if value <= 0.0 {
        return Err(json.expected(expected));
    }
    Ok(value)
}

/// Reads `true` or `false`.
pub fn flag(json: &Json) -> Result<bool> {
    json.to("true or false")
}

/// Whether the member `key` is there, and true.
pub fn is_set(json: &Json, key: &str) -> Result<bool> {
    Ok(json.optional(key, flag)?.unwrap_or(false))
}

/// The sampling settings of a generation config, if it has any. A missing setting has no effect.
pub(crate) fn sampling(config: &Json) -> Result<Option<Sampling>> {
    let mut has_any_setting = config.get("do_sample").is_some();
    let mut sampling = Sampling::default();
    sampling.temperature = 1.0;
    for (key, setting) in [
        ("temperature", &mut sampling.temperature),
        ("top_p", &mut sampling.top_p),
        ("min_p", &mut sampling.min_p),
        ("repetition_penalty", &mut sampling.repetition_penalty),
        ("presence_penalty", &mut sampling.presence_penalty),
        ("frequency_penalty", &mut sampling.frequency_penalty),
    ] {
        if let Some(value) = config.optional(key, |value| value.to("a number"))? {
            *setting = value;
            has_any_setting = true;
        }
    }
    if let Some(top_k) = config.optional("top_k", |value| value.to::<i64>("a whole number"))? {
        // vLLM's configs turn it off with -1, and furcate with 0.
        sampling.top_k = top_k.try_into().unwrap_or(0);
        has_any_setting = true;
    }
    let implies_sampling = ["temperature", "top_p", "top_k"]
        .iter()
        .any(|key| config.get(key).is_some());
    let do_sample = config.optional("do_sample", flag)?;
    if !do_sample.unwrap_or(implies_sampling) {
        sampling.temperature = 0.0;
    }
    sampling.check()?;
    Ok(has_any_setting.then_some(sampling))
}
