use std::collections::VecDeque;

use furcate_core::{Forest, Job, Model, Result, Usage, check_request_bytes, named_enum};

use crate::Limits;

/// A job that wants no more tokens than this is decoding, and goes ahead of the prompts.
const SMALL_DEMAND: usize = 16;

named_enum! {
    /// When waiting jobs start. All three give the same bits.
    pub enum Schedule {
        /// One at a time.
        Serial = "serial",
        /// In fixed batches, which end with their slowest job. Each pass is padded to a rectangle.
        Padded = "padded",
        /// As soon as there is room, with prompt chunks and decoding in the same pass.
        #[default]
        Continuous = "continuous",
    }
}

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
    waiting: VecDeque<(JobId, J)>,
    running: Vec<(JobId, J)>,
    /// How many jobs the padded batch started with.
    batch_rows: usize,
    /// Whether the jobs of the next pass are settled.
    admitted: bool,
    submitted: u64,
    preemptions: usize,
    usage: Usage,
}

impl<M: Model, J: Job<M::State>> Scheduler<M, J> {
    /// A scheduler without jobs. To share the model, give it an `Arc`.
    pub fn new(model: M, schedule: Schedule, mut limits: Limits) -> Self {
        limits.batch_size = if schedule == Schedule::Serial {
            1
        } else {
            limits.batch_size.max(1)
        };
        limits.pass_tokens = limits.pass_tokens.max(1);
        let (waiting, running) = (VecDeque::new(), Vec::new());
        Self {
            model,
            schedule,
            limits,
            waiting,
            running,
            batch_rows: 0,
            admitted: false,
            submitted: 0,
            preemptions: 0,
            usage: Usage::default(),
        }
    }

    /// Queues a job, unless it could never fit in the memory budget.
    pub fn submit(&mut self, job: J) -> Result<JobId> {
        check_request_bytes(job.peak_bytes(), self.limits.memory_bytes)?;
        self.submitted += 1;
        self.waiting.push_back((JobId(self.submitted), job));
        Ok(JobId(self.submitted))
    }

    /// Takes a job out, after letting it save its progress.
    pub fn cancel(&mut self, id: JobId) -> Option<J> {
        let mut job = self.remove(id)?;
        job.cancel();
        Some(job)
    }

