//! Errors and panics become the exceptions of `furcate._errors`.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Result;
use furcate_cli::failure::explain_chain;
use furcate_core::{Error, ErrorKind};
use pyo3::prelude::*;

use crate::{keywords, process};

/// The way into Rust: without the GIL, not after a fork, and with no panic getting out.
pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    let checked = || caught(|| process::check().map_err(Into::into).and_then(|()| work()));
    py.detach(checked)
        .map_err(|error| exception(py, &error).unwrap_or_else(|other| other))
}

pub fn caught<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Error::new(ErrorKind::Model, "furcate failed on this call").into()))
}

pub fn message(error: &anyhow::Error) -> String {
    keywords::for_flags(explain_chain(error))
}

fn exception(py: Python, error: &anyhow::Error) -> PyResult<PyErr> {
    let own = error
        .chain()
        .find_map(|cause| cause.downcast_ref::<Error>());
    let is_io = error.chain().any(|cause| cause.is::<std::io::Error>());
    let class = match own.map_or(
        if is_io {
            ErrorKind::Io
        } else {
            ErrorKind::Input
        },
        Error::kind,
    ) {
        ErrorKind::Input => "InputError",
        ErrorKind::Limit => "LimitError",
        ErrorKind::Checkpoint => "CheckpointError",
        ErrorKind::Unsupported => "UnsupportedError",
        ErrorKind::Download => "DownloadError",
        ErrorKind::Device => "DeviceError",
        ErrorKind::Template => "TemplateError",
        ErrorKind::Io => "FileError",
        ErrorKind::Model => "ModelError",
        _ => "Error",
    };
    let class = py.import("furcate._errors")?.getattr(class)?;
    Ok(PyErr::from_value(class.call1((message(error),))?))
}
