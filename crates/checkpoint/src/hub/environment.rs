//! The environment variables of `huggingface_hub`, read as it reads them.

use std::path::PathBuf;

/// The name of the variable that forbids downloads, if one does.
pub(super) fn offline_variable() -> Option<&'static str> {
    ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]
        .into_iter()
        .find(|name| is_on(name))
}

/// The folder that holds every cached repository.
pub(super) fn cache_root() -> Option<PathBuf> {
    path_variable("HF_HUB_CACHE")
        .or_else(|| path_variable("HUGGINGFACE_HUB_CACHE"))
        .or_else(|| Some(hf_home()?.join("hub")))
}

/// The user's access token, from a variable or from the file that a login saves.
pub(super) fn access_token() -> Option<String> {
    let token = variable("HF_TOKEN")
        .or_else(|| variable("HUGGING_FACE_HUB_TOKEN"))
        .or_else(token_from_login)?;
    let token = token.trim_start_matches('\u{feff}').trim();
    if token.is_empty() || is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return None;
    }
    Some(token.to_owned())
}

fn token_from_login() -> Option<String> {
    let path = path_variable("HF_TOKEN_PATH").or_else(|| Some(hf_home()?.join("token")))?;
    std::fs::read_to_string(path).ok()
}

fn hf_home() -> Option<PathBuf> {
    if let Some(home) = path_variable("HF_HOME") {
        return Some(home);
    }
    let caches = match path_variable("XDG_CACHE_HOME") {
        Some(caches) => caches,
        None => std::env::home_dir()?.join(".cache"),
    };
    Some(caches.join("huggingface"))
}

/// A variable's value. An empty one counts as unset.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// A variable that holds a path, in which `~` is the home folder.
fn path_variable(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(variable(name)?);
    if let Ok(below_home) = path.strip_prefix("~")
        && let Some(home) = std::env::home_dir()
    {
        return Some(home.join(below_home));
    }
    Some(path)
}

fn is_on(name: &str) -> bool {
    let value = variable(name).unwrap_or_default().to_uppercase();
    matches!(value.as_str(), "1" | "ON" | "YES" | "TRUE")
}