    /// Takes a job out as it is.
    pub fn remove(&mut self, id: JobId) -> Option<J> {
        let (_, job) = match self.running.iter().position(|(own, _)| *own == id) {
            Some(index) => self.running.remove(index),
            None => self
                .waiting
                .remove(self.waiting.iter().position(|(own, _)| *own == id)?)?,
        };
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

    /// Starts waiting jobs, but passes over each job that `waits` for one of those that have
    /// started. The next step starts no others.
    pub fn admit_unless<F: FnMut(JobId, &[JobId]) -> bool>(
        &mut self,
        waits: F,
    ) -> impl Iterator<Item = (JobId, &mut J)> {
        self.start_waiting(waits);
        self.admitted = true;
        self.running()
    }

    /// What has gone through the model.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// How often a job was preempted.
    pub fn preemptions(&self) -> usize {
        self.preemptions
    }

    /// Runs one forward pass, and returns the jobs that ended with it. If the pass itself fails,
    /// every job in it does.
    pub fn step(&mut self) -> Vec<(JobId, Result<J>)> {
        if !std::mem::take(&mut self.admitted) {
            self.start_waiting(|_, _| false);
        }
        let mut forest = Forest::new();
        let planned = self.plan(&mut forest);
        let mut output = planned.contains(&true).then(|| {
            self.usage += Usage::of(&forest);
            self.model.forward(forest)
        });

        let mut ended = Vec::new();
        for ((id, mut job), planned) in std::mem::take(&mut self.running).into_iter().zip(planned) {
            let absorbed = match &mut output {
                Some(Ok(output)) if planned => job.absorb(output),
                Some(Err(error)) if planned => Err(error.clone()),
                _ => Ok(()),
            };
            match absorbed {
                Ok(()) if !job.is_done() => self.running.push((id, job)),
                outcome => ended.push((id, outcome.map(|()| job))),
            }
        }
        ended
    }

    fn start_waiting(&mut self, mut waits: impl FnMut(JobId, &[JobId]) -> bool) {
        if self.schedule == Schedule::Padded && !self.running.is_empty() {
            return;
        }
        let mut free = self.make_room();
        let (mut started, mut next) = (Vec::from_iter(self.running.iter().map(|(id, _)| *id)), 0);
        // A job that is passed over keeps its place in the batch, which also bounds the search.
        while self.running.len() + next < self.limits.batch_size
            && let Some((id, job)) = self.waiting.get(next)
            && let Some(left) = free.checked_sub(self.reservation(job))
        {
            free = left;
            if !started.is_empty() && waits(*id, &started) {
                next += 1;
            } else {
                started.push(*id);
                self.running.extend(self.waiting.remove(next));
            }
        }
        self.batch_rows = self.running.len();
    }

    /// A padded batch has no way to take a row back, so it reserves the worst case.
    fn reservation(&self, job: &J) -> usize {
        if self.schedule == Schedule::Padded {
            job.peak_bytes()
        } else {
            job.needed_bytes()
        }
    }

    /// Preempts the newest jobs until the others fit, and returns the memory that is left.
    fn make_room(&mut self) -> usize {
        let reservations = self.running.iter().map(|(_, job)| self.reservation(job));
        let mut reserved = reservations.fold(0, usize::saturating_add);
        if reserved > self.limits.memory_bytes {
            self.running.sort_by_key(|(id, _)| *id);
        }
        for at in (0..self.running.len()).rev() {
            if reserved <= self.limits.memory_bytes {
                break;
            }
            let bytes = self.reservation(&self.running[at].1);
            if self.running[at].1.preempt() {
                let (id, job) = self.running.remove(at);
                let place = self.waiting.partition_point(|(other, _)| *other < id);
                self.waiting.insert(place, (id, job));
                reserved -= bytes;
                self.preemptions += 1;
            }
        }
        self.limits.memory_bytes.saturating_sub(reserved)
    }

    /// Shares out the pass's tokens, and says which of the running jobs got any.
    fn plan(&mut self, forest: &mut Forest<M::State>) -> Vec<bool> {
        let mut order: Vec<usize> = (0..self.running.len())
            .filter(|&at| !self.running[at].1.is_done())
            .collect();
        // Every other pass favours the short prompts, so that a long one neither blocks nor starves.
        let longest = if self.usage.passes.is_multiple_of(2) {
            SMALL_DEMAND + 1
        } else {
            usize::MAX
        };
        order.sort_by_key(|&at| self.running[at].1.demand().clamp(SMALL_DEMAND, longest));
        let mut room = self.limits.pass_tokens;
        let mut widths = vec![None; self.running.len()];
        for at in order {
            let before = forest.token_count();
            let budget = match self.schedule {
                Schedule::Padded => (self.limits.pass_tokens / self.batch_rows).max(1),
                Schedule::Serial | Schedule::Continuous => room.saturating_sub(before),
            };
            if budget > 0 {
                let decodes = self.running[at].1.demand() <= SMALL_DEMAND;
                self.running[at].1.plan(forest, budget);
                widths[at] = Some(forest.token_count() - before);
                if decodes {
                    let for_prompts = self.limits.mixed_pass_tokens.max(SMALL_DEMAND);
                    room = self
                        .limits
                        .pass_tokens
                        .min(forest.token_count().saturating_add(for_prompts));
                }
            }
        }
        if self.schedule == Schedule::Padded {
            let widest = widths.iter().flatten().copied().max().unwrap_or(0);
            for row in 0..self.batch_rows {
                let root = forest.root(self.model.empty_state());
                forest.pad(
                    root,
                    self.limits.pad_token,
                    widest - widths.get(row).copied().flatten().unwrap_or(0),
                );
            }
        }
        widths.iter().map(Option::is_some).collect()
    }
}

#[cfg(test)]
mod tests {
    use furcate_core::toy::{ToyModel, ToyState};
    use furcate_core::{Decoding, Sampling, StopRules, Tokenizer, run};
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    type Toy = Scheduler<ToyModel, Decoding<ToyState>>;

    fn job(prompt_length: usize, max_tokens: usize) -> Decoding<ToyState> {
        static TOKENIZER: std::sync::LazyLock<Tokenizer> =
            std::sync::LazyLock::new(Tokenizer::bytes);
        let (mut sampling, mut stop) = (Sampling::default(), StopRules::default());
        sampling.temperature = 1.0;
        sampling.seed = Some(0);
        stop.max_tokens = max_tokens;
        Decoding::new(
            &ToyModel::new(32, 999),
            TOKENIZER.clone(),
            vec![7; prompt_length],
            sampling,
            stop,
        )
        .unwrap()
    }

