//! The loop that runs the model for all of a handle's callers. It never waits for a caller.
//!
//! A read that is not finite fails only its own task. But when a whole pass fails, the loop cannot
//! tell which task is at fault. So each task that fails starts again in a batch of its own, where it
//! gives the same bits, and only one that fails there too gets the error.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::Receiver;
use std::time::Duration;

use furcate_batching::{JobId, MemoryUse, Others, Schedule};
use furcate_core::{AnyState, Error, ErrorKind, Result, Usage};
use furcate_speculative::Speculator;

use crate::any_task::AnyOutput;
use crate::batch::Batch;
use crate::caller::{Caller, Submission};
use crate::context::TaskContext;
use crate::sharing::Member;
use crate::stats::SharedStats;
use crate::task::Prefix;
use crate::ticket::Update;

/// How long a worker sleeps when other workers hold the memory that its next job needs.
const WAIT_FOR_MEMORY: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub(crate) struct WorkerConfig {
    pub context: TaskContext,
    pub schedule: Schedule,
    pub speculator: Speculator<AnyState>,
}

impl WorkerConfig {
    fn new_batch(&self) -> Batch {
        Batch::new(&self.context, self.schedule, self.speculator.clone())
    }
}

pub(crate) struct Worker {
    config: WorkerConfig,
    stats: SharedStats,
    /// The tasks of one message start before the same pass.
    inbox: Receiver<Vec<Submission>>,
    /// Where tasks normally run.
    shared: Batch,
    /// The tasks of failed passes, which wait to be retried.
    retry_queue: VecDeque<Caller>,
    /// Holds the one task that is being retried, if any.
    isolated: Batch,
    /// Its place among the workers of the models that were opened together.
    member: Option<Member>,
}

struct Failure {
    caller: Caller,
    error: Error,
}

impl Worker {
    pub fn new(config: WorkerConfig, stats: SharedStats, inbox: Receiver<Vec<Submission>>) -> Self {
        Self {
            shared: config.new_batch(),
            retry_queue: VecDeque::new(),
            isolated: config.new_batch(),
            member: config.context.device.as_ref().map(|device| device.join()),
            config,
            stats,
            inbox,
        }
    }

    /// Runs until every handle and ticket is gone. It sleeps while it has no work.
    pub fn run(mut self) {
        loop {
            if self.is_idle() {
                let Ok(submissions) = self.inbox.recv() else {
                    return;
                };
                self.accept(submissions);
            } else if self.shared.scheduler.memory_use().awaited_bytes > 0
                && let Ok(submissions) = self.inbox.recv_timeout(WAIT_FOR_MEMORY)
            {
                self.accept(submissions);
            }
            self.step();
        }
    }

    /// Takes in new tasks and runs one pass, and another if a task is being retried.
    pub fn step(&mut self) {
        let Some(member) = self.member.take() else {
            self.accept_new();
            return self.step_in_turn();
        };
        let turn = member.wait_for_turn();
        self.accept_new();
        turn.admit(|others| self.admit(others));
        self.step_in_turn();
        turn.end((!self.is_idle()).then(|| self.shared.scheduler.memory_use()));
        self.member = Some(member);
    }

    /// Starts and preempts jobs within the memory that `others` leave, and returns what it then uses.
    fn admit(&mut self, others: Others) -> MemoryUse {
        self.shared.scheduler.set_others(others);
        let preemptions_before = self.shared.scheduler.preemptions();
        // After a panic, the pass admits again and deals with it.
        catch_unwind(AssertUnwindSafe(|| self.shared.admit())).ok();
        let scheduler = &self.shared.scheduler;
        self.stats.lock().preemptions += scheduler.preemptions() - preemptions_before;
        scheduler.memory_use()
    }

    fn is_idle(&self) -> bool {
        self.shared.is_empty() && self.retry_queue.is_empty() && self.isolated.is_empty()
    }

    fn accept_new(&mut self) {
        while let Ok(submissions) = self.inbox.try_recv() {
            self.accept(submissions);
        }
    }

    fn step_in_turn(&mut self) {
        for failure in step_batch(&mut self.shared, &self.config, &self.stats) {
            self.retry_queue.push_back(failure.caller);
        }
        self.cancel_abandoned_retries();
        if self.isolated.is_empty()
            && let Some(caller) = self.retry_queue.pop_front()
        {
            self.start_retry(caller);
        }
        self.step_retry();
    }

    /// What has gone through the model in shared passes.
    pub fn usage(&self) -> Usage {
        self.shared.scheduler.usage()
    }

    fn accept(&mut self, submissions: Vec<Submission>) {
        for submission in submissions {
            schedule(&mut self.shared, submission, &self.stats);
        }
    }

    fn cancel_abandoned_retries(&mut self) {
        let count_before = self.retry_queue.len();
        self.retry_queue
            .retain(|caller| !caller.has_dropped_ticket());
        for _ in self.retry_queue.len()..count_before {
            count_cancelled(&self.stats);
        }
    }

