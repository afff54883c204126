//! `/v1/completions` and `/v1/chat/completions`.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::{Response, sse};
use futures_util::{StreamExt, stream};

use super::parameters::Streaming;
use super::reply::{ReplyWriter, Route};
use super::request::{read_chat, read_completion};
use crate::error::{ApiError, ErrorFormat};
use crate::generation::Events;
use crate::service::{Service, ServiceState};
use crate::wire::{event_stream, to_json};

const END_OF_STREAM: &str = "[DONE]";

pub(crate) async fn completions(
    State(service): ServiceState,
    request: Request,
) -> Result<Response, ApiError> {
    generate(&service, request, Route::Completions).await
}

pub(crate) async fn chat_completions(
    State(service): ServiceState,
    request: Request,
) -> Result<Response, ApiError> {
    generate(&service, request, Route::Chat).await
}

async fn generate(
    service: &Arc<Service>,
    request: Request,
    route: Route,
) -> Result<Response, ApiError> {
    let submitted = service.accept(request, move |service, json, admission| {
        let generation = match route {
            Route::Completions => read_completion(service, json)?,
            Route::Chat => read_chat(service, json)?,
        };
        let streaming = Streaming::read(json)?;
        let events = generation.submit(service, admission)?;
        let writer = ReplyWriter::new(service, route, generation, streaming);
        Ok((events, writer))
    });
    let (mut events, mut writer) = submitted.await?;
    if writer.is_streamed() {
        return Ok(stream_reply(events, writer));
    }
    while !writer.is_done() {
        writer.keep_result(events.next().await?);
    }
    // With log-probabilities a reply can be megabytes, too much to write on a thread for I/O.
    let lane = service.lanes.for_text(writer.approximate_bytes());
    lane.run(move || Ok(writer.whole_reply())).await
}

fn stream_reply(events: Events, writer: ReplyWriter) -> Response {
    let chunks = stream::unfold(Some((events, writer)), async |state| {
        let (mut events, mut writer) = state?;
        match events.next().await {
            Ok(event) => {
                let chunks = writer.chunks(event);
                let next_state = (!writer.is_done()).then_some((events, writer));
                Some((chunks, next_state))
            }
            Err(error) => Some((vec![to_json(&error.body(ErrorFormat::OpenAi))], None)),
        }
    });
    let lines = chunks
        .flat_map(stream::iter)
        .chain(stream::iter([END_OF_STREAM.to_owned()]));
    event_stream(lines.map(|line| sse::Event::default().data(line)))
}
