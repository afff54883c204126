//! `/v1/completions` and `/v1/chat/completions`.

mod call;
mod log_probs;
mod reply;

use std::convert::Infallible;

use axum::extract::{Request, State};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::json;

use self::call::{Call, Route};
use self::reply::Reply;
use crate::refusal::{Refusal, json_reply};
use crate::routes::Shared;
use crate::service::Events;
use crate::worker::Recipe;

pub(crate) async fn complete(service: Shared, request: Request) -> Result<Response, Refusal> {
    generate(service, request, Route::Completions).await
}

pub(crate) async fn chat(service: Shared, request: Request) -> Result<Response, Refusal> {
    generate(service, request, Route::Chat).await
}

async fn generate(
    State(service): Shared,
    request: Request,
    route: Route,
) -> Result<Response, Refusal> {
    let started = service.accept(request, move |service, json, ticket| {
        let call = Call::parse(service, json, route)?;
        let recipes = call.requests().map(|request| -> Recipe {
            Box::new(move |engine| engine.prepare_generation(&request))
        });
        Ok((service.start(&ticket, recipes.collect())?, Reply::new(&service.engine, call)))
    });
    let (mut events, mut reply) = started.await?;
    if reply.call.stream {
        return Ok(streamed(events, reply));
    }
    while !reply.is_done() {
        let (index, event) = events.next().await?;
        reply.collect(index, event);
    }
    tokio::task::spawn_blocking(move || json_reply(reply.whole()))
        .await
        .map_err(|_| Refusal::internal())
}

fn streamed(events: Events, reply: Reply) -> Response {
    let chunks = stream::unfold(Some((events, reply)), async |state| {
        let (mut events, mut reply) = state?;
        Some(match events.next().await {
            Ok((index, event)) => {
                (reply.chunks(index, event), (!reply.is_done()).then_some((events, reply)))
            }
            Err(refusal) => (vec![json!({"error": refusal.openai()})], None),
        })
    });
    let lines = chunks
        .flat_map(stream::iter)
        .map(|chunk| chunk.to_string())
        .chain(stream::iter(["[DONE]".to_owned()]));
    let events = lines.map(|line| Ok::<_, Infallible>(sse::Event::default().data(line)));
    Sse::new(events).keep_alive(KeepAlive::default()).into_response()
}
