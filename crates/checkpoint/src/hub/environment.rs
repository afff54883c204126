//! What the client and the cache share.

use furcate_core::{Error, ErrorKind};

pub(super) fn offline_variable() -> Option<&'static str> {
    let is_on = |value: String| ["1", "ON", "YES", "TRUE"].contains(&value.to_uppercase().as_str());
    ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]
        .into_iter()
        .find(|name| variable(name).is_some_and(is_on))
}

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Whether `name` is safe as one part of a path or a URL.
pub(super) fn is_plain_name(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    !name.is_empty() && !name.starts_with('.') && name.chars().all(allowed)
}

pub(super) fn failed(message: String) -> Error {
    Error::new(ErrorKind::Download, message)
}
