//! The scheduler's queue: admission, preemption, and the step that runs one pass.

use std::collections::VecDeque;

use furcate_core::{Forest, Job, Model, Result, Usage, check_request_bytes};

use super::schedule::Schedule;
use super::sharing::{MemoryUse, Others};
use super::token_budget::{Plans, plan_packed, plan_padded, priority_order};
use crate::limits::Limits;

/// Names a job of one [`Scheduler`]. Later jobs have greater ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(u64);

/// Drives many jobs through shared forward passes, first come first served.
///
/// Jobs are admitted by the memory that they need now. When they outgrow the budget, the newest is
/// preempted: it drops its states and waits, and later computes them again, to the same bits.
pub struct Scheduler<M, J> {
    model: M,
    schedule: Schedule,
    limits: Limits,
    others: Others,
    waiting: VecDeque<(JobId, J)>,
    running: Vec<(JobId, J)>,
    /// How many jobs the padded batch started with.
    padded_batch_size: usize,
    /// Whether [`admit_unless`](Self::admit_unless) has settled the jobs of the next pass.
    has_admitted: bool,
    last_id: u64,
    preemptions: usize,
    usage: Usage,
}

impl<M: Model, J: Job<M::State>> Scheduler<M, J> {
    /// A scheduler without jobs. To share the model, give it an `Arc`.
    pub fn new(model: M, schedule: Schedule, mut limits: Limits) -> Self {
        limits.batch_size = match schedule {
            Schedule::Serial => 1,
            Schedule::Padded | Schedule::Continuous => limits.batch_size.max(1),
        };
        limits.pass_tokens = limits.token_budget();
        Self {
            model,
            schedule,
            limits,
            others: Others::default(),
            waiting: VecDeque::new(),
            running: Vec::new(),
            padded_batch_size: 0,
            has_admitted: false,
            last_id: 0,
            preemptions: 0,
            usage: Usage::default(),
        }
    }

    /// Queues a job, unless it could never fit in the memory budget.
    pub fn submit(&mut self, job: J) -> Result<JobId> {
        check_request_bytes(job.peak_bytes(), self.limits.memory_bytes)?;
        self.last_id += 1;
        let id = JobId(self.last_id);
        self.waiting.push_back((id, job));
        Ok(id)
    }

    /// Takes a job out, after letting it save its progress.
    pub fn cancel(&mut self, id: JobId) -> Option<J> {
        let mut job = self.remove(id)?;
        job.cancel();
        Some(job)
    }

    /// Takes a job out as it is.
    pub fn remove(&mut self, id: JobId) -> Option<J> {
        let has_id = |(other, _): &(JobId, J)| *other == id;
        if let Some(index) = self.running.iter().position(has_id) {
            let (_, job) = self.running.remove(index);
            return Some(job);
        }
        let index = self.waiting.iter().position(has_id)?;
        let (_, job) = self.waiting.remove(index)?;
        Some(job)
    }

    /// Whether there are no jobs.
    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    /// Whether one more job would help to fill a batch. Submitting only then bounds the queue.
    pub fn has_room(&self) -> bool {
        self.waiting.len() + self.running.len() < self.limits.batch_size
    }

    /// The jobs that have started and not ended.
    pub fn running(&mut self) -> impl Iterator<Item = (JobId, &mut J)> {
        self.running.iter_mut().map(|(id, job)| (*id, job))
    }

    /// Starts waiting jobs as [`step`](Self::step) would, and returns all the jobs of the next pass.
    /// That step then starts no others.
    ///
    /// A job is passed over if `should_wait` says so, given its id and those of the started jobs.
    /// It may wait, for example, until one of them has put their shared prefix in the cache.
    pub fn admit_unless<F: FnMut(JobId, &[JobId]) -> bool>(
        &mut self,
        should_wait: F,
    ) -> impl Iterator<Item = (JobId, &mut J)> {
        self.start_waiting_jobs(should_wait);
        self.has_admitted = true;
        self.running()
    }

    /// Says what the schedulers that share its memory budget are doing.
    #[doc(hidden)]
    pub fn set_others(&mut self, others: Others) {
        self.others = others;
    }

    /// What those are to be told.
    #[doc(hidden)]
    pub fn memory_use(&self) -> MemoryUse {
        let blocked = self.waiting.front().filter(|_| self.running.is_empty());
        MemoryUse {
            held_bytes: self.held_bytes(),
            awaited_bytes: blocked.map_or(0, |(_, job)| self.reserved_bytes(job)),
        }
    }

    /// What the model has computed.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// How often a job was preempted.
    pub fn preemptions(&self) -> usize {
        self.preemptions
    }

