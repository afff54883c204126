//! Answers `/v1/responses`, whole or as a stream of events.

use axum::extract::{Request, State};
use axum::response::Response;
use futures_util::{StreamExt, stream};

use super::request::{read_generation, with_responses_names};
use super::writer::ResponseWriter;
use crate::error::ApiError;
use crate::generation::Events;
use crate::openai::parameters::Streaming;
use crate::service::ServiceState;
use crate::wire::{self, event_stream, json_reply};

pub(crate) async fn responses(
    State(service): ServiceState,
    request: Request,
) -> Result<Response, ApiError> {
    let submitted = service.accept(request, |service, json, admission| {
        let generation = read_generation(service, json)?;
        let streaming = Streaming::read(json)?;
        let writer = ResponseWriter::new(service, &generation, wire::read(json)?, streaming);
        let events = generation
            .submit(service, admission)
            .map_err(with_responses_names)?;
        Ok((events, writer))
    });
    let (mut events, mut writer) = submitted.await?;
    if writer.is_streamed() {
        return Ok(stream_reply(events, writer));
    }
    while !writer.is_done() {
        writer.write(events.next().await?.event);
    }
    Ok(json_reply(writer.response()))
}

fn stream_reply(events: Events, mut writer: ResponseWriter) -> Response {
    let opening = writer.take_events();
    let rest = stream::unfold((events, writer), async |(mut events, mut writer)| {
        if writer.is_done() {
            return None;
        }
        match events.next().await {
            Ok(next) => writer.write(next.event),
            Err(error) => writer.fail(&error),
        }
        Some((writer.take_events(), (events, writer)))
    });
    event_stream(stream::iter(opening).chain(rest.flat_map(stream::iter)))
}
