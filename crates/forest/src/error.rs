//! The error type of all of furcate.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

/// The result of anything in furcate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for callers that react differently to different causes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A request or a setting is malformed.
    Input,
    /// A request is well formed but too large.
    Limit,
    /// A model's files are missing, damaged or do not belong together.
    Checkpoint,
    /// An architecture or option is not implemented.
    Unsupported,
    /// A model could not be fetched.
    Download,
    /// A device is missing, too small or has failed.
    Device,
    /// A chat or prompt template is broken, or refused its input.
    Template,
    /// A file or a socket cannot be read or written.
    Io,
    /// A model returned something that it must not.
    Model,
}

/// The facts behind an error, so that no caller has to read its message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorDetail {
    /// A prompt is longer than the model's context.
    ContextLength {
        /// The context length.
        max_tokens: usize,
    },
    /// A request has too many tokens.
    RequestTokens {
        /// The limit.
        max_tokens: usize,
    },
    /// A request would not fit in memory even alone.
    Memory {
        /// What it needs.
        needed_bytes: usize,
        /// The limit.
        budget_bytes: usize,
    },
    /// A model's finished output breaks its schema, or has a call that cannot be read.
    InvalidOutput,
    /// A device cannot be used.
    Unavailable {
        /// Why not.
        reason: String,
    },
    /// Another value of one of these settings avoids the error. They are named as in the options.
    Settings(&'static [&'static str]),
}

/// A failure, with a message that names the cause and, where there is one, the remedy.
///
/// The message is complete: it already includes that of its
/// [`source`](std::error::Error::source).
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    field: Vec<String>,
    detail: Option<ErrorDetail>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            field: Vec::new(),
            detail: None,
            source: None,
        }
    }

    /// An error of kind [`ErrorKind::Input`].
    pub fn input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    /// An error of kind [`ErrorKind::Limit`].
    pub fn limit(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Limit, message)
    }

    /// Places the error inside `field` of a request. Call it from the inside out.
    #[must_use]
    pub fn within(mut self, field: impl fmt::Display) -> Self {
        self.field.insert(0, field.to_string());
        self
    }

    /// Puts `place`, such as a file's name, before the message.
    #[must_use]
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self {
            message: format!("{place}: {self}"),
            field: Vec::new(),
            ..self
        }
    }

    /// Adds the facts behind it.
    #[must_use]
    pub fn with_detail(self, detail: ErrorDetail) -> Self {
        Self {
            detail: Some(detail),
            ..self
        }
    }

    /// Adds the error that caused it.
    #[must_use]
    pub fn with_source(self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        let source: Box<_> = source.into();
        Self {
            source: Some(Arc::from(source)),
            ..self
        }
    }

    /// The facts behind it, for the errors that have them.
    pub fn detail(&self) -> Option<&ErrorDetail> {
        self.detail.as_ref()
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The message, without the field.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The path to the field at fault, from the outside in. Empty if no field is.
    pub fn field(&self) -> &[String] {
        &self.field
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.field.is_empty() {
            write!(f, "{}: ", self.field.join("."))?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

/// Errors are equal if they are of one kind and say the same.
impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind && self.message == other.message && self.field == other.field
    }
}

impl Eq for Error {}

// The source is never changed, so a panic cannot leave it in a broken state.
impl UnwindSafe for Error {}
impl RefUnwindSafe for Error {}
