//! The routes that embed and rerank, in OpenAI's, Cohere's, Jina's and TEI's formats.

mod embed;
mod rerank;

use furcate_core::json::Json;
use furcate_core::{Error, ErrorDetail, ErrorKind, Result};

pub(crate) use self::embed::{openai_embeddings, tei_embed};
pub(crate) use self::rerank::rerank;
use crate::service::Service;

/// Every one of these routes takes them.
const COMMON_PARAMETERS: [&str; 8] = [
    "model",
    "user",
    "cache_salt",
    "instruction",
    "truncate",
    "truncation",
    "truncate_prompt_tokens",
    "truncation_direction",
];

/// Whether the request asks that a text which is too long be cut, in any format's spelling.
fn asks_to_truncate(json: &Json) -> Result<bool> {
    json.optional("truncation_direction", |direction| {
        if direction.as_str()?.eq_ignore_ascii_case("right") {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Unsupported,
            "only a text's end is cut; give \"right\"",
        ))
    })?;
    // This is vLLM's, in which -1 stands for the model's own limit.
    let by_count = json.optional("truncate_prompt_tokens", |count| match count.to("-1") {
        Ok(-1i64) => Ok(true),
        _ => Err(Error::new(
            ErrorKind::Unsupported,
            "only -1 is implemented, for the model's limit",
        )),
    })?;
    let flag = |name| json.optional(name, |flag| flag.to("true or false"));
    Ok(flag("truncate")?
        .or(flag("truncation")?)
        .or(by_count)
        .unwrap_or(false))
}

/// Logs the parameters that are neither `known` nor common to these routes.
fn note_ignored(service: &Service, json: &Json, known: &[&str]) -> Result<()> {
    for (name, value) in json.as_object()? {
        let is_known = known.contains(&&name[..]) || COMMON_PARAMETERS.contains(&&name[..]);
        if !is_known && *value != Json::Null && !name.starts_with("x_") {
            service.ignored.note("the parameter", name);
        }
    }
    Ok(())
}

/// Says in an error's message which parameter avoids it.
fn with_remedy(error: Error) -> Error {
    if error.detail() != Some(&ErrorDetail::Settings(&["truncate"])) {
        return error;
    }
    let explained = Error::limit(format!("{} with \"truncate\": true", error.message()));
    error.field().iter().rev().fold(explained, Error::within)
}