    /// Runs one forward pass, and returns the jobs that ended with it. A read that fails ends its
    /// own job. If the pass itself fails, every job in it does.
    pub fn step(&mut self) -> Vec<(JobId, Result<J>)> {
        if !self.has_admitted {
            self.start_waiting_jobs(|_, _| false);
        }
        self.has_admitted = false;

        let mut forest = Forest::new();
        let planned = self.plan(&mut forest);
        let mut output = None;
        if planned.iter().any(Option::is_some) {
            self.usage += Usage::of(&forest);
            output = Some(self.model.forward_partial(forest));
        }

        let mut ended = Vec::new();
        for ((id, mut job), plan) in std::mem::take(&mut self.running).into_iter().zip(planned) {
            let absorbed = match (&mut output, plan) {
                (Some(Ok(output)), Some(plan)) => output
                    .check_reads(plan.reads)
                    .and_then(|()| job.absorb(output)),
                (Some(Err(error)), Some(_)) => Err(error.clone()),
                _ => Ok(()),
            };
            match absorbed {
                Ok(()) if job.is_done() => ended.push((id, Ok(job))),
                Ok(()) => self.running.push((id, job)),
                Err(error) => ended.push((id, Err(error))),
            }
        }
        ended
    }

    fn plan(&mut self, forest: &mut Forest<M::State>) -> Plans {
        let jobs = &mut self.running;
        let order = priority_order(jobs, self.usage.passes);
        match self.schedule {
            Schedule::Serial | Schedule::Continuous => {
                plan_packed(forest, jobs, &order, &self.limits, self.others.have_work)
            }
            Schedule::Padded => {
                let empty_state = || self.model.empty_state();
                let batch_size = self.padded_batch_size;
                plan_padded(forest, jobs, &order, &self.limits, batch_size, empty_state)
            }
        }
    }

    /// Starts jobs from the front of the queue, until the batch or the memory is full.
    fn start_waiting_jobs(&mut self, mut should_wait: impl FnMut(JobId, &[JobId]) -> bool) {
        if self.schedule == Schedule::Padded && !self.running.is_empty() {
            return;
        }
        let awaited_bytes = self.others.memory.awaited_bytes;
        let mut free_bytes = self.preempt_until_jobs_fit().saturating_sub(awaited_bytes);
        let mut started: Vec<JobId> = self.running.iter().map(|(id, _)| *id).collect();
        // A job that is passed over keeps its place in the batch and its memory, which also bounds
        // the search.
        let mut passed_over = 0;
        while self.running.len() + passed_over < self.limits.batch_size
            && let Some((id, job)) = self.waiting.get(passed_over)
            && let Some(bytes_left) = free_bytes.checked_sub(self.reserved_bytes(job))
        {
            free_bytes = bytes_left;
            if !started.is_empty() && should_wait(*id, &started) {
                passed_over += 1;
            } else {
                started.push(*id);
                self.running.extend(self.waiting.remove(passed_over));
            }
        }
        self.padded_batch_size = self.running.len();
    }

    /// A padded batch cannot preempt a job, so it reserves the worst case.
    fn reserved_bytes(&self, job: &J) -> usize {
        match self.schedule {
            Schedule::Padded => job.peak_bytes(),
            Schedule::Serial | Schedule::Continuous => job.needed_bytes(),
        }
    }

    fn held_bytes(&self) -> usize {
        let reservations = self.running.iter().map(|(_, job)| self.reserved_bytes(job));
        reservations.fold(0, usize::saturating_add)
    }

    /// Preempts the newest jobs until the others fit, and returns the memory that is left.
    fn preempt_until_jobs_fit(&mut self) -> usize {
        let budget_bytes = self
            .limits
            .memory_bytes
            .saturating_sub(self.others.memory.held_bytes);
        let mut total_bytes = self.held_bytes();
        if total_bytes > budget_bytes {
            self.running.sort_by_key(|(id, _)| *id);
        }
        for index in (0..self.running.len()).rev() {
            if total_bytes <= budget_bytes {
                break;
            }
            if let Some(freed_bytes) = self.preempt(index) {
                total_bytes -= freed_bytes;
            }
        }
        budget_bytes.saturating_sub(total_bytes)
    }

    /// Puts a running job back in the queue, if it allows that, and returns the memory it frees.
    fn preempt(&mut self, index: usize) -> Option<usize> {
        let (_, job) = &self.running[index];
        let freed_bytes = self.reserved_bytes(job);
        let (_, job) = &mut self.running[index];
        if !job.preempt() {
            return None;
        }
        let (id, job) = self.running.remove(index);
        let place_in_queue = self.waiting.partition_point(|(other, _)| *other < id);
        self.waiting.insert(place_in_queue, (id, job));
        self.preemptions += 1;
        Some(freed_bytes)
    }
}
