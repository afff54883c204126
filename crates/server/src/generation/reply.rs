//! Drives a format's writer with a generation's events.

use std::time::Duration;

use axum::response::{Response, sse};
use furcate_core::{Completion, Result};
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::events::{ChoiceEvent, Event, Events};
use super::steps::Step;
use crate::error::ApiError;
use crate::wire::event_stream;

/// Writes a stream in one format.
pub(crate) trait StreamWriter: Send + 'static {
    fn write(&mut self, event: ChoiceEvent) -> Result<()>;

    /// Ends the stream.
    fn fail(&mut self, error: &ApiError);

    /// Writes an event that says nothing. Agents time out without events, and count no comments.
    fn keep_alive(&mut self);

    /// What was written since the last call.
    fn take_events(&mut self) -> Vec<sse::Event>;

    fn is_done(&self) -> bool;
}

/// Writes a reply that has one choice, and is a list of items: reasoning, text and calls.
pub(crate) trait ItemWriter {
    fn step(&mut self, step: Step);

    fn finish(&mut self, completion: &Completion);

    fn write_event(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Piece(piece) => {
                for step in Step::of_piece(piece.parts)? {
                    self.step(step);
                }
            }
            Event::Done(completion) => self.finish(&completion),
        }
        Ok(())
    }

    fn write_whole(&mut self, completion: &Completion) {
        for step in Step::of_whole(completion.parts()) {
            self.step(step);
        }
        self.finish(completion);
    }
}

/// Streams what `writer` makes of `events`, and is never silent for longer than `max_silence`.
pub(crate) fn stream_reply(
    events: Events,
    writer: impl StreamWriter,
    max_silence: Duration,
) -> Response {
    let batches = stream::unfold(
        (events, writer),
        move |(mut events, mut writer)| async move {
            let batch = next_batch(&mut events, &mut writer, max_silence).await?;
            Some((stream::iter(batch), (events, writer)))
        },
    );
    event_stream(batches.flatten())
}

/// Returns `None` at the end of the stream.
async fn next_batch(
    events: &mut Events,
    writer: &mut impl StreamWriter,
    max_silence: Duration,
) -> Option<Vec<sse::Event>> {
    let deadline = Instant::now() + max_silence;
    loop {
        let batch = writer.take_events();
        if !batch.is_empty() {
            return Some(batch);
        }
        if writer.is_done() {
            return None;
        }
        let Ok(event) = timeout_at(deadline, events.next()).await else {
            writer.keep_alive();
            continue;
        };
        if let Err(error) = event.and_then(|event| Ok(writer.write(event)?)) {
            writer.fail(&error);
        }
    }
}
