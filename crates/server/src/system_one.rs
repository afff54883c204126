use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use furcate_core::Result;
use furcate_core::json::Json;
use furcate_engine::{Decision, Reply};

use crate::refusal::{Refusal, json_reply};
use crate::service::Shared;

pub(crate) async fn answer(service: Shared, request: Request) -> Result<Response, Refusal> {
    let read = |json: &Json| Ok((furcate_engine::Request::from_json(json)?, ()));
    decide(service, request, read, |reply, ()| {
        serde_json::to_string(&reply).ok()
    })
    .await
}

/// Answers in any format. `write` gets what `read` kept beside the request.
pub(crate) async fn decide<T: Send + 'static>(
    State(service): Shared,
    request: Request,
    read: impl FnOnce(&Json) -> Result<(furcate_engine::Request, T)> + Send + 'static,
    write: impl FnOnce(Reply, T) -> Option<String>,
) -> Result<Response, Refusal> {
    let started = service.accept(request, |service, json, admission| {
        let ((request, kept), received) = (read(json)?, admission.received);
        let decision = Decision::new(service.decider.clone(), request);
        Ok((
            service.start(admission, [decision])?.remove(0),
            kept,
            received,
        ))
    });
    let (ticket, kept, received) = started.await?;
    let mut reply = ticket.await?;
    reply.model.clone_from(&service.model_name);
    let timing = format!("engine;dur={:.3}", 1e3 * received.elapsed().as_secs_f64());
    let body = write(reply, kept).ok_or_else(Refusal::internal)?;
    Ok(([("server-timing", timing)], json_reply(body)).into_response())
}