    fn start_retry(&mut self, mut caller: Caller) {
        match catch_panic(|| caller.start_job()) {
            Ok((job, prefix)) => {
                let submission = Submission {
                    caller,
                    job,
                    prefix,
                };
                schedule(&mut self.isolated, submission, &self.stats);
            }
            Err(error) => finish(caller, Err(error), &self.stats),
        }
    }

    fn step_retry(&mut self) {
        let Some(caller) = self.isolated.callers.values().next() else {
            return;
        };
        let sent_before = caller.sent_tokens();
        for failure in step_batch(&mut self.isolated, &self.config, &self.stats) {
            finish(failure.caller, Err(failure.error), &self.stats);
        }
        // A stream that has got past the failure was not at fault. It goes back to the shared
        // batch, so that it does not hold up the other retries.
        let has_new_tokens = |_: &JobId, caller: &mut Caller| caller.sent_tokens() > sent_before;
        for (id, caller) in self.isolated.callers.extract_if(.., has_new_tokens) {
            let job = self.isolated.scheduler.remove(id);
            let submission = Submission {
                caller,
                job: job.expect("each caller has its job"),
                prefix: Prefix::default(),
            };
            schedule(&mut self.shared, submission, &self.stats);
        }
    }
}

fn schedule(batch: &mut Batch, submission: Submission, stats: &SharedStats) {
    let Submission {
        caller,
        job,
        prefix,
    } = submission;
    match catch_panic(|| batch.schedule(&*caller.task, job, prefix)) {
        Ok(id) => {
            batch.callers.insert(id, caller);
        }
        Err(error) => finish(caller, Err(error), stats),
    }
}

/// Runs a pass for the callers that are still there, and returns those whose task failed.
fn step_batch(batch: &mut Batch, config: &WorkerConfig, stats: &SharedStats) -> Vec<Failure> {
    let stepped = catch_panic(|| {
        cancel_abandoned(batch, stats);
        Ok(counted_pass(batch, stats))
    });
    match stepped {
        Ok(updates) => deliver(batch, updates, stats),
        Err(error) => {
            // A panic may have left the scheduler in any state, so it is replaced.
            let broken = std::mem::replace(batch, config.new_batch());
            let to_failure = |caller| Failure {
                caller,
                error: error.clone(),
            };
            broken.callers.into_values().map(to_failure).collect()
        }
    }
}

/// Cancels the tasks whose ticket was dropped.
fn cancel_abandoned(batch: &mut Batch, stats: &SharedStats) {
    let is_abandoned = |(&id, caller): (&JobId, &Caller)| caller.has_dropped_ticket().then_some(id);
    let abandoned: Vec<JobId> = batch.callers.iter().filter_map(is_abandoned).collect();
    for id in abandoned {
        // The caller goes first: whoever sees the counters change must find its guard dropped.
        batch.callers.remove(&id);
        count_cancelled(stats);
        batch.cancel(id);
    }
}

fn count_cancelled(stats: &SharedStats) {
    let mut stats = stats.lock();
    stats.in_flight -= 1;
    stats.cancelled += 1;
}

fn counted_pass(batch: &mut Batch, stats: &SharedStats) -> Vec<(JobId, Update)> {
    if batch.is_empty() {
        return Vec::new();
    }
    let usage_before = batch.scheduler.usage();
    let preemptions_before = batch.scheduler.preemptions();
    let updates = batch.step();
    let usage = batch.scheduler.usage();
    let mut stats = stats.lock();
    stats.passes += usage.passes - usage_before.passes;
    stats.computed_tokens += usage.tokens - usage_before.tokens;
    stats.preemptions += batch.scheduler.preemptions() - preemptions_before;
    updates
}

/// Sends pieces and results to their tickets, but returns the errors.
fn deliver(batch: &mut Batch, updates: Vec<(JobId, Update)>, stats: &SharedStats) -> Vec<Failure> {
    let mut failures = Vec::new();
    for (id, update) in updates {
        match update {
            Update::Piece(piece) => {
                stats.lock().generated_tokens += piece.tokens.len();
                let caller = batch.callers.get_mut(&id).expect("each job has its caller");
                caller.stream(piece);
            }
            Update::Done(result) => {
                let caller = batch.callers.remove(&id).expect("each job has its caller");
                match result {
                    Ok(output) => finish(caller, Ok(output), stats),
                    Err(error) => {
                        tracing::debug!(%error, "a task failed");
                        failures.push(Failure { caller, error });
                    }
                }
            }
        }
    }
    failures
}

fn finish(caller: Caller, result: Result<AnyOutput>, stats: &SharedStats) {
    caller.finish(result, || stats.lock().in_flight -= 1);
}

/// Turns a panic in a model or a task into an error.
fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        Err(Error::new(
            ErrorKind::Model,
            "the engine failed on this request",
        ))
    })
}
