//! The files of a checkpoint.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io;
use std::path::{Component, Path};

use furcate_core::json::Json;
use furcate_core::{Error, ErrorKind, Result};

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const TOKENIZER: &str = "tokenizer.json";
pub(crate) const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub(crate) const GENERATION_CONFIG: &str = "generation_config.json";
pub(crate) const CHAT_TEMPLATE: &str = "chat_template.jinja";
pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const INDEX: &str = "model.safetensors.index.json";

pub(crate) fn damaged(path: &Path, cause: impl Display) -> Error {
    Error::new(ErrorKind::Checkpoint, format!("{}: {cause}", path.display()))
}

/// Names the file that an error is about.
pub(crate) fn in_file(path: &Path) -> impl Fn(Error) -> Error {
    move |error| match error.kind() {
        ErrorKind::Input | ErrorKind::Limit => damaged(path, error),
        kind => Error::new(kind, format!("{}: {error}", path.display())),
    }
}

pub(crate) fn unreadable(path: &Path, error: &io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound => missing(path),
        _ => damaged(path, format_args!("cannot be read: {error}")),
    }
}

pub(crate) fn missing(path: &Path) -> Error {
    damaged(path, "the file is missing; copy or download the whole folder")
}

/// The file's text, or `None` if it does not exist.
pub(crate) fn read_text(path: &Path) -> Result<Option<String>> {
    match std::fs::read(path) {
        Ok(bytes) => furcate_core::decode_text(&bytes).map(Some).map_err(in_file(path)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(unreadable(path, &error)),
    }
}

pub(crate) fn read_json(path: &Path) -> Result<Option<Json>> {
    read_text(path)?.map(|text| Json::parse(&text).map_err(in_file(path))).transpose()
}

/// The files that hold the weights: those that the index names, or the single one.
pub(crate) fn weight_files(folder: &Path) -> Result<BTreeSet<String>> {
    let path = folder.join(INDEX);
    let Some(index) = read_json(&path)? else { return Ok([WEIGHTS.to_owned()].into()) };
    let names = index.required("weight_map", |map| {
        let names = map.as_object()?.iter().map(|(_, file)| match file.as_str()? {
            name if stays_inside(name) => Ok(name.to_owned()),
            name => Err(Error::input(format!("{name:?} is outside the checkpoint's folder"))),
        });
        names.collect()
    });
    names.map_err(in_file(&path))
}

/// Whether joining `relative` to a folder gives something within that folder.
pub(crate) fn stays_inside(relative: &str) -> bool {
    let mut parts = Path::new(relative).components();
    !relative.is_empty() && parts.all(|part| matches!(part, Component::Normal(_)))
}
