//! `/v1/completions`, `/v1/chat/completions` and `/v1/responses`.

mod call;
mod log_probs;
mod reply;
mod responses;

use std::convert::Infallible;

use axum::extract::{Request, State};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use furcate_engine::{Completion, Event, Ticket};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream, SelectAll};
use serde_json::json;

use self::call::{Call, Route};
use self::reply::Reply;
pub(crate) use self::responses::respond;
use crate::refusal::{Refusal, json_reply};
use crate::service::Shared;

/// The events of a request's choices, each with the choice's index. Dropping it cancels them.
struct Events(SelectAll<BoxStream<'static, (usize, furcate_core::Result<Event>)>>);

impl Events {
    fn new(tickets: Vec<Ticket<Completion>>) -> Self {
        let streams = tickets.into_iter().enumerate().map(|(index, ticket)| {
            let events = stream::unfold(Some(ticket), move |ticket| async move {
                let mut ticket = ticket?;
                Some(match ticket.next_piece().await {
                    Some(piece) => ((index, Ok(Event::Piece(piece))), Some(ticket)),
                    None => ((index, ticket.await.map(Event::Done)), None),
                })
            });
            events.boxed()
        });
        Self(stream::select_all(streams))
    }

    /// Call it only while a choice has not ended.
    async fn next(&mut self) -> Result<(usize, Event), Refusal> {
        let (index, event) = self.0.next().await.ok_or_else(Refusal::internal)?;
        Ok((index, event?))
    }
}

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
    let started = service.accept(request, move |service, json, admission| {
        let call = Call::parse(service, json, route)?;
        let events = Events::new(service.start(admission, call.requests())?);
        Ok((events, Reply::new(service, call)))
    });
    let (mut events, mut reply) = started.await?;
    if reply.call.stream {
        return Ok(streamed(events, reply));
    }
    while !reply.is_done() {
        let (index, event) = events.next().await?;
        reply.collect(index, event);
    }
    service
        .lanes
        .by_size(reply.most_bytes())
        .run(move || Ok(json_reply(reply.whole())))
        .await
}

fn streamed(events: Events, reply: Reply) -> Response {
    let chunks = stream::unfold(Some((events, reply)), async |state| {
        let (mut events, mut reply) = state?;
        Some(match events.next().await {
            Ok((index, event)) => (
                reply.chunks(index, event),
                (!reply.is_done()).then_some((events, reply)),
            ),
            Err(refusal) => (vec![json!({"error": refusal.openai()})], None),
        })
    });
    let lines = chunks
        .flat_map(stream::iter)
        .map(|chunk| chunk.to_string())
        .chain(stream::iter(["[DONE]".to_owned()]));
    let events = lines.map(|line| Ok::<_, Infallible>(sse::Event::default().data(line)));
    Sse::new(events)
        .keep_alive(KeepAlive::default())
        .into_response()
}
