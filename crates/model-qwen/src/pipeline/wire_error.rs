//! An error, as one stage sends it to the next.

use furcate_core::{Error, ErrorKind};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct WireError {
    /// Its index in [`ERROR_KINDS`].
    kind: usize,
    message: String,
}

const ERROR_KINDS: [ErrorKind; 7] = [
    ErrorKind::Device,
    ErrorKind::Input,
    ErrorKind::Limit,
    ErrorKind::Checkpoint,
    ErrorKind::Unsupported,
    ErrorKind::Download,
    ErrorKind::Model,
];

impl From<Error> for WireError {
    fn from(error: Error) -> Self {
        let kind = ERROR_KINDS.iter().position(|&kind| kind == error.kind());
        Self {
            kind: kind.unwrap_or(0),
            message: error.to_string(),
        }
    }
}

impl From<WireError> for Error {
    fn from(error: WireError) -> Self {
        let kind = ERROR_KINDS.get(error.kind).unwrap_or(&ErrorKind::Device);
        Self::new(*kind, error.message)
    }
}
