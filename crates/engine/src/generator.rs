//! The engine's loop, stepped by hand.

use std::collections::HashMap;
use std::sync::Arc;

use furcate_batching::{JobId, Schedule};
use furcate_core::{AnyState, Completion, Piece, Result, Usage};
use furcate_decide::Reply;
use furcate_speculative::Speculator;

use crate::batch::{Batch, Update};
use crate::context::TaskContext;
use crate::request::GenerateRequest;
use crate::work::Work;

/// Runs the passes of a [`Handle`](crate::Handle) on your own thread, one at a time, as a benchmark
/// needs. As an iterator it yields the requests' events, and ends when no request is left.
///
/// ```
/// use furcate_engine::{Engine, EngineOptions, Event, GenerateOptions, GenerateRequest};
///
/// let engine = Engine::open("random:tiny-qwen3", &EngineOptions::default())?;
/// let mut generator = engine.generator(&GenerateOptions::default());
/// generator.submit(&GenerateRequest::prompt("Once upon a time"))?;
/// for (_, event) in generator {
///     if let Event::Piece(piece) = event? {
///         print!("{}", piece.text);
///     }
/// }
/// # Ok::<(), furcate_engine::Error>(())
/// ```
pub struct Generator {
    context: TaskContext,
    batch: Batch,
    unread: std::vec::IntoIter<(JobId, Result<Event>)>,
}

/// What happened to one request. Its pieces come first, then `Done` or an error.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// New tokens, and the text that is settled.
    Piece(Piece),
    /// The whole result.
    Done(Completion),
    /// The answers to questions. It is their only event.
    Answered(Reply),
}

impl Generator {
    pub(crate) fn new(
        context: TaskContext,
        schedule: Schedule,
        speculator: Speculator<AnyState>,
    ) -> Self {
        let batch = Batch::new(&context, schedule, speculator);
        Self {
            context,
            batch,
            unread: Default::default(),
        }
    }

    /// Checks a request, and queues it.
    pub fn submit(&mut self, request: &GenerateRequest) -> Result<JobId> {
        self.start(Work::new(Arc::new(request.clone()), &self.context)?)
    }

    /// Queues a request that the same engine has prepared.
    pub fn start(&mut self, work: Work) -> Result<JobId> {
        self.batch.start(work)
    }

    /// Gives a request up. What it had computed goes to the cache, for a retry to go on from.
    pub fn cancel(&mut self, id: JobId) {
        self.batch.cancel(id);
    }

    /// Whether no request is waiting or running.
    pub fn is_idle(&self) -> bool {
        self.batch.scheduler.is_idle()
    }

    /// Whether one more request would help to fill a batch.
    pub fn has_room(&self) -> bool {
        self.batch.scheduler.has_room()
    }

    /// What has gone through the model.
    pub fn usage(&self) -> Usage {
        self.batch.scheduler.usage()
    }

    /// The drafters' names, joined by `+`: `model`, `self`, `mtp`, `lookup`, or that of your own.
    pub fn drafter(&self) -> &str {
        self.batch.speculator.drafter()
    }

    /// Whether drafts are almost never right. A head that drafts so was made for another model.
    pub fn drafts_are_rarely_right(&self) -> bool {
        self.batch.speculator.is_rarely_right()
    }

    /// Runs one forward pass, and returns what came of it.
    pub fn step(&mut self) -> Vec<(JobId, Result<Event>)> {
        let events = self
            .batch
            .step()
            .into_iter()
            .map(|(id, update)| (id, event(update)));
        self.unread.by_ref().chain(events).collect()
    }

    /// Submits `requests`, runs until nothing is left, and returns their results in order.
    pub fn complete(&mut self, requests: &[GenerateRequest]) -> Vec<Result<Completion>> {
        let ids: Vec<_> = requests
            .iter()
            .map(|request| self.submit(request))
            .collect();
        let mut ended = HashMap::new();
        for (id, event) in self {
            match event {
                Ok(Event::Piece(_) | Event::Answered(_)) => None,
                Ok(Event::Done(completion)) => ended.insert(id, Ok(completion)),
                Err(error) => ended.insert(id, Err(error)),
            };
        }
        ids.into_iter()
            .map(|id| ended.remove(&id?).expect("every request ends"))
            .collect()
    }
}

fn event(update: Update) -> Result<Event> {
    Ok(match update {
        Update::Piece(piece) => Event::Piece(piece),
        Update::Done(output) => match output?.downcast() {
            Ok(completion) => Event::Done(*completion),
            Err(other) => Event::Answered(*other.downcast().expect("it was given only two kinds")),
        },
    })
}

impl Iterator for Generator {
    type Item = (JobId, Result<Event>);

    fn next(&mut self) -> Option<Self::Item> {
        while self.unread.len() == 0 && !self.is_idle() {
            self.unread = self.step().into_iter();
        }
        self.unread.next()
    }
}
