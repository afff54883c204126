//! Errors, in the format of the route that they happened on.

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use furcate_core::{Error, ErrorDetail, ErrorKind};
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    status: StatusCode,
    error: Error,
}

pub(crate) fn json_reply(body: impl ToString) -> Response {
    ([(CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

impl From<Error> for Refusal {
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
        }
    }
}

/// The message about a file that cannot be read has its path, which is no business of a client's.
fn without_path(error: Error) -> Error {
    match std::error::Error::source(&error) {
        Some(cause) if cause.is::<std::io::Error>() => Error::new(
            error.kind(),
            format!("the model's files cannot be read: {cause}"),
        ),
        _ => error,
    }
}

/// The route is not known here, so `routes` finishes the reply.
impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self)).into_response()
    }
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            error: Error::input(message),
        }
    }

    pub fn internal() -> Self {
        Self::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "the server failed on this request",
        )
    }

    fn error_type(&self) -> &'static str {
        match self.status.as_u16() {
            401 => "authentication_error",
            403 => "permission_error",
            404 => "not_found_error",
            429 => "rate_limit_error",
            500.. => "server_error",
            _ => "invalid_request_error",
        }
    }

    fn detail(&self) -> Value {
        if self.status != StatusCode::UNPROCESSABLE_ENTITY {
            return json!({"error_type": self.error_type(), "message": self.error.to_string()});
        }
        let place = Vec::from_iter(
            ["body"]
                .into_iter()
                .chain(self.error.field().iter().map(String::as_str)),
        );
        json!([{"loc": place, "msg": self.error.message(), "type": "value_error"}])
    }

    pub fn openai(&self) -> Value {
        let field = Some(self.error.field().join(".")).filter(|field| !field.is_empty());
        let code = match (self.error.kind(), self.error.detail()) {
            (ErrorKind::Unsupported, _) => Some("unsupported_parameter"),
            (_, Some(ErrorDetail::ContextLength { .. })) => Some("context_length_exceeded"),
            _ => (self.status == StatusCode::UNAUTHORIZED).then_some("invalid_api_key"),
        };
        let message = self.error.to_string();
        json!({"message": message, "type": self.error_type(), "param": field, "code": code})
    }

    pub fn reply(&self, route: &str) -> Response {
        let mut response = match (route, self.status) {
            ("/v1/systemone", status) => (status, json_reply(json!({"detail": self.detail()}))),
            // Both kinds of client come here.
            ("/v1/models" | "other", status) => (
                status,
                json_reply(json!({"detail": self.detail(), "error": self.openai()})),
            ),
            (_, StatusCode::UNPROCESSABLE_ENTITY) => (
                StatusCode::BAD_REQUEST,
                json_reply(json!({"error": self.openai()})),
            ),
            (_, status) => (status, json_reply(json!({"error": self.openai()}))),
        }
        .into_response();
        let header = match self.status {
            StatusCode::TOO_MANY_REQUESTS => Some((RETRY_AFTER, HeaderValue::from_static("1"))),
            StatusCode::UNAUTHORIZED => {
                Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")))
            }
            _ => None,
        };
        response.headers_mut().extend(header);
        response
    }
}
