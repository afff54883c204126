//! The values in a checkpoint's JSON files.

use furcate_core::json::Json;
use furcate_core::{Error, ErrorKind, Result, Sampling, Token};

/// `eos_token_id`, which is one id or a list.
pub fn end_tokens(json: &Json) -> Result<Vec<Token>> {
    let ids = json.optional("eos_token_id", |ids| match ids {
        Json::Array(_) => ids.to("token ids"),
        _ => ids.to("a token id").map(|id| vec![id]),
    });
    Ok(ids?.unwrap_or_default())
}

/// The error for something that is not implemented.
pub fn unsupported(what: impl std::fmt::Display, remedy: &str) -> Error {
    Error::new(
        ErrorKind::Unsupported,
        format!("{what} is not supported; {remedy}"),
    )
}

/// A dimension or a count.
pub fn size(json: &Json) -> Result<usize> {
    size_up_to(json, 1 << 24)
}

/// A whole number from 1 to `most`.
pub fn size_up_to(json: &Json, most: usize) -> Result<usize> {
    let expected = format!("a whole number from 1 to {most}");
    let value = Some(json.to(&expected)?).filter(|value| (1..=most).contains(value));
    value.ok_or_else(|| json.expected(&expected))
}

/// A number above zero.
pub fn positive(json: &Json) -> Result<f64> {
    let value = Some(json.to("a positive number")?).filter(|&value| value > 0.0);
    value.ok_or_else(|| json.expected("a positive number"))
}

/// `true` or `false`.
pub fn flag(json: &Json) -> Result<bool> {
    json.to("true or false")
}

/// Whether the member `key` is there, and true.
pub fn is_set(json: &Json, key: &str) -> Result<bool> {
    Ok(json.optional(key, flag)?.unwrap_or(false))
}

/// The sampling settings of a generation config, if it has any. One that is absent does nothing.
pub(crate) fn sampling(json: &Json) -> Result<Option<Sampling>> {
    let (mut sampling, mut has_any) = (Sampling::default(), json.get("do_sample").is_some());
    sampling.temperature = 1.0;
    for (key, setting) in [
        ("temperature", &mut sampling.temperature),
        ("top_p", &mut sampling.top_p),
        ("min_p", &mut sampling.min_p),
        ("repetition_penalty", &mut sampling.repetition_penalty),
        ("presence_penalty", &mut sampling.presence_penalty),
        ("frequency_penalty", &mut sampling.frequency_penalty),
    ] {
        if let Some(value) = json.optional(key, |value| value.to("a number"))? {
            (*setting, has_any) = (value, true);
        }
    }
    // vLLM's configs turn it off with -1.
    let top_k = json.optional("top_k", |value| value.to::<i64>("a whole number"))?;
    sampling.top_k = top_k.and_then(|count| count.try_into().ok()).unwrap_or(0);
    let is_sampled = ["temperature", "top_p", "top_k"]
        .iter()
        .any(|key| json.get(key).is_some());
    if !json.optional("do_sample", flag)?.unwrap_or(is_sampled) {
        sampling.temperature = 0.0;
    }
    sampling.check()?;
    Ok((has_any || top_k.is_some()).then_some(sampling))
}
