//! The thread that runs the model. It never waits for a caller.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use furcate_batching::{JobId, Schedule};
use furcate_core::{AnyState, Error, ErrorKind, Piece, Result};
use furcate_speculative::Speculator;
use futures_channel::mpsc::UnboundedSender;

use crate::batch::{Batch, Update};
use crate::context::TaskContext;
use crate::work::{AnyOutput, Work};

/// What a [`Handle`](crate::Handle) has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HandleStats {
    /// The tasks that wait or run.
    pub in_flight: usize,
    /// Forward passes.
    pub passes: usize,
    /// The tokens that went through the model.
    pub computed_tokens: usize,
    /// The tokens that were generated.
    pub generated_tokens: usize,
    /// The tasks whose ticket was dropped.
    pub cancelled: usize,
    /// How often a task lost its state for lack of memory.
    pub preemptions: usize,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct SharedStats(Arc<Mutex<HandleStats>>);

pub(crate) type Restart = Box<dyn Fn(&TaskContext) -> Result<Work> + Send>;

/// Whoever waits for a task.
pub(crate) struct Caller {
    pub restart: Restart,
    pub updates: UnboundedSender<Update>,
    /// Is dropped as soon as the task ends.
    pub held: Vec<Box<dyn Any + Send>>,
    /// How much it was sent, and how much the current job has made.
    pub sent: Streamed,
    pub made: Streamed,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Streamed {
    tokens: usize,
    bytes: usize,
    parts: [usize; 3],
}

pub(crate) struct Worker {
    pub context: TaskContext,
    pub schedule: Schedule,
    pub speculator: Speculator<AnyState>,
    pub stats: SharedStats,
}

struct Lane {
    batch: Batch,
    callers: BTreeMap<JobId, Caller>,
}

impl SharedStats {
    pub fn lock(&self) -> MutexGuard<'_, HandleStats> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Worker {
    /// Runs until every handle and ticket is gone.
    pub fn run(&self, inbox: &Receiver<Vec<(Work, Caller)>>) {
        let (mut shared, mut alone) = (self.lane(), self.lane());
        // A pass fails as a whole. Each of its tasks starts again alone, to the same bits, so that
        // only the one at fault fails.
        let mut suspects: VecDeque<Caller> = VecDeque::new();
        loop {
            let is_idle =
                shared.callers.is_empty() && alone.callers.is_empty() && suspects.is_empty();
            let Ok(first) = is_idle.then(|| inbox.recv()).transpose() else {
                return;
            };
            for (work, caller) in first.into_iter().chain(inbox.try_iter()).flatten() {
                self.start(&mut shared, Ok(work), caller);
            }
            suspects.extend(self.step(&mut shared).into_iter().map(|(caller, _)| caller));
            if alone.callers.is_empty()
                && let Some(mut caller) = suspects.pop_front()
            {
                caller.made = Streamed::default();
                let work = caught(|| (caller.restart)(&self.context)).flatten();
                self.start(&mut alone, work, caller);
            }
            let sent = alone
                .callers
                .values()
                .next()
                .map_or(0, |caller| caller.sent.tokens);
            for (caller, error) in self.step(&mut alone) {
                self.finish(caller, Err(error));
            }
            // A stream that has got past the failure is not at fault, and must not hold the others up.
            for (id, caller) in alone
                .callers
                .extract_if(.., |_, caller| caller.sent.tokens > sent)
            {
                let work = alone.batch.remove(id).expect("each caller has its job");
                self.start(&mut shared, Ok(work), caller);
            }
        }
    }

    fn lane(&self) -> Lane {
        let batch = Batch::new(&self.context, self.schedule, self.speculator.clone());
        Lane {
            batch,
            callers: BTreeMap::new(),
        }
    }

    fn start(&self, lane: &mut Lane, work: Result<Work>, caller: Caller) {
        match work.and_then(|work| caught(|| lane.batch.start(work)).flatten()) {
            Ok(id) => drop(lane.callers.insert(id, caller)),
            Err(error) => self.finish(caller, Err(error)),
        }
    }

