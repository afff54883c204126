//! Continuous batching: each step admits jobs, drafts for them, and runs one forward pass.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use furcate_batching::{JobId, Schedule, Scheduler};
use furcate_core::{AnyModel, AnyState, Result, common_length};
use furcate_speculative::Speculator;
use furcate_state_cache::StateCache;

use crate::any_task::{AnyTask, BoxedJob};
use crate::caller::Caller;
use crate::context::TaskContext;
use crate::options::Warnings;
use crate::task::Prefix;
use crate::ticket::Update;

/// A job waits for another's prefill only if that spares it at least this many tokens.
const MIN_TOKENS_WORTH_WAITING: usize = 8;

/// Tasks that share forward passes.
pub(crate) struct Batch {
    pub scheduler: Scheduler<Arc<AnyModel>, BoxedJob>,
    /// One for each job in the scheduler.
    pub callers: BTreeMap<JobId, Caller>,
    speculator: Speculator<AnyState>,
    cache: Option<StateCache<AnyState>>,
    /// Whether jobs wait for each other to fill that.
    jobs_may_wait: bool,
    /// The prefixes of the jobs whose prefill has not ended.
    prefixes: BTreeMap<JobId, Prefix>,
    warnings: Warnings,
}

impl Batch {
    pub fn new(
        context: &TaskContext,
        schedule: Schedule,
        speculator: Speculator<AnyState>,
    ) -> Self {
        Self {
            scheduler: Scheduler::new(context.model.clone(), schedule, context.limits.clone()),
            callers: BTreeMap::new(),
            speculator: speculator.with_memory_bytes(context.limits.memory_bytes),
            cache: context.cache.clone(),
            jobs_may_wait: schedule == Schedule::Continuous,
            prefixes: BTreeMap::new(),
            warnings: context.warnings.clone(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.callers.is_empty()
    }

    /// Queues a job of `task`. Its caller must be added before the next step.
    pub fn schedule(
        &mut self,
        task: &dyn AnyTask,
        mut job: BoxedJob,
        prefix: Prefix,
    ) -> Result<JobId> {
        if let Some(generation) = task.generation(&mut job) {
            self.speculator.adopt(generation);
        }
        let id = self.scheduler.submit(job)?;
        self.prefixes.insert(id, prefix);
        Ok(id)
    }

    /// What the job had computed goes to the prefix cache, for a retry to go on from.
    pub fn cancel(&mut self, id: JobId) {
        self.scheduler.cancel(id);
        self.prefixes.remove(&id);
    }

    /// Runs one pass, and returns what is to be sent to the callers.
    pub fn step(&mut self) -> Vec<(JobId, Update)> {
        let span = tracing::debug_span!("pass", tokens = tracing::field::Empty).entered();
        let tokens_before = self.scheduler.usage().tokens;
        self.admit();
        self.draft();

        let start = Instant::now();
        let ended_jobs = self.scheduler.step();
        let tokens = self.scheduler.usage().tokens - tokens_before;
        if let Some(cache) = &self.cache {
            cache.note_pass(tokens, start.elapsed());
        }

        let mut updates = Vec::new();
        for (id, mut ended) in ended_jobs {
            let task = &self.callers[&id].task;
            if let Ok(job) = &mut ended
                && let Some(piece) = task.take_piece(job)
            {
                updates.push((id, Update::Piece(piece)));
            }
            let result = ended.and_then(|job| task.finish(job));
            updates.push((id, Update::Done(result)));
        }
        for (id, job) in self.scheduler.running() {
            if let Some(piece) = self.callers[&id].task.take_piece(job) {
                updates.push((id, Update::Piece(piece)));
            }
        }
        // A job that has any output is past its prefill.
        for (id, _) in &updates {
            self.prefixes.remove(id);
        }
        for warning in self.speculator.take_warnings() {
            self.warnings.send(&warning);
        }
        span.record("tokens", tokens);
        updates
    }

    /// Starts the waiting jobs that can start, and preempts those that no longer fit.
    pub fn admit(&mut self) {
        let waits = |id: JobId, started: &[JobId]| {
            let context = &self.callers[&id].context;
            let (Some(cache), Some(prefix)) = (&context.cache, self.prefixes.get(&id)) else {
                return false;
            };
            // Waiting for another tenant's prefill, or another adapter's, would gain nothing, and
            // would reveal its text.
            let has_same_cache = |id: &&JobId| {
                let other = self.callers[id].context.cache.as_ref();
                other.is_some_and(|other| other.shares_states_with(cache))
            };
            let same_tenant = started.iter().filter(has_same_cache);
            let in_prefill = same_tenant.filter_map(|id| self.prefixes.get(id));
            self.jobs_may_wait && should_wait(prefix, in_prefill, cache)
        };
        drop(self.scheduler.admit_unless(waits));
    }

    fn draft(&mut self) {
        let mut generations = Vec::new();
        let mut has_other_work = false;
        for (id, job) in self.scheduler.running() {
            match self.callers[&id].task.generation(job) {
                Some(generation) => generations.push(generation),
                None => has_other_work = true,
            }
        }
        if has_other_work {
            self.speculator.draft_in_full_pass(generations);
        } else {
            self.speculator.draft(generations);
        }
    }
}

/// A job that shares at least half of a prompt that is in prefill waits for that prefill to end,
/// and then finds the shared tokens in the cache.
pub(crate) fn should_wait<'a>(
    prefix: &Prefix,
    in_prefill: impl Iterator<Item = &'a Prefix>,
    cache: &StateCache<AnyState>,
) -> bool {
    let mut longest_shared = 0;
    for other in in_prefill {
        let shared = common_length(&prefix.tokens, &other.tokens);
        if 2 * shared >= other.tokens.len() {
            longest_shared = longest_shared.max(shared);
        }
    }
    // The first test spares most jobs the look-up.
    longest_shared >= MIN_TOKENS_WORTH_WAITING
        && longest_shared >= prefix.cached_tokens(cache) + MIN_TOKENS_WORTH_WAITING
}
