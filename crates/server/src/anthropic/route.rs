//! Answers `/v1/messages`, whole or as a stream of events, and counts the tokens of its input.

use axum::extract::{Request, State};
use axum::response::Response;
use serde::{Deserialize, Serialize};

use super::request::{read_conversation, with_anthropics_names};
use super::writer::MessageWriter;
use crate::app::AppState;
use crate::error::ApiError;
use crate::generation::{self, Generation, ItemWriter, stream_reply};
use crate::wire::{self, json_reply};

#[derive(Deserialize)]
struct Streaming {
    #[serde(default)]
    stream: bool,
}

#[derive(Serialize)]
struct TokenCount {
    input_tokens: usize,
}

pub(crate) async fn messages(State(app): AppState, request: Request) -> Result<Response, ApiError> {
    let submitted = app.accept(request, |service, json, admission| {
        let Streaming { stream } = wire::read(json)?;
        let conversation = read_conversation(service, json)?;
        let generation =
            Generation::of_conversation(service, conversation).map_err(with_anthropics_names)?;
        let events = generation
            .submit(service, admission)
            .map_err(with_anthropics_names)?;
        Ok((events, MessageWriter::new(service, &generation, stream)))
    });
    let (events, mut writer) = submitted.await?;
    if writer.is_streamed() {
        return Ok(stream_reply(events, writer, app.options.max_silence));
    }
    writer.write_whole(&events.only_result().await?);
    Ok(json_reply(writer.message()))
}

pub(crate) async fn count_tokens(
    State(app): AppState,
    request: Request,
) -> Result<Response, ApiError> {
    let reply = app.accept(request, |service, json, _admission| {
        let conversation = read_conversation(service, json)?;
        let input_tokens = generation::count_tokens(service, conversation)?;
        Ok(json_reply(&TokenCount { input_tokens }))
    });
    reply.await
}
