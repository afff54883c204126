//! `/v1/responses`, without stored state. A request becomes a chat's.

mod output;
mod request;

use std::convert::Infallible;

use axum::extract::{Request, State};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use furcate_engine::Event;
use futures_util::{StreamExt, stream};
use serde_json::Value;

use self::output::Output;
use super::Events;
use super::call::{Call, Route};
use crate::refusal::{Refusal, json_reply};
use crate::service::Shared;

pub(crate) async fn respond(State(service): Shared, request: Request) -> Result<Response, Refusal> {
    let started = service.accept(request, |service, json, admission| {
        let call = Call::parse(service, &request::as_chat(json)?, Route::Chat)
            .map_err(request::renamed)?;
        let events = Events::new(
            service
                .start(admission, call.requests())
                .map_err(request::renamed)?,
        );
        Ok((events, Output::new(service, &call, json)?, call.stream))
    });
    let (mut events, mut output, streams) = started.await?;
    if streams {
        return Ok(streamed(events, output));
    }
    while !output.is_done() {
        output.take(events.next().await?.1);
        output.events.clear();
    }
    Ok(json_reply(output.response))
}

fn streamed(events: Events, mut output: Output) -> Response {
    let opening = std::mem::take(&mut output.events);
    let rest = stream::unfold((events, output), async |(mut events, mut output)| {
        if output.is_done() {
            return None;
        }
        let next: Result<(usize, Event), Refusal> = events.next().await;
        match next {
            Ok((_, event)) => output.take(event),
            Err(refusal) => output.fail(&refusal),
        }
        Some((std::mem::take(&mut output.events), (events, output)))
    });
    let lines = stream::iter([opening])
        .chain(rest)
        .flat_map(stream::iter)
        .map(|event: Value| {
            let named = sse::Event::default().event(event["type"].as_str().unwrap_or_default());
            Ok::<_, Infallible>(named.data(event.to_string()))
        });
    Sse::new(lines)
        .keep_alive(KeepAlive::default())
        .into_response()
}
