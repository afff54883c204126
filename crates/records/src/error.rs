//! Helpers that make errors and say where they happened.

use std::fmt::Display;
use std::io;

use furcate_core::{Error, ErrorDetail, ErrorKind, Result};

/// Says where, or in doing what, an error happened.
pub(crate) trait At<T> {
    fn at<P: Display>(self, place: impl FnOnce() -> P) -> Result<T>;
}

impl<T> At<T> for Result<T> {
    fn at<P: Display>(self, place: impl FnOnce() -> P) -> Result<T> {
        self.map_err(|error| error.at(place()))
    }
}

impl<T> At<T> for io::Result<T> {
    fn at<P: Display>(self, place: impl FnOnce() -> P) -> Result<T> {
        self.map_err(read_error).at(place)
    }
}

/// Unwraps an error of our own that went through a reader.
pub(crate) fn read_error(cause: io::Error) -> Error {
    cause.downcast().unwrap_or_else(io_error)
}

pub(crate) fn io_error(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::new(ErrorKind::Io, cause.to_string()).with_source(cause)
}

/// An error that another value of one of `settings` avoids.
pub(crate) fn refusal(message: String, settings: &'static [&'static str]) -> Error {
    Error::input(message).with_detail(ErrorDetail::Settings(settings))
}

macro_rules! bail {
    ($($message:tt)*) => {
        return Err(furcate_core::Error::input(format!($($message)*)))
    };
}
pub(crate) use bail;
