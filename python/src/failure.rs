//! Errors and panics become the exceptions of `furcate._errors`.

use std::panic::{AssertUnwindSafe, catch_unwind};

use furcate_core::{Error, ErrorKind, Result};
use furcate_engine::settings::explain;
use pyo3::prelude::*;

use crate::process;

/// The way into Rust: without the GIL, not after a fork, and with no panic getting out.
pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    let result = py.detach(|| {
        process::check_not_forked()?;
        catch_panic(work)
    });
    match result {
        Ok(value) => Ok(value),
        Err(error) => Err(exception(py, &error)?),
    }
}

pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(internal_error()))
}

pub fn internal_error() -> Error {
    Error::new(ErrorKind::Model, "furcate failed on this call")
}

/// An error's message, and the keywords that avoid it. A keyword has its setting's name.
pub fn message(error: &Error) -> String {
    explain(error, str::to_owned)
}

fn exception(py: Python, error: &Error) -> PyResult<PyErr> {
    let class_name = match error.kind() {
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
    let class = py.import("furcate._errors")?.getattr(class_name)?;
    Ok(PyErr::from_value(class.call1((message(error),))?))
}
