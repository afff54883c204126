//! Builds errors, and says where they happened.

use std::fmt::Display;
use std::io;

use furcate_core::{Error, ErrorKind};

/// A failure to read or write. `action` is what failed, such as `cannot read FILE`.
pub(crate) fn io_error(action: impl Display, cause: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("{action}: {cause}")).with_source(cause)
}

/// Replaces the start of an error's field, such as `examples.3`, by the `place` of that record.
pub fn at_record(error: Error, place: impl Fn(usize) -> String) -> Error {
    let [_list, index, inner_fields @ ..] = error.field() else {
        return error;
    };
    let Ok(index) = index.parse() else {
        return error;
    };
    let mut placed = Error::new(error.kind(), error.message());
    for field in inner_fields.iter().rev() {
        placed = placed.within(field);
    }
    if let Some(detail) = error.detail() {
        placed = placed.with_detail(detail.clone());
    }
    placed.at(place(index))
}
