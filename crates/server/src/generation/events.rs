//! Merges the tickets of a request's choices into one stream.

use furcate_core::{Completion, Piece, Result};
use furcate_engine::Ticket;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream, SelectAll};

use crate::error::ApiError;

/// A choice gives pieces, and then its result.
pub(crate) enum Event {
    Piece(Piece),
    Done(Completion),
}

pub(crate) struct ChoiceEvent {
    /// The choice's index.
    pub choice: usize,
    pub event: Event,
}

/// The events of all choices, as they come. Dropping it cancels the choices.
pub(crate) struct Events(SelectAll<BoxStream<'static, Result<ChoiceEvent>>>);

impl Events {
    pub fn new(tickets: Vec<Ticket<Completion>>) -> Self {
        let mut streams = SelectAll::new();
        for (choice, ticket) in tickets.into_iter().enumerate() {
            streams.push(events_of(choice, ticket));
        }
        Self(streams)
    }

    /// Call it only while some choice has not ended.
    pub async fn next(&mut self) -> Result<ChoiceEvent, ApiError> {
        let next = self.0.next().await.ok_or_else(ApiError::internal)??;
        // The formats can say that an output was cut off, but not that it breaks its schema.
        if let Event::Done(completion) = &next.event
            && completion.violation.is_some()
        {
            completion.check_whole()?;
        }
        Ok(next)
    }

    /// Waits for the result of a request that has one choice.
    pub async fn only_result(mut self) -> Result<Completion, ApiError> {
        loop {
            if let Event::Done(completion) = self.next().await?.event {
                return Ok(completion);
            }
        }
    }
}

fn events_of(choice: usize, ticket: Ticket<Completion>) -> BoxStream<'static, Result<ChoiceEvent>> {
    let events = stream::unfold(Some(ticket), |ticket| async move {
        let mut ticket = ticket?;
        match ticket.next_piece().await {
            Some(piece) => Some((Ok(Event::Piece(piece)), Some(ticket))),
            None => Some((ticket.await.map(Event::Done), None)),
        }
    });
    events
        .map(move |event| event.map(|event| ChoiceEvent { choice, event }))
        .boxed()
}
