//! The errors of downloads.

use std::fmt::Display;
use std::io;

use furcate_core::{Error, ErrorKind};

pub(super) fn download_error(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Download, message)
}

pub(super) fn unwritable(what: impl Display, error: &io::Error) -> Error {
    download_error(format!(
        "cannot write {what}: {error}; make room, or point HF_HOME somewhere else"
    ))
}

pub(super) fn unexpected_response(url: &str) -> Error {
    download_error(format!(
        "{url} does not answer as Hugging Face does; check HF_ENDPOINT, HF_TOKEN and any proxy"
    ))
}
