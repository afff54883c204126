use std::collections::BTreeMap;
use std::sync::Arc;

use furcate_batching::{JobId, Schedule, Scheduler};
use furcate_core::{Completion, Piece, Result, Usage, common_length};
use furcate_model_qwen::{Qwen, QwenState};
use furcate_speculative::{
    Drafter, HeadDrafter, LookupDrafter, Speculate, SpeculateOptions, Speculator,
};
use furcate_state_cache::Reply;

use crate::work::{Either, Running, Unread};
use crate::{Engine, GenerateRequest, Work};

/// A request does not wait for another to save fewer tokens than this.
const WORTH_WAITING: usize = 8;

/// How a [`Generator`] runs. None of it changes a result.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GenerateOptions {
    /// When waiting requests start.
    pub schedule: Schedule,
    /// How many tokens are drafted.
    pub speculation: SpeculateOptions,
}

/// Generates for many requests at once, and answers questions in the same passes. As an iterator it
/// yields their events, running a pass whenever it needs more, and ends when no request is left.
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
    engine: Engine,
    scheduler: Scheduler<Arc<Qwen>, Running>,
    /// The prompts that are not read yet, if requests wait for each other.
    prompts: Option<BTreeMap<JobId, Unread>>,
    speculator: Speculator<QwenState>,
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

impl Engine {
    /// A generator without requests. It drafts with the model's head if one is loaded, which under
    /// the adaptive policy lookup helps, and otherwise by lookup alone.
    pub fn generator(&self, options: &GenerateOptions) -> Generator {
        match HeadDrafter::new(self.model().clone()) {
            Ok(head) if options.speculation.policy == Speculate::Adaptive => {
                self.generator_with(head.with_lookup(), options)
            }
            Ok(head) => self.generator_with(head, options),
            Err(_) => self.generator_with(LookupDrafter::default(), options),
        }
    }

    /// A generator that drafts with `drafter`.
    pub fn generator_with(
        &self,
        drafter: impl Drafter<QwenState> + 'static,
        options: &GenerateOptions,
    ) -> Generator {
        Generator {
            engine: self.clone(),
            scheduler: Scheduler::new(
                self.model().clone(),
                options.schedule,
                self.limits().clone(),
            ),
            speculator: Speculator::new(self.model(), drafter, &options.speculation),
            unread: Default::default(),
            prompts: (self.cache.is_some() && options.schedule == Schedule::Continuous)
                .then(BTreeMap::new),
        }
    }

    /// Generates for all of `requests`, and returns the results in their order.
    pub fn generate(
        &self,
        requests: &[GenerateRequest],
        options: &GenerateOptions,
    ) -> Vec<Result<Completion>> {
        self.generator(options).complete(requests)
    }
}

impl Generator {
    /// Checks a request, and queues it.
    pub fn submit(&mut self, request: &GenerateRequest) -> Result<JobId> {
        self.start(self.engine.prepare_generation(request)?)
    }

    /// Queues a request that the same engine has prepared.
    pub fn start(&mut self, work: Work) -> Result<JobId> {
        let id = self.scheduler.submit(match work.job {
            Either::Generating(job) => Either::Generating(self.speculator.job(*job).into()),
            Either::Deciding(job) => Either::Deciding(job),
        })?;
        if let Some(prompts) = &mut self.prompts {
            prompts.insert(id, work.prompt);
        }
        Ok(id)
    }

    /// Gives a request up. What it had computed goes to the cache, for a retry to go on from.
    pub fn cancel(&mut self, id: JobId) {
        self.scheduler.cancel(id);
        self.prompts.iter_mut().for_each(|prompts| drop(prompts.remove(&id)));
    }

    /// Whether no request is waiting or running.
    pub fn is_idle(&self) -> bool {
        self.scheduler.is_idle()
    }

    /// Whether one more request would help to fill a batch.
    pub fn has_room(&self) -> bool {
        self.scheduler.has_room()
    }

    /// What has gone through the model.
    pub fn usage(&self) -> Usage {
        self.scheduler.usage()
    }

    /// The name of the drafter: `mtp`, `lookup`, `mtp+lookup`, or that of your own.
    pub fn drafter(&self) -> &str {
        self.speculator.drafter()
    }

    /// Whether drafts are almost never right. A head that drafts so was made for another model.
    pub fn drafts_are_rarely_right(&self) -> bool {
        self.speculator.is_rarely_right()
    }

    /// Runs one forward pass, and returns what came of it.
    pub fn step(&mut self) -> Vec<(JobId, Result<Event>)> {
        let mut events: Vec<_> = self.unread.by_ref().collect();
        let piece = |id, job: &mut Running| match job {
            Either::Generating(job) => Some(job.take_piece())
                .filter(|piece| !piece.tokens.is_empty())
                .map(|piece| (id, Ok(Event::Piece(piece)))),
            Either::Deciding(_) => None,
        };
        self.admit();
        for (id, mut outcome) in self.scheduler.step() {
            events.extend(outcome.as_mut().ok().and_then(|job| piece(id, job)));
            let last = outcome.map(|job| match job {
                Either::Generating(job) => Event::Done(job.completion().expect("the job is done")),
                Either::Deciding(job) => Event::Answered(job.reply(&self.engine)),
            });
            events.push((id, last));
        }
        events.extend(self.scheduler.running().filter_map(|(id, job)| piece(id, job)));
        if let Some(prompts) = &mut self.prompts {
            events.iter().for_each(|(id, _)| drop(prompts.remove(id)));
        }
        events
    }

    /// Starts the requests that there is room for, and drafts. One that shares most of a prompt
    /// that is being read waits, and then finds it in the cache.
    fn admit(&mut self) {
        let (prompts, cache) = (self.prompts.as_ref(), self.engine.cache.as_ref());
        let waits = |id: JobId, started: &[JobId]| {
            let (prompts, own) = (prompts?, prompts?.get(&id)?);
            let others = started.iter().filter_map(|other| Some(&prompts.get(other)?.tokens));
            let shared = others.filter_map(|other| {
                Some(common_length(&own.tokens, other)).filter(|shared| 2 * shared >= other.len())
            });
            let shared = shared.max().filter(|&shared| shared >= WORTH_WAITING)?;
            Some(shared >= own.cached(cache?) + WORTH_WAITING)
        };
        let (mut drafting, mut is_full) = (Vec::new(), false);
        for (_, job) in self.scheduler.admit_unless(|id, started| waits(id, started) == Some(true))
        {
            match job {
                Either::Generating(job) => drafting.push(&mut **job),
                Either::Deciding(_) => is_full = true,
            }
        }
        if is_full {
            self.speculator.draft_in_full_pass(drafting)
        } else {
            self.speculator.draft(drafting)
        }
    }

    /// Submits `requests`, runs until nothing is left, and returns their results in order.
    pub fn complete(&mut self, requests: &[GenerateRequest]) -> Vec<Result<Completion>> {
        let ids: Vec<_> = requests.iter().map(|request| self.submit(request)).collect();
        let ended = self.filter_map(|(id, event)| match event {
            Ok(Event::Piece(_) | Event::Answered(_)) => None,
            Ok(Event::Done(completion)) => Some((id, Ok(completion))),
            Err(error) => Some((id, Err(error))),
        });
        let mut ended: std::collections::HashMap<_, _> = ended.collect();
        ids.into_iter().map(|id| ended.remove(&id?).expect("every request ends")).collect()
    }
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
