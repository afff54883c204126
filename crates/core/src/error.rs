use std::fmt;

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

/// A failure, with a message that names the cause and, where there is one, the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    field: Vec<String>,
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), field: Vec::new() }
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

impl std::error::Error for Error {}
