//! Continuous batching: each step admits jobs, drafts for them, and runs one forward pass.

use std::collections::BTreeMap;
use std::sync::Arc;

use furcate_batching::{JobId, Schedule, Scheduler};
use furcate_core::{AnyModel, AnyState, Piece, Result, common_length};
use furcate_speculative::Speculator;
use furcate_state_cache::StateCache;

use crate::context::TaskContext;
use crate::options::Warnings;
use crate::task::Prefix;
use crate::work::{AnyJob, AnyOutput, Work};

/// A job does not wait for another to save fewer tokens than this.
const WORTH_WAITING: usize = 8;

/// What happened to a job. Its pieces come first.
pub(crate) enum Update {
    Piece(Piece),
    Done(Result<AnyOutput>),
}

pub(crate) struct Batch {
    pub scheduler: Scheduler<Arc<AnyModel>, AnyJob>,
    pub speculator: Speculator<AnyState>,
    /// The prefix cache, if jobs wait for each other to fill it.
    cache: Option<Arc<StateCache<AnyState>>>,
    /// Those of the jobs whose prefill has not ended.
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
            speculator: speculator.with_memory_bytes(context.limits.memory_bytes),
            warnings: context.warnings.clone(),
            cache: context
                .cache
                .clone()
                .filter(|_| schedule == Schedule::Continuous),
            prefixes: BTreeMap::new(),
        }
    }

    pub fn start(&mut self, Work { mut job, prefix }: Work) -> Result<JobId> {
        if let Some(generation) = job.0.generation() {
            self.speculator.adopt(generation);
        }
        let id = self.scheduler.submit(job)?;
        self.prefixes.insert(id, prefix);
        Ok(id)
    }

    pub fn cancel(&mut self, id: JobId) {
        self.scheduler.cancel(id);
        self.prefixes.remove(&id);
    }

    /// Takes out a job that is past its prefill, for another batch to go on with.
    pub fn remove(&mut self, id: JobId) -> Option<Work> {
        Some(Work {
            job: self.scheduler.remove(id)?,
            prefix: Prefix::default(),
        })
    }

    pub fn step(&mut self) -> Vec<(JobId, Update)> {
        let span = tracing::debug_span!("pass", tokens = tracing::field::Empty).entered();
        let (tokens_before, mut updates) = (self.scheduler.usage().tokens, Vec::new());
        self.admit_and_draft();
        for (id, mut outcome) in self.scheduler.step() {
            if let Ok(job) = &mut outcome {
                updates.extend(job.0.take_piece().map(|piece| (id, Update::Piece(piece))));
            }
            updates.push((id, Update::Done(outcome.and_then(|job| job.0.finish()))));
        }
        for (id, job) in self.scheduler.running() {
            updates.extend(job.0.take_piece().map(|piece| (id, Update::Piece(piece))));
        }
        for (id, _) in &updates {
            self.prefixes.remove(id);
        }
        self.speculator
            .take_warnings()
            .iter()
            .for_each(|warning| self.warnings.send(warning));
        span.record("tokens", self.scheduler.usage().tokens - tokens_before);
        updates
    }

    fn admit_and_draft(&mut self) {
        let waits = |id: JobId, started: &[JobId]| match (&self.cache, self.prefixes.get(&id)) {
            (Some(cache), Some(own)) => should_wait(
                own,
                started.iter().filter_map(|id| self.prefixes.get(id)),
                cache,
            ),
            _ => false,
        };
        let (mut generations, mut is_full) = (Vec::new(), false);
        for (_, job) in self.scheduler.admit_unless(waits) {
            match job.0.generation() {
                Some(generation) => generations.push(generation),
                None => is_full = true,
            }
        }
        if is_full {
            self.speculator.draft_in_full_pass(generations);
        } else {
            self.speculator.draft(generations);
        }
    }
}

/// A job that shares most of a prompt that is in prefill waits, and then finds it in the cache.
fn should_wait<'a>(
    own: &Prefix,
    others: impl Iterator<Item = &'a Prefix>,
    cache: &StateCache<AnyState>,
) -> bool {
    let mut longest = 0;
    for other in others {
        let shared = common_length(&own.tokens, &other.tokens);
        if 2 * shared >= other.tokens.len() {
            longest = longest.max(shared);
        }
    }
    longest >= WORTH_WAITING && longest >= own.cached(cache) + WORTH_WAITING
}
