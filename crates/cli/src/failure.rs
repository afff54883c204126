//! How errors are shown. Libraries name no flag, so the remedies that are flags are added here.

use std::fmt;

use furcate_core::{Error, ErrorDetail};

/// A mistake in the arguments that their parser cannot see.
#[derive(Debug)]
pub struct BadUsage(pub String);

impl fmt::Display for BadUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadUsage {}

/// An error's message, and the flags that avoid it.
pub fn explain(error: &Error) -> String {
    let settings = match error.detail() {
        Some(ErrorDetail::RequestTokens { .. }) => &["max_request_tokens"],
        Some(ErrorDetail::Memory { .. }) => &["memory_bytes"],
        Some(ErrorDetail::Settings(settings)) => *settings,
        _ => return error.to_string(),
    };
    format!(
        "{error} ({})",
        Vec::from_iter(settings.iter().map(|name| flag(name))).join(", ")
    )
}

/// The same after the places that it happened in.
pub fn explain_chain(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        if let Some(own) = cause.downcast_ref() {
            // Its message says what its sources do.
            parts.push(explain(own));
            break;
        }
        parts.push(cause.to_string());
    }
    parts.join(": ")
}

/// The flag of a library's setting.
pub fn flag(setting: &str) -> String {
    match setting {
        "key_values" => "--kv".to_owned(),
        "output" => "--out".to_owned(),
        "overwrite" => "--force".to_owned(),
        "pass_tokens" => "--chunk-tokens".to_owned(),
        same => format!("--{}", same.replace("_bytes", "_mb").replace('_', "-")),
    }
}

/// Names the place of the record that an error's field starts with, as in `examples.3`.
pub fn at_record(error: Error, place: impl Fn(usize) -> String) -> anyhow::Error {
    let [_, index, inner @ ..] = error.field() else {
        return error.into();
    };
    let Ok(index) = index.parse::<usize>() else {
        return error.into();
    };
    let mut own = Error::new(error.kind(), error.message());
    for field in inner.iter().rev() {
        own = own.within(field);
    }
    if let Some(detail) = error.detail() {
        own = own.with_detail(detail.clone());
    }
    own.at(place(index)).into()
}
