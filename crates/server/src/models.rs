//! `/v1/models`, in one reply that both OpenAI's and System One's clients can read.

use axum::extract::State;
use axum::response::Response;
use serde::Serialize;
use time::UtcDateTime;

use crate::service::ServiceState;
use crate::wire::json_reply;

#[derive(Serialize)]
struct ModelList<'a> {
    object: &'static str,
    data: [OpenAiModel<'a>; 1],
    models: [SystemOneModel<'a>; 1],
}

#[derive(Serialize)]
struct OpenAiModel<'a> {
    id: &'a str,
    object: &'static str,
    created: u64,
    owned_by: &'static str,
}

#[derive(Serialize)]
struct SystemOneModel<'a> {
    name: &'a str,
    description: &'static str,
    release_date: Option<String>,
}

pub(crate) async fn models(State(service): ServiceState) -> Response {
    // A checkpoint does not say when it came out, so both dates are when the server started.
    let started = UtcDateTime::from_unix_timestamp(service.started_at as i64).ok();
    json_reply(&ModelList {
        object: "list",
        data: [OpenAiModel {
            id: &service.model_name,
            object: "model",
            created: service.started_at,
            owned_by: "furcate",
        }],
        models: [SystemOneModel {
            name: &service.model_name,
            description: "Served by furcate, under any model name.",
            release_date: started.map(|time| time.date().to_string()),
        }],
    })
}
