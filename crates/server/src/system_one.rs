use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use furcate_core::{Error, ErrorKind};
use furcate_engine::Decision;

use crate::refusal::{Refusal, json_reply};
use crate::service::Shared;

pub(crate) async fn answer(State(service): Shared, request: Request) -> Result<Response, Refusal> {
    let started = service.accept(request, |service, json, admission| {
        if json.get("assets").is_some() {
            let message = "this is not implemented; send text only";
            return Err(Error::new(ErrorKind::Unsupported, message).within("assets"));
        }
        let (request, received) = (furcate_engine::Request::from_json(json)?, admission.received);
        let decision = Decision::new(service.decider.clone(), request);
        Ok((service.start(admission, [decision])?.remove(0), received))
    });
    let (ticket, received) = started.await?;
    let reply = ticket.await?;
    let timing = format!("engine;dur={:.3}", 1e3 * received.elapsed().as_secs_f64());
    let body = serde_json::to_string(&reply).map_err(|_| Refusal::internal())?;
    Ok(([("server-timing", timing)], json_reply(body)).into_response())
}