    fn scheduler(schedule: Schedule, limits: Limits, jobs: &[(usize, usize)]) -> (Toy, Vec<JobId>) {
        let mut scheduler = Scheduler::new(ToyModel::new(32, 999), schedule, limits);
        let ids = jobs
            .iter()
            .map(|&(prompt, max)| scheduler.submit(job(prompt, max)).unwrap())
            .collect();
        (scheduler, ids)
    }

    fn finish(scheduler: &mut Toy) -> Vec<(JobId, Result<Decoding<ToyState>>)> {
        std::iter::from_fn(|| (!scheduler.is_idle()).then(|| scheduler.step()))
            .flatten()
            .collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_schedule_equals_running_alone(
            jobs in vec((1..40usize, 1..9usize), 1..8),
            (batch_size, pass_tokens) in (1..6usize, 1..50usize),
        ) {
            for schedule in [Schedule::Serial, Schedule::Padded, Schedule::Continuous] {
                let limits = Limits { batch_size, pass_tokens, ..Limits::default() };
                let mut ended = finish(&mut scheduler(schedule, limits, &jobs).0);
                ended.sort_by_key(|(id, _)| *id);
                prop_assert_eq!(ended.len(), jobs.len());
                for ((_, together), &(prompt, max)) in ended.into_iter().zip(&jobs) {
                    let mut alone = job(prompt, max);
                    run(&ToyModel::new(32, 999), &mut alone, 999).unwrap();
                    prop_assert_eq!(together.unwrap().completion(), alone.completion());
                }
            }
        }
    }

    #[test]
    fn continuous_fills_the_place_that_padded_leaves_empty() {
        let usage = |schedule| {
            let limits = Limits {
                batch_size: 2,
                ..Limits::default()
            };
            let (mut scheduler, _) = scheduler(schedule, limits, &[(1, 6), (1, 2), (1, 4)]);
            finish(&mut scheduler);
            (scheduler.usage().passes, scheduler.usage().padding)
        };
        assert_eq!(
            [Schedule::Serial, Schedule::Padded, Schedule::Continuous].map(usage),
            [(12, 0), (10, 4), (6, 0)]
        );
    }

    #[test]
    fn a_long_prompt_does_not_stall_a_stream() {
        let limits = Limits {
            pass_tokens: 10,
            ..Limits::default()
        };
        let (mut scheduler, ids) = scheduler(Schedule::Continuous, limits, &[(500, 1), (1, 3)]);
        let ended: Vec<_> = (0..3)
            .flat_map(|_| scheduler.step())
            .map(|(id, _)| id)
            .collect();
        assert_eq!((ended, scheduler.usage().tokens), (vec![ids[1]], 30));
    }

    #[test]
    fn a_short_prompt_overtakes_a_long_one_and_streams_keep_passes_short() {
        let limits = Limits {
            pass_tokens: 100,
            mixed_pass_tokens: 20,
            ..Limits::default()
        };
        let (mut scheduler, _) = scheduler(Schedule::Continuous, limits, &[(900, 1), (100, 3)]);
        let passes = [(); 5].map(|()| (scheduler.step().len(), scheduler.usage().tokens));
        assert_eq!(passes, [(0, 100), (0, 200), (0, 221), (1, 242), (0, 342)]);
    }

    #[test]
    fn the_memory_budget_bounds_what_runs_and_refuses_what_never_fits() {
        let limits = |memory_bytes| Limits {
            memory_bytes,
            ..Limits::default()
        };
        let each = job(1, 5).peak_bytes();
        let (mut roomy, _) = scheduler(Schedule::Continuous, limits(2 * each + 1), &[(1, 5); 4]);
        roomy.step();
        assert_eq!((roomy.running().count(), finish(&mut roomy).len()), (2, 4));
        assert!(
            scheduler(Schedule::Continuous, limits(each - 1), &[])
                .0
                .submit(job(1, 5))
                .is_err()
        );
    }

    #[test]
    fn cancelled_jobs_leave_and_the_others_go_on() {
        let limits = Limits {
            batch_size: 2,
            ..Limits::default()
        };
        let (mut scheduler, ids) = scheduler(Schedule::Continuous, limits, &[(3, 5); 3]);
        scheduler.step();
        let lengths = [0, 2, 0].map(|at| scheduler.cancel(ids[at]).map(|job| job.tokens().len()));
        assert_eq!(lengths, [Some(4), Some(3), None]);
        assert_eq!(
            finish(&mut scheduler)
                .iter()
                .map(|(id, _)| *id)
                .collect::<Vec<_>>(),
            [ids[1]]
        );
    }
}
