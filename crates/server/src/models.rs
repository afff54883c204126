//! `/v1/models`, in one reply that OpenAI's, Anthropic's and System One's clients can read.

use axum::extract::State;
use axum::response::Response;
use serde::Serialize;
use time::UtcDateTime;

use crate::service::{Service, ServiceState};
use crate::wire::json_reply;

#[derive(Serialize)]
struct ModelList<'a> {
    object: &'static str,
    data: [Model<'a>; 1],
    has_more: bool,
    models: [SystemOneModel<'a>; 1],
}

#[derive(Serialize)]
struct Model<'a> {
    id: &'a str,
    object: &'static str,
    created: u64,
    owned_by: &'static str,
    /// Clients that know vLLM read the context length here.
    max_model_len: usize,
    // These three are Anthropic's.
    r#type: &'static str,
    display_name: &'a str,
    created_at: Option<String>,
}

#[derive(Serialize)]
struct SystemOneModel<'a> {
    name: &'a str,
    description: &'static str,
    release_date: Option<String>,
}

pub(crate) async fn models(State(service): ServiceState) -> Response {
    json_reply(&ModelList {
        object: "list",
        data: [describe(&service)],
        has_more: false,
        models: [SystemOneModel {
            name: &service.model_name,
            description: "Served by furcate, under any model name.",
            release_date: start_date(&service),
        }],
    })
}

/// Any id names the one model, as in a request.
pub(crate) async fn model(State(service): ServiceState) -> Response {
    json_reply(&describe(&service))
}

fn describe(service: &Service) -> Model<'_> {
    Model {
        id: &service.model_name,
        object: "model",
        created: service.started_at,
        owned_by: "furcate",
        max_model_len: service.context().model().info().context_length,
        r#type: "model",
        display_name: &service.model_name,
        created_at: start_date(service).map(|date| format!("{date}T00:00:00Z")),
    }
}

/// A checkpoint does not say when it came out, so its date is when the server started.
fn start_date(service: &Service) -> Option<String> {
    let started = UtcDateTime::from_unix_timestamp(service.started_at as i64).ok()?;
    Some(started.date().to_string())
}
