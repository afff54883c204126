//! Errors, in the format of the route that they happened on.

use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use furcate_core::image::without_secret;
use furcate_core::{Error, ErrorDetail, ErrorKind};
use serde::Serialize;

use crate::overflow::Overflow;
use crate::wire::json_reply;

/// Why a request failed, and its HTTP status.
#[derive(Clone, Debug)]
pub(crate) struct ApiError {
    status: StatusCode,
    error: Error,
    /// It overrides the route's format.
    format: Option<ErrorFormat>,
}

/// The formats that an error can be written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorFormat {
    OpenAi,
    Anthropic,
    SystemOne,
    /// That of Hugging Face's Text Embeddings Inference.
    Tei,
    /// OpenAI's and System One's, for a route that both kinds of client come to.
    Both,
}

/// The body of a failed request, or the last event of a failed stream.
#[derive(Default, Serialize)]
pub(crate) struct ErrorBody<'a> {
    /// Only Anthropic's format has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    r#type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<SystemOneError<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<ErrorObject>,
    /// Only TEI's format has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    error_type: Option<&'static str>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum ErrorObject {
    OpenAi(OpenAiError),
    Tei(String),
    Anthropic {
        r#type: &'static str,
        message: String,
    },
}

#[derive(Serialize)]
struct OpenAiError {
    message: String,
    r#type: &'static str,
    param: Option<String>,
    code: Option<&'static str>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum SystemOneError<'a> {
    InvalidFields([InvalidField<'a>; 1]),
    Other {
        error_type: &'static str,
        message: String,
    },
}

#[derive(Serialize)]
struct InvalidField<'a> {
    loc: Vec<&'a str>,
    msg: String,
    r#type: &'static str,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            error: Error::input(message),
            format: None,
        }
    }

    /// `names` are those that the server has.
    pub fn unknown_model(names: &[&str]) -> Self {
        let message = format!(
            "this server has no such model; use one of {}",
            names.join(", ")
        );
        Self {
            status: StatusCode::NOT_FOUND,
            error: Error::input(message).within("model"),
            format: None,
        }
    }

    pub fn in_format(self, format: ErrorFormat) -> Self {
        let format = Some(format);
        Self { format, ..self }
    }

    pub fn internal() -> Self {
        let message = "the server failed on this request";
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    /// The message, after the field at fault.
    pub fn message(&self) -> String {
        without_secret(&self.error.to_string())
    }

    pub fn body(&self, format: ErrorFormat) -> ErrorBody<'_> {
        let mut body = ErrorBody::default();
        match format {
            ErrorFormat::Anthropic => {
                body.r#type = Some("error");
                body.error = Some(self.for_anthropic());
            }
            ErrorFormat::Tei => {
                body.error = Some(ErrorObject::Tei(self.message()));
                body.error_type = Some(self.tei_error_type());
            }
            ErrorFormat::OpenAi | ErrorFormat::SystemOne | ErrorFormat::Both => {
                body.detail = (format != ErrorFormat::OpenAi).then(|| self.for_system_one());
                body.error = (format != ErrorFormat::SystemOne)
                    .then(|| ErrorObject::OpenAi(self.for_openai()));
            }
        }
        body
    }

    pub fn reply(&self, format: ErrorFormat) -> Response {
        let format = self.format.unwrap_or(format);
        let mut response = json_reply(&self.body(format));
        // System One answers a bad field with 422, and the others with 400.
        let is_bad_field =
            self.status == StatusCode::UNPROCESSABLE_ENTITY && !self.is_invalid_output();
        *response.status_mut() = match format {
            ErrorFormat::OpenAi | ErrorFormat::Anthropic if is_bad_field => StatusCode::BAD_REQUEST,
            _ => self.status,
        };
        let headers = response.headers_mut();
        if self.status == StatusCode::TOO_MANY_REQUESTS {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        } else if self.status == StatusCode::UNAUTHORIZED {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }

    fn is_invalid_output(&self) -> bool {
        self.error.detail() == Some(&ErrorDetail::InvalidOutput)
    }

    fn error_type(&self) -> &'static str {
        match self.status {
            StatusCode::UNAUTHORIZED => "authentication_error",
            StatusCode::FORBIDDEN => "permission_error",
            StatusCode::NOT_FOUND => "not_found_error",
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            // The request was sound, and another try may succeed.
            status if status.is_server_error() || self.is_invalid_output() => "server_error",
            _ => "invalid_request_error",
        }
    }

    fn tei_error_type(&self) -> &'static str {
        match self.status {
            StatusCode::TOO_MANY_REQUESTS => "overloaded",
            status if status.is_server_error() => "backend",
            _ => "validation",
        }
    }

    fn for_system_one(&self) -> SystemOneError<'_> {
        if self.status != StatusCode::UNPROCESSABLE_ENTITY {
            return SystemOneError::Other {
                error_type: self.error_type(),
                message: self.message(),
            };
        }
        let mut location = vec!["body"];
        location.extend(self.error.field().iter().map(String::as_str));
        SystemOneError::InvalidFields([InvalidField {
            loc: location,
            msg: without_secret(self.error.message()),
            r#type: "value_error",
        }])
    }

    fn for_anthropic(&self) -> ErrorObject {
        let r#type = match self.error_type() {
            _ if self.status == StatusCode::PAYLOAD_TOO_LARGE => "request_too_large",
            "server_error" => "api_error",
            other => other,
        };
        let overflow = Overflow::of(&self.error);
        let message = overflow.map_or_else(|| self.message(), Overflow::in_anthropics_words);
        ErrorObject::Anthropic { r#type, message }
    }

    fn for_openai(&self) -> OpenAiError {
        let overflow = Overflow::of(&self.error);
        let field = self.error.field().join(".");
        let code = if self.error.kind() == ErrorKind::Unsupported {
            Some("unsupported_parameter")
        } else if overflow.is_some() {
            Some("context_length_exceeded")
        } else if self.is_invalid_output() {
            Some("invalid_output")
        } else if self.status == StatusCode::UNAUTHORIZED {
            Some("invalid_api_key")
        } else if self.status == StatusCode::NOT_FOUND && field == "model" {
            Some("model_not_found")
        } else {
            None
        };
        OpenAiError {
            message: overflow.map_or_else(|| self.message(), |overflow| overflow.to_string()),
            r#type: self.error_type(),
            param: (!field.is_empty()).then_some(field),
            code,
        }
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Input | ErrorKind::Limit | ErrorKind::Unsupported | ErrorKind::Template => {
                StatusCode::UNPROCESSABLE_ENTITY
            }
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self {
            status,
            error: without_path(error),
            format: None,
        }
    }
}

/// Gives an error about a chat's field another format's name for that field. The rest of its path
/// is dropped, since formats differ below that.
pub(crate) fn rename_field(error: Error, names: &[(&str, &str)]) -> Error {
    let field = error.field().first().map_or("", String::as_str);
    let Some((_, new_name)) = names.iter().find(|(name, _)| *name == field) else {
        return error;
    };
    let renamed = Error::new(error.kind(), error.message()).within(new_name);
    match error.detail() {
        Some(detail) => renamed.with_detail(detail.clone()),
        None => renamed,
    }
}

/// The message about a file that cannot be read has its path, which a client must not learn.
fn without_path(error: Error) -> Error {
    match std::error::Error::source(&error) {
        Some(cause) if cause.is::<std::io::Error>() => {
            let message = format!("the model's files cannot be read: {cause}");
            Error::new(error.kind(), message)
        }
        _ => error,
    }
}

/// The route is not known here, so the error travels as an extension, and `guard` writes its body.
impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self)).into_response()
    }
}