    /// Runs a pass for the callers that are still there, and returns those whose task failed.
    fn step(&self, lane: &mut Lane) -> Vec<(Caller, Error)> {
        let updates = match caught(|| self.pass(lane)) {
            Ok(updates) => updates,
            Err(error) => {
                let broken = std::mem::replace(lane, self.lane());
                return broken
                    .callers
                    .into_values()
                    .map(|caller| (caller, error.clone()))
                    .collect();
            }
        };
        let mut failed = Vec::new();
        for (id, update) in updates {
            match update {
                Update::Piece(piece) => {
                    self.stats.lock().generated_tokens += piece.tokens.len();
                    lane.callers
                        .entry(id)
                        .and_modify(|caller| caller.stream(piece));
                }
                Update::Done(result) => {
                    let caller = lane.callers.remove(&id).expect("each job has its caller");
                    match result {
                        Ok(output) => self.finish(caller, Ok(output)),
                        Err(error) => {
                            tracing::debug!(%error, "a task failed");
                            failed.push((caller, error));
                        }
                    }
                }
            }
        }
        failed
    }

    fn pass(&self, Lane { batch, callers }: &mut Lane) -> Vec<(JobId, Update)> {
        for (id, caller) in callers.extract_if(.., |_, caller| caller.updates.is_closed()) {
            // Whoever sees the counts change must find that what it held is free.
            drop(caller);
            let mut stats = self.stats.lock();
            stats.in_flight -= 1;
            stats.cancelled += 1;
            drop(stats);
            batch.cancel(id);
        }
        if callers.is_empty() {
            return Vec::new();
        }
        let (before, preemptions) = (batch.scheduler.usage(), batch.scheduler.preemptions());
        let updates = batch.step();
        let (after, mut stats) = (batch.scheduler.usage(), self.stats.lock());
        stats.passes += after.passes - before.passes;
        stats.computed_tokens += after.tokens - before.tokens;
        stats.preemptions += batch.scheduler.preemptions() - preemptions;
        updates
    }

    /// What the caller held is freed first, so that its next request finds it.
    fn finish(&self, caller: Caller, result: Result<AnyOutput>) {
        drop((caller.held, caller.restart));
        self.stats.lock().in_flight -= 1;
        caller.updates.unbounded_send(Update::Done(result)).ok();
    }
}

impl Caller {
    /// Sends what is new of a piece. A task that started again repeats itself at first.
    fn stream(&mut self, mut piece: Piece) {
        let tokens = self
            .sent
            .tokens
            .saturating_sub(self.made.tokens)
            .min(piece.tokens.len());
        let bytes = self
            .sent
            .bytes
            .saturating_sub(self.made.bytes)
            .min(piece.text.len());
        let repeated = [0, 1, 2].map(|part| {
            let (sent, made) = (&mut self.sent.parts[part], &mut self.made.parts[part]);
            let repeated = sent.saturating_sub(*made);
            *made += piece.parts.lengths()[part];
            *sent = (*sent).max(*made);
            repeated
        });
        piece.parts = piece.parts.after(repeated);
        if self.sent.tokens > 0 {
            piece.predictions.prompt.clear();
        }
        self.made.tokens += piece.tokens.len();
        self.made.bytes += piece.text.len();
        self.sent.tokens = self.sent.tokens.max(self.made.tokens);
        self.sent.bytes = self.sent.bytes.max(self.made.bytes);
        piece.tokens.drain(..tokens);
        piece.log_probs.drain(..tokens.min(piece.log_probs.len()));
        piece
            .predictions
            .output
            .drain(..tokens.min(piece.predictions.output.len()));
        piece.text.drain(..piece.text.floor_char_boundary(bytes));
        if !piece.tokens.is_empty() || !piece.text.is_empty() {
            self.updates.unbounded_send(Update::Piece(piece)).ok();
        }
    }
}

/// Turns a panic in a model or a task into an error.
fn caught<T>(work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .map_err(|_| Error::new(ErrorKind::Model, "the engine failed on this request"))
}
