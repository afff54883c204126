//! Writes replies, whole or as server-sent events.
//!
//! Keys go out in the order of a struct's fields. Replies hold an `f32` as an `f64`, so that a
//! client which parses doubles gets exactly the number that the model computed.

use std::convert::Infallible;
use std::time::{SystemTime, UNIX_EPOCH};

use axum::http::header::CONTENT_TYPE;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};
use serde::Serialize;

/// A field that a format requires, and that is always `[]` here.
pub(crate) type EmptyList = [(); 0];

pub(crate) fn to_json(body: &impl Serialize) -> String {
    serde_json::to_string(body).expect("a reply is plain data, and its keys are strings")
}

pub(crate) fn json_reply(body: &impl Serialize) -> Response {
    ([(CONTENT_TYPE, "application/json")], to_json(body)).into_response()
}

pub(crate) fn event_stream(events: impl Stream<Item = Event> + Send + 'static) -> Response {
    Sse::new(events.map(Ok::<_, Infallible>)).into_response()
}

/// An id with 128 random bits from the system, so that nobody can guess it.
pub(crate) fn secret_id(prefix: &str) -> String {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the system gives random bytes");
    format!("{prefix}_{:032x}", u128::from_ne_bytes(bytes))
}

/// The present, in seconds since 1970.
pub(crate) fn unix_seconds() -> u64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    since_epoch.unwrap_or_default().as_secs()
}
