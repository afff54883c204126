//! Answers `/v1/responses`, whole or as a stream of events, and counts the tokens of its input.

use axum::extract::{Request, State};
use axum::response::Response;
use serde::Serialize;

use super::request::{Turn, with_responses_names};
use super::writer::ResponseWriter;
use crate::app::AppState;
use crate::error::ApiError;
use crate::generation::{Generation, ItemWriter, count_tokens, stream_reply};
use crate::wire::{self, json_reply};

#[derive(Serialize)]
struct InputTokens {
    object: &'static str,
    input_tokens: usize,
}

pub(crate) async fn responses(
    State(app): AppState,
    request: Request,
) -> Result<Response, ApiError> {
    let submitted = app.accept(request, |service, json, admission| {
        let (conversation, turn) = Turn::read(service, json)?;
        let generation =
            Generation::of_conversation(service, conversation).map_err(with_responses_names)?;
        let writer = ResponseWriter::new(service, &generation, turn, wire::read(json)?);
        let events = generation
            .submit(service, admission)
            .map_err(with_responses_names)?;
        Ok((events, writer))
    });
    let (events, mut writer) = submitted.await?;
    if writer.is_streamed() {
        return Ok(stream_reply(events, writer, app.options.max_silence));
    }
    writer.write_whole(&events.only_result().await?);
    Ok(json_reply(writer.response()))
}

pub(crate) async fn input_tokens(
    State(app): AppState,
    request: Request,
) -> Result<Response, ApiError> {
    let reply = app.accept(request, |service, json, _admission| {
        let (conversation, _) = Turn::read(service, json)?;
        Ok(json_reply(&InputTokens {
            object: "response.input_tokens",
            input_tokens: count_tokens(service, conversation)?,
        }))
    });
    reply.await
}
