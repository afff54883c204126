//! `/v1/models`, in one reply that OpenAI's, Anthropic's and System One's clients can read.

use axum::extract::{Path, State};
use axum::response::Response;
use serde::Serialize;
use time::UtcDateTime;

use crate::app::{App, AppState};
use crate::error::ApiError;
use crate::service::{Purpose, Service};
use crate::wire::json_reply;

#[derive(Serialize)]
struct ModelList<'a> {
    object: &'static str,
    data: Vec<Model<'a>>,
    has_more: bool,
    models: Vec<SystemOneModel<'a>>,
}

#[derive(Serialize)]
struct Model<'a> {
    id: &'a str,
    object: &'static str,
    created: u64,
    owned_by: &'static str,
    /// Clients that know vLLM read the context length here.
    max_model_len: usize,
    /// As in vLLM, the model that an adapter is on.
    #[serde(skip_serializing_if = "Option::is_none")]
    parent: Option<&'a str>,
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

pub(crate) async fn models(State(app): AppState) -> Response {
    let description = match app.services.len() {
        1 => "Served by furcate, under any model name.",
        _ => "Served by furcate.",
    };
    let for_system_one = app.services.iter().map(|service| SystemOneModel {
        name: &service.model_name,
        description,
        release_date: start_date(&app),
    });
    json_reply(&ModelList {
        object: "list",
        data: app
            .services
            .iter()
            .map(|service| describe(&app, service))
            .collect(),
        has_more: false,
        models: for_system_one.collect(),
    })
}

/// An id picks a model as it does in a request.
pub(crate) async fn model(
    State(app): AppState,
    Path(parameters): Path<Vec<(String, String)>>,
) -> Result<Response, ApiError> {
    // Where the router is nested, the path may have the application's own parameters first.
    let id = parameters.last().map(|(_, id)| id.as_str());
    Ok(json_reply(&describe(
        &app,
        app.service(id, Purpose::Generate)?,
    )))
}

fn describe<'a>(app: &App, service: &'a Service) -> Model<'a> {
    Model {
        id: &service.model_name,
        object: "model",
        created: app.started_at,
        owned_by: "furcate",
        max_model_len: service.context().model().info().context_length,
        parent: service.parent.as_deref(),
        r#type: "model",
        display_name: &service.model_name,
        created_at: start_date(app).map(|date| format!("{date}T00:00:00Z")),
    }
}

/// A checkpoint does not say when it came out, so its date is when the server started.
fn start_date(app: &App) -> Option<String> {
    let started = UtcDateTime::from_unix_timestamp(app.started_at as i64).ok()?;
    Some(started.date().to_string())
}
