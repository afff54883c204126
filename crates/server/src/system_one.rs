use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use furcate_core::json::Json;
use furcate_core::{Error, ErrorKind, Result};
use furcate_engine::{Decision, Reply};

use crate::refusal::{Refusal, json_reply};
use crate::service::Shared;

pub(crate) async fn answer(service: Shared, request: Request) -> Result<Response, Refusal> {
    let read = |json: &Json| {
        let is_attached = |key: &&str| json.get(key).is_some_and(|own| *own != Json::Array(vec![]));
        if let Some(key) = ["assets", "images", "files", "videos"].into_iter().find(is_attached) {
            let message = "this is not implemented; send text only";
            return Err(Error::new(ErrorKind::Unsupported, message).within(key));
        }
        Ok((furcate_engine::Request::from_json(json)?, ()))
    };
    decide(service, request, read, |reply, ()| serde_json::to_string(&reply).ok()).await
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
        Ok((service.start(admission, [decision])?.remove(0), kept, received))
    });
    let (ticket, kept, received) = started.await?;
    let reply = ticket.await?;
    let timing = format!("engine;dur={:.3}", 1e3 * received.elapsed().as_secs_f64());
    let body = write(reply, kept).ok_or_else(Refusal::internal)?;
    Ok(([("server-timing", timing)], json_reply(body)).into_response())
}
