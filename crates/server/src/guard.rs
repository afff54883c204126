//! The middleware that every request goes through, before and after its route.

use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use crate::app::{App, AppState};
use crate::error::{ApiError, ErrorFormat};
use crate::options::Served;
use crate::{body, origin};

/// What logs and metrics call any path that is no route, so that they hold no client's text.
const UNKNOWN_ROUTE: &str = "other";
/// The one route whose path has a client's text.
pub(crate) const MODEL_ROUTE: &str = "/v1/models/{*id}";
/// These need no key. They are the same on every server, and the page is where a key is typed.
const OPEN_ROUTES: [&str; 3] = ["/", "/health", "/openapi.json"];
/// Anthropic's clients send their key in this header.
const KEY_HEADER: &str = "x-api-key";

/// Checks the caller, writes any error in its route's format, and counts the reply.
pub(crate) async fn guard(State(app): AppState, request: Request, next: Next) -> Response {
    let start = Instant::now();
    // Where the router is nested, the matched path has a prefix, and the request's own has none.
    let uri = request.uri().clone();
    let route = match request.extensions().get::<MatchedPath>() {
        Some(matched) if matched.as_str().ends_with(MODEL_ROUTE) => MODEL_ROUTE,
        Some(_) => uri.path(),
        None => UNKNOWN_ROUTE,
    };
    let mut response = match authorize(&app, &request, route) {
        Ok(()) => next.run(request).await,
        Err(error) => {
            body::discard(request).await;
            error.into_response()
        }
    };
    if let Some(error) = response.extensions_mut().remove::<ApiError>() {
        response = error.reply(error_format(route));
    }
    let served = Served {
        route,
        status: response.status().as_u16(),
        elapsed: start.elapsed(),
    };
    app.reply_times.record(&served);
    if let Some(observer) = &app.options.observer {
        observer(&served);
    }
    app.outbox.buffer(response)
}

fn error_format(route: &str) -> ErrorFormat {
    match route {
        "/v1/systemone" => ErrorFormat::SystemOne,
        "/v1/messages" | "/v1/messages/count_tokens" => ErrorFormat::Anthropic,
        "/embed" => ErrorFormat::Tei,
        "/v1/models" | UNKNOWN_ROUTE => ErrorFormat::Both,
        _ => ErrorFormat::OpenAi,
    }
}

fn authorize(app: &App, request: &Request, route: &str) -> Result<(), ApiError> {
    if let Err(message) = origin::check(request, &app.options, app.exposure) {
        return Err(ApiError::new(StatusCode::FORBIDDEN, message));
    }
    if let Some(key) = &app.options.api_key
        && !OPEN_ROUTES.contains(&route)
        && !has_key(request, key)
    {
        let message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`";
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, message));
    }
    Ok(())
}

/// Compares in constant time, so that the time of a refusal tells nothing about the key.
fn has_key(request: &Request, key: &str) -> bool {
    let is_key = |given: &[u8]| bool::from(given.ct_eq(key.as_bytes()));
    let in_header = request.headers().get(KEY_HEADER);
    in_header.is_some_and(|given| is_key(given.as_bytes()))
        || bearer_token(request).is_some_and(|token| is_key(token.as_bytes()))
}

fn bearer_token(request: &Request) -> Option<&str> {
    let credentials = request.headers().get(AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = credentials.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
