//! `/v1/completions` and `/v1/chat/completions`.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;

use super::reply::{ReplyWriter, Route};
use super::request::{read_chat, read_completion};
use crate::error::ApiError;
use crate::generation::{StreamWriter, stream_reply};
use crate::service::{Service, ServiceState};
use crate::wire;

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
        let streaming = wire::read(json)?;
        let events = generation.submit(service, admission)?;
        let writer = ReplyWriter::new(service, route, generation, streaming);
        Ok((events, writer))
    });
    let (mut events, mut writer) = submitted.await?;
    if writer.is_streamed() {
        return Ok(stream_reply(events, writer, service.options.max_silence));
    }
    while !writer.is_done() {
        writer.keep_result(events.next().await?);
    }
    // With log-probabilities a reply can be megabytes, too much to write on a thread for I/O.
    let lane = service.lanes.for_text(writer.approximate_bytes());
    lane.run(move || Ok(writer.whole_reply()?)).await
}
