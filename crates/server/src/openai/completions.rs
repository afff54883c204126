//! `/v1/completions` and `/v1/chat/completions`.

use axum::extract::{Request, State};
use axum::response::Response;

use super::reply::{ReplyWriter, Route};
use super::request::{read_chat, read_completion};
use crate::app::{App, AppState};
use crate::error::ApiError;
use crate::generation::{StreamWriter, stream_reply};
use crate::wire;

pub(crate) async fn completions(
    State(app): AppState,
    request: Request,
) -> Result<Response, ApiError> {
    generate(&app, request, Route::Completions).await
}

pub(crate) async fn chat_completions(
    State(app): AppState,
    request: Request,
) -> Result<Response, ApiError> {
    generate(&app, request, Route::Chat).await
}

async fn generate(app: &App, request: Request, route: Route) -> Result<Response, ApiError> {
    let submitted = app.accept(request, move |service, json, admission| {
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
        return Ok(stream_reply(events, writer, app.options.max_silence));
    }
    while !writer.is_done() {
        writer.keep_result(events.next().await?);
    }
    // With log-probabilities a reply can be megabytes, too much to write on a thread for I/O.
    let lane = app.lanes.for_text(writer.approximate_bytes());
    lane.run(move || Ok(writer.whole_reply()?)).await
}
