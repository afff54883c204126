use std::sync::Arc;

use furcate_batching::{JobId, Schedule, Scheduler};
use furcate_core::{
    Completion, Decoding, Error, ErrorKind, Piece, Result, Token, Usage, check_request_tokens,
};
use furcate_model_qwen::{Qwen, QwenState};
use furcate_speculative::{
    Drafter, HeadDrafter, LookupDrafter, SpeculateOptions, Speculating, Speculator,
};

use crate::{Engine, GenerateRequest, Start};

/// How a [`Generator`] runs. None of it changes a result.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GenerateOptions {
    /// When waiting requests start.
    pub schedule: Schedule,
    /// How many tokens are drafted.
    pub speculation: SpeculateOptions,
}

/// Generates for many requests at once. As an iterator it yields their events, running a forward
/// pass whenever it needs more, and ends when no request is left.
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
    scheduler: Scheduler<Arc<Qwen>, Speculating<QwenState>>,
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
}

impl Engine {
    /// A generator without requests. It drafts with the model's head if one is loaded, and
    /// otherwise by lookup.
    pub fn generator(&self, options: &GenerateOptions) -> Generator {
        match HeadDrafter::new(self.model().clone()) {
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

    /// The tokens that generation would continue.
    pub fn prompt_tokens(&self, start: &Start) -> Result<Vec<Token>> {
        let tokenizer = self.checkpoint().tokenizer();
        match (start, self.checkpoint().chat_template()) {
            (Start::Prompt(prompt), _) => prompt.encode_start(tokenizer),
            (Start::Chat(chat), _) if chat.messages.is_empty() => {
                Err(Error::input("there are no messages; give at least one").within("messages"))
            }
            (Start::Chat(chat), Some(template)) => {
                tokenizer.encode(&template.render(tokenizer, chat)?)
            }
            (Start::Chat(_), None) => Err(Error::new(
                ErrorKind::Template,
                "this model has no chat template; give it a raw prompt",
            )),
        }
    }
}

impl Generator {
    /// Checks a request, and queues it.
    pub fn submit(&mut self, request: &GenerateRequest) -> Result<JobId> {
        let (engine, checkpoint) = (&self.engine, self.engine.checkpoint());
        let prompt = engine.prompt_tokens(&request.start)?;
        check_request_tokens(prompt.len(), engine.limits().max_request_tokens)?;
        let mut stop = request.stop.clone();
        stop.end_tokens.extend(checkpoint.end_tokens());
        let job = Decoding::new(
            engine.model(),
            checkpoint.tokenizer().clone(),
            prompt,
            request.sampling.clone(),
            stop,
        )?;
        let job = engine.store().into_iter().fold(job, Decoding::with_store);
        self.scheduler.submit(self.speculator.job(job))
    }

    /// Gives a request up. What it had computed goes to the cache, for a retry to go on from.
    pub fn cancel(&mut self, id: JobId) {
        self.scheduler.cancel(id);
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

    /// The name of the drafter: `mtp`, `lookup`, or that of your own.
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
        let piece = |id, job: &mut Speculating<QwenState>| {
            Some(job.take_piece())
                .filter(|piece| !piece.tokens.is_empty())
                .map(|piece| (id, Ok(Event::Piece(piece))))
        };
        self.speculator.draft(self.scheduler.admit().map(|(_, job)| job));
        for (id, outcome) in self.scheduler.step() {
            match outcome {
                Ok(mut job) => {
                    events.extend(piece(id, &mut job));
                    events.extend(
                        job.completion().map(|completion| (id, Ok(Event::Done(completion)))),
                    );
                }
                Err(error) => events.push((id, Err(error))),
            }
        }
        events.extend(self.scheduler.running().filter_map(|(id, job)| piece(id, job)));
        events
    }

    /// Submits `requests`, runs until nothing is left, and returns their results in order.
    pub fn complete(&mut self, requests: &[GenerateRequest]) -> Vec<Result<Completion>> {
        let ids: Vec<_> = requests.iter().map(|request| self.submit(request)).collect();
        let ended = self.filter_map(|(id, event)| match event {
            Ok(Event::Piece(_)) => None,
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
