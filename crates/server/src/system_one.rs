use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use furcate_core::{Error, ErrorKind};
use furcate_engine::Event;

use crate::refusal::{Refusal, json_reply};
use crate::routes::Shared;

pub(crate) async fn answer(State(service): Shared, request: Request) -> Result<Response, Refusal> {
    let started = service.accept(request, |service, json, ticket| {
        if json.get("assets").is_some() {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "this is not implemented; send text only",
            )
            .within("assets"));
        }
        let (request, decider) =
            (furcate_engine::Request::from_json(json)?, service.decider.clone());
        let events = service.start(
            &ticket,
            vec![Box::new(move |engine| engine.prepare_decision(&decider, &request))],
        )?;
        Ok((events, ticket.received))
    });
    let (mut events, received) = started.await?;
    let (_, Event::Answered(reply)) = events.next().await? else { return Err(Refusal::internal()) };
    let timing = format!("engine;dur={:.3}", 1e3 * received.elapsed().as_secs_f64());
    let body = serde_json::to_string(&reply).map_err(|_| Refusal::internal())?;
    Ok(([("server-timing", timing)], json_reply(body)).into_response())
}
