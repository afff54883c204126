//! Writes replies, whole or as server-sent events.
//!
//! Keys go out in the order of a struct's fields. Replies hold an `f32` as an `f64`, so that a
//! client which parses doubles gets exactly the number that the model computed.

use std::convert::Infallible;
use std::time::{SystemTime, UNIX_EPOCH};

use axum::http::header::CONTENT_TYPE;
use axum::response::sse::{Event, KeepAlive, Sse};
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

/// Streams `events`, with a comment now and then while there are none.
pub(crate) fn event_stream(events: impl Stream<Item = Event> + Send + 'static) -> Response {
    Sse::new(events.map(Ok::<_, Infallible>))
        .keep_alive(KeepAlive::default())
        .into_response()
}

/// The present, in seconds since 1970.
pub(crate) fn unix_seconds() -> u64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    since_epoch.unwrap_or_default().as_secs()
}
