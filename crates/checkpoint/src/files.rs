//! The names of a checkpoint's files, how the small ones are read, and the errors about files.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path};

use furcate_core::json::Json;
use furcate_core::{Error, ErrorKind, Result};
use serde::Deserialize;

/// The model's settings.
pub const CONFIG: &str = "config.json";
pub(crate) const TOKENIZER: &str = "tokenizer.json";
pub(crate) const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub(crate) const GENERATION_CONFIG: &str = "generation_config.json";
pub(crate) const CHAT_TEMPLATE: &str = "chat_template.jinja";
pub(crate) const PROCESSOR_TEMPLATE: &str = "chat_template.json";
/// How a vision model's images are prepared.
pub const IMAGE_SETTINGS: &str = "preprocessor_config.json";
/// The settings of a vision model's processor, which may hold those too.
pub const PROCESSOR_SETTINGS: &str = "processor_config.json";
/// The files of settings that a checkpoint may lack. Digests depend on their order.
pub(crate) const OPTIONAL: [&str; 4] = [
    TOKENIZER_CONFIG,
    GENERATION_CONFIG,
    CHAT_TEMPLATE,
    PROCESSOR_TEMPLATE,
];
/// The weights, if they are in one file.
pub const WEIGHTS: &str = "model.safetensors";
/// Says which file holds which tensor, if the weights are in several.
pub const INDEX: &str = "model.safetensors.index.json";

/// The bytes that every GGUF file starts with.
pub(crate) const GGUF_MAGIC: [u8; 4] = *b"GGUF";

/// The error for a file that cannot be used.
pub fn damaged(path: &Path, cause: impl Display) -> Error {
    let message = format!("{}: {cause}", path.display());
    Error::new(ErrorKind::Checkpoint, message)
}

/// Names the file that an error is about. Bad input in a file makes it a damaged checkpoint.
pub fn in_file(path: &Path) -> impl Fn(Error) -> Error {
    move |error| match error.kind() {
        ErrorKind::Input | ErrorKind::Limit => damaged(path, &error).with_source(error),
        _ => error.at(path.display()),
    }
}

/// The error for a file that cannot be read.
pub fn unreadable(path: &Path, cause: io::Error) -> Error {
    let error = match cause.kind() {
        io::ErrorKind::NotFound => missing(path),
        _ => damaged(path, format_args!("cannot be read: {cause}")),
    };
    error.with_source(cause)
}

/// The error for a file that is not there.
pub fn missing(path: &Path) -> Error {
    let cause = "the file is missing; copy or download the whole folder";
    damaged(path, cause)
}

/// The file's text, or `None` if it does not exist.
pub(crate) fn read_text(path: &Path) -> Result<Option<String>> {
    let bytes = match std::fs::read(path) {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(unreadable(path, error)),
    };
    let text = furcate_core::decode_text(&bytes).map_err(in_file(path))?;
    Ok(Some(text))
}

/// The file's JSON, or `None` if it does not exist.
pub fn read_json(path: &Path) -> Result<Option<Json>> {
    let Some(text) = read_text(path)? else {
        return Ok(None);
    };
    let json = Json::parse(&text).map_err(in_file(path))?;
    Ok(Some(json))
}

/// The file's JSON, or an empty object if it does not exist.
pub fn read_json_or_empty(path: &Path) -> Result<Json> {
    Ok(read_json(path)?.unwrap_or(Json::Object(Vec::new())))
}

/// The files that hold the weights. As in transformers, the single file wins over an index.
pub fn weight_files(folder: &Path) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }

    let single_file = BTreeSet::from([WEIGHTS.to_owned()]);
    if folder.join(WEIGHTS).exists() {
        return Ok(single_file);
    }
    let path = folder.join(INDEX);
    let Some(text) = read_text(&path)? else {
        return Ok(single_file);
    };
    let index: Index = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| damaged(&path, &error).with_source(error))?;
    let names: BTreeSet<String> = index.weight_map.into_values().collect();
    if let Some(name) = names.iter().find(|name| !stays_inside(name)) {
        let cause = format!("{name:?} is outside the checkpoint's folder");
        return Err(damaged(&path, cause));
    }
    Ok(names)
}

/// Whether a file's name says that it is GGUF.
pub fn is_gguf(name: &str) -> bool {
    name.to_ascii_lowercase().ends_with(".gguf")
}

/// Whether a file's content says that it is GGUF. Ollama's files have no suffix.
pub fn starts_as_gguf(path: &Path) -> bool {
    first_bytes(path).is_ok_and(|start| start == GGUF_MAGIC)
}

pub(crate) fn first_bytes<const N: usize>(path: &Path) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    File::open(path)?.read_exact(&mut bytes)?;
    Ok(bytes)
}

/// Whether joining `relative` to a folder gives something within that folder.
pub(crate) fn stays_inside(relative: &str) -> bool {
    let mut components = Path::new(relative).components();
    !relative.is_empty() && components.all(|component| matches!(component, Component::Normal(_)))
}
