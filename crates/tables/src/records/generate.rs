//! Generates for a file of prompts and chats, with continuous batching and results in input order.

use std::collections::VecDeque;

use furcate_core::Result;
use furcate_core::json::Json;
use furcate_engine::settings::GenerationSettings;
use furcate_engine::{Completion, Engine, GenerateOptions, GenerateRequest, Handle, Ticket};
use serde_json::json;

use super::stream::{Origin, Parsed, RecordRun, RecordStream};
use crate::observer::{Generated, Observer, Outcome};
use crate::summary::RunSummary;

/// With a second batch in the engine's queue, a request that ends is replaced in the next pass.
const BATCHES_IN_FLIGHT: usize = 2;
/// At most this many batches' worth of results wait for a slow one that comes before them.
const MAX_WAITING_BATCHES: usize = 64;

/// A record whose result is not written yet.
struct Pending {
    origin: Origin,
    ticket: Result<Ticket<Completion>>,
}

impl RecordRun<Json> {
    /// Continues each record's `prompt`, or answers its `messages`. `settings` give the fields that
    /// a record leaves out.
    pub fn generate(
        self,
        engine: &Engine,
        settings: &GenerationSettings,
        options: &GenerateOptions,
        observer: &mut dyn Observer,
    ) -> Result<RunSummary> {
        let base_sampling = settings.sampling.read(engine.checkpoint())?;
        let defaults = settings.request(&base_sampling)?;
        let handle = engine.spawn(options);
        let identity = json!(["generate", settings.filled_from(&base_sampling)]);
        let mut stream = self.start(engine, identity, Ok, &mut |_| {}, observer)?;

        let batch_size = engine.limits().batch_size.max(1);
        let mut pending = VecDeque::new();
        let mut has_warned = false;
        loop {
            let in_flight = handle.stats().in_flight;
            let room_in_engine = (BATCHES_IN_FLIGHT * batch_size).saturating_sub(in_flight);
            let room_in_queue = MAX_WAITING_BATCHES * batch_size - pending.len();
            let batch = if pending.is_empty() {
                let batch = stream.wait_for_batch(room_in_engine)?;
                batch.unwrap_or_default()
            } else {
                stream.ready_records(room_in_engine.min(room_in_queue))?
            };
            pending.extend(submit(&handle, batch, &defaults));

            let Some(mut due) = pending.pop_front() else {
                break;
            };
            // Each piece is a chance to submit the records that the engine has room for by now.
            if let Some(piece) = due.ticket.as_mut().ok().and_then(Ticket::wait_for_piece) {
                stream.writer.observer.piece(&piece.text)?;
                pending.push_front(due);
                continue;
            }
            write(&mut stream, due)?;
            if !has_warned && has_foreign_mtp_head(&handle) {
                warn_of_foreign_mtp_head(stream.writer.observer);
                has_warned = true;
            }
        }
        Ok(stream.writer.finish(handle.stats().generated_tokens))
    }
}

/// Submits the good records together, so that they start in the same pass.
fn submit(handle: &Handle, batch: Vec<Parsed<Json>>, defaults: &GenerateRequest) -> Vec<Pending> {
    let mut requests = Vec::new();
    let mut errors = Vec::new();
    let mut origins = Vec::new();
    for Parsed { origin, request } in batch {
        origins.push(origin);
        match request.and_then(|json| GenerateRequest::from_json(&json, defaults)) {
            Ok(request) => {
                requests.push(request);
                errors.push(None);
            }
            Err(error) => errors.push(Some(error)),
        }
    }
    let mut tickets = handle.submit_all(requests).into_iter();
    let mut pending = Vec::new();
    for (origin, error) in origins.into_iter().zip(errors) {
        let ticket = match error {
            Some(error) => Err(error),
            None => tickets.next().expect("each request has a ticket"),
        };
        pending.push(Pending { origin, ticket });
    }
    pending
}

fn write(stream: &mut RecordStream<Json>, Pending { origin, ticket }: Pending) -> Result<()> {
    let completion = match ticket.and_then(Ticket::wait) {
        Ok(completion) => completion,
        Err(error) => return stream.write_failure(&origin, &error, None),
    };
    if let Err(cut_off) = completion.check_whole() {
        return stream.write_failure(&origin, &cut_off, Some(&completion.text));
    }
    let generated = Generated {
        id: origin.id,
        completion,
    };
    stream.write_success(&generated, Outcome::Generated(&generated))
}

fn has_foreign_mtp_head(handle: &Handle) -> bool {
    handle.drafter().starts_with("mtp") && handle.drafts_are_rarely_right()
}

fn warn_of_foreign_mtp_head(observer: &mut dyn Observer) {
    observer.warning(&format!(
        "the MTP head is almost never right, so it does not match this model; \
         the output is unaffected, but {} lookup may be faster",
        observer.spell("drafter")
    ));
}
