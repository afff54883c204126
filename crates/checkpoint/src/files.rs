//! The files of a checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::io;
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
/// The files of text and settings that a checkpoint may lack.
pub(crate) const OPTIONAL: [&str; 4] = [
    TOKENIZER_CONFIG,
    GENERATION_CONFIG,
    CHAT_TEMPLATE,
    PROCESSOR_TEMPLATE,
];
/// The weights, if they are in one file.
pub const WEIGHTS: &str = "model.safetensors";
/// Says which file holds which tensor.
pub const INDEX: &str = "model.safetensors.index.json";

/// The error for a file that cannot be used.
pub fn damaged(path: &Path, cause: impl Display) -> Error {
    Error::new(
        ErrorKind::Checkpoint,
        format!("{}: {cause}", path.display()),
    )
}

/// Names the file that an error is about.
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
    damaged(
        path,
        "the file is missing; copy or download the whole folder",
    )
}

/// The file's text, or `None` if it does not exist.
pub(crate) fn read_text(path: &Path) -> Result<Option<String>> {
    match std::fs::read(path) {
        Ok(bytes) => furcate_core::decode_text(&bytes)
            .map(Some)
            .map_err(in_file(path)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(unreadable(path, error)),
    }
}

/// The file's JSON, or `None` if it does not exist.
pub fn read_json(path: &Path) -> Result<Option<Json>> {
    read_text(path)?
        .map(|text| Json::parse(&text).map_err(in_file(path)))
        .transpose()
}

/// The files that hold the weights: the single one, as in transformers, or else those that the index names.
pub fn weight_files(folder: &Path) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let path = folder.join(INDEX);
    let text = if folder.join(WEIGHTS).exists() {
        None
    } else {
        read_text(&path)?
    };
    let Some(text) = text else {
        return Ok([WEIGHTS.to_owned()].into());
    };
    let index: Index = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| damaged(&path, &error).with_source(error))?;
    let names = BTreeSet::from_iter(index.weight_map.into_values());
    match names.iter().find(|name| !stays_inside(name)) {
        Some(name) => Err(damaged(
            &path,
            format!("{name:?} is outside the checkpoint's folder"),
        )),
        None => Ok(names),
    }
}

/// Whether a file's name says that it is GGUF.
pub(crate) fn is_gguf(name: &str) -> bool {
    name.to_ascii_lowercase().ends_with(".gguf")
}

/// Whether a file starts as GGUF does. Ollama's have no suffix.
pub fn starts_as_gguf(path: &Path) -> bool {
    let mut start = [0; 4];
    let read =
        std::fs::File::open(path).and_then(|mut file| io::Read::read_exact(&mut file, &mut start));
    read.is_ok() && &start == b"GGUF"
}

/// Whether joining `relative` to a folder gives something within that folder.
pub(crate) fn stays_inside(relative: &str) -> bool {
    let mut parts = Path::new(relative).components();
    !relative.is_empty() && parts.all(|part| matches!(part, Component::Normal(_)))
}
