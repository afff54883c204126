//! The thread that runs the model. It never waits for a client.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;

use furcate_core::Result;
use furcate_engine::{Engine, Event, GenerateOptions, Generator, JobId, Piece, Schedule, Work};
use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::UnboundedSender;

use crate::metrics::Metrics;

/// Makes a job, again if need be.
pub(crate) type Recipe = Box<dyn Fn(&Engine) -> Result<Work> + Send>;

pub(crate) struct Order {
    work: Work,
    client: Client,
}

struct Client {
    recipe: Recipe,
    index: usize,
    events: UnboundedSender<(usize, Result<Event>)>,
    /// The tokens and the bytes of text that it was sent, and those that the job has made.
    sent: [usize; 2],
    made: [usize; 2],
    _place: Arc<OwnedSemaphorePermit>,
}

struct Lane {
    generator: Generator,
    clients: HashMap<JobId, Client>,
}

impl Order {
    pub fn new(
        work: Work,
        recipe: Recipe,
        index: usize,
        events: UnboundedSender<(usize, Result<Event>)>,
        place: Arc<OwnedSemaphorePermit>,
    ) -> Self {
        Self {
            work,
            client: Client { recipe, index, events, sent: [0; 2], made: [0; 2], _place: place },
        }
    }
}

/// Runs until the server is gone. A panic fails the requests under way, and no later one.
pub(crate) fn run(
    engine: &Engine,
    options: &GenerateOptions,
    inbox: &Receiver<Order>,
    metrics: &Metrics,
) {
    while catch_unwind(AssertUnwindSafe(|| serve(engine, options, inbox, metrics))).is_err() {}
}

fn serve(engine: &Engine, options: &GenerateOptions, inbox: &Receiver<Order>, metrics: &Metrics) {
    let mut serial = options.clone();
    serial.schedule = Schedule::Serial;
    let [mut shared, mut alone] = [options, &serial]
        .map(|options| Lane { generator: engine.generator(options), clients: HashMap::new() });
    loop {
        let is_idle = shared.clients.is_empty() && alone.clients.is_empty();
        let Ok(first) = is_idle.then(|| inbox.recv()).transpose() else { return };
        for Order { work, client } in first.into_iter().chain(inbox.try_iter()) {
            shared.start(Ok(work), client);
        }
        // A pass fails as a whole. Each of its jobs starts again alone, to the same bits, so that
        // only the one at fault fails.
        for (mut client, _) in shared.step(metrics) {
            client.made = [0; 2];
            alone.start((client.recipe)(engine), client);
        }
        for (client, error) in alone.step(metrics) {
            client.send(Err(error));
        }
    }
}

impl Lane {
    fn start(&mut self, work: Result<Work>, client: Client) {
        match work.and_then(|work| self.generator.start(work)) {
            Ok(id) => drop(self.clients.insert(id, client)),
            Err(error) => client.send(Err(error)),
        }
    }

    /// Runs a pass for the clients that are still there, and returns those whose job failed.
    fn step(&mut self, metrics: &Metrics) -> Vec<(Client, furcate_core::Error)> {
        for (id, client) in self.clients.extract_if(|_, client| client.events.is_closed()) {
            self.generator.cancel(id);
            // Whoever sees the count rise must find the place free.
            drop(client);
            metrics.cancelled.fetch_add(1, Relaxed);
        }
        let (before, mut failed) = (self.generator.usage(), Vec::new());
        let events = if self.clients.is_empty() { Vec::new() } else { self.generator.step() };
        metrics.passes.fetch_add(self.generator.usage().passes - before.passes, Relaxed);
        metrics.computed_tokens.fetch_add(self.generator.usage().tokens - before.tokens, Relaxed);
        for (id, event) in events {
            match event {
                Ok(Event::Piece(piece)) => {
                    metrics.generated_tokens.fetch_add(piece.tokens.len(), Relaxed);
                    self.clients.entry(id).and_modify(|client| client.stream(piece));
                }
                Err(error) => failed.extend(self.clients.remove(&id).map(|client| (client, error))),
                last => {
                    if let Some(client) = self.clients.remove(&id) {
                        client.send(last);
                    }
                }
            }
        }
        failed
    }
}

impl Client {
    /// Sends its last event, after giving its place up, so that its next request finds one.
    fn send(self, event: Result<Event>) {
        drop(self._place);
        self.events.send((self.index, event)).ok();
    }

    /// Sends what is new of a piece. A job that started again repeats itself at first.
    fn stream(&mut self, mut piece: Piece) {
        let sizes = [piece.tokens.len(), piece.text.len()];
        let [tokens, bytes] =
            [0, 1].map(|at| self.sent[at].saturating_sub(self.made[at]).min(sizes[at]));
        if self.sent[0] > 0 {
            piece.predictions.prompt.clear();
        }
        self.made = [0, 1].map(|at| self.made[at] + sizes[at]);
        self.sent = [0, 1].map(|at| self.sent[at].max(self.made[at]));
        piece.tokens.drain(..tokens);
        piece.log_probs.drain(..tokens);
        piece.predictions.output.drain(..tokens.min(piece.predictions.output.len()));
        piece.text.drain(..bytes);
        if !piece.tokens.is_empty() || !piece.text.is_empty() {
            self.events.send((self.index, Ok(Event::Piece(piece)))).ok();
        }
    }
}
