//! What the client and the cache share.

use std::path::PathBuf;

use furcate_core::{Error, ErrorKind};

fn is_on(name: &str) -> bool {
    variable(name)
        .is_some_and(|value| ["1", "ON", "YES", "TRUE"].contains(&&value.to_uppercase()[..]))
}

pub(super) fn offline_variable() -> Option<&'static str> {
    ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]
        .into_iter()
        .find(|name| is_on(name))
}

pub(super) fn home() -> Option<PathBuf> {
    let caches = path("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    path("HF_HOME").or_else(|| Some(caches?.join("huggingface")))
}

/// A path, in which `~` is the home folder.
pub(super) fn path(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(variable(name)?);
    let below_home = path.strip_prefix("~").ok().zip(std::env::home_dir());
    Some(below_home.map_or(path.clone(), |(rest, home)| home.join(rest)))
}

/// From where `huggingface_hub` takes it.
pub(super) fn token() -> Option<String> {
    let file = path("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")));
    let saved = || std::fs::read_to_string(file?).ok();
    let token = variable("HF_TOKEN")
        .or_else(|| variable("HUGGING_FACE_HUB_TOKEN"))
        .or_else(saved)?;
    let token = token.trim_start_matches('\u{feff}').trim();
    (!token.is_empty() && !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")).then(|| token.to_owned())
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
