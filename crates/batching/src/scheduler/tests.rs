//! Tests that scheduling changes no result, and of its priorities and its memory budget.

use std::sync::LazyLock;

use furcate_core::toy::{ToyModel, ToyState};
use furcate_core::{Decoding, Job, Result, Sampling, StopRules, Tokenizer, run};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::queue::{JobId, Scheduler};
use super::schedule::Schedule;
use crate::limits::Limits;

type ToyScheduler = Scheduler<ToyModel, Decoding<ToyState>>;

static TOKENIZER: LazyLock<Tokenizer> = LazyLock::new(Tokenizer::bytes);

fn model() -> ToyModel {
    ToyModel::new(32, 999)
}

fn job(prompt_length: usize, max_tokens: usize) -> Decoding<ToyState> {
    let mut sampling = Sampling::default();
    sampling.temperature = 1.0;
    sampling.seed = Some(0);
    let mut stop = StopRules::default();
    stop.max_tokens = max_tokens;
    let prompt = vec![7; prompt_length];
    Decoding::new(&model(), TOKENIZER.clone(), prompt, sampling, stop).unwrap()
}

/// A scheduler with a job for each pair of a prompt length and `max_tokens`.
fn scheduler(
    schedule: Schedule,
    limits: Limits,
    jobs: &[(usize, usize)],
) -> (ToyScheduler, Vec<JobId>) {
    let mut scheduler = Scheduler::new(model(), schedule, limits);
    let mut ids = Vec::new();
    for &(prompt_length, max_tokens) in jobs {
        ids.push(scheduler.submit(job(prompt_length, max_tokens)).unwrap());
    }
    (scheduler, ids)
}

fn finish(scheduler: &mut ToyScheduler) -> Vec<(JobId, Result<Decoding<ToyState>>)> {
    let mut ended = Vec::new();
    while !scheduler.is_idle() {
        ended.extend(scheduler.step());
    }
    ended
}

fn ids_of<T>(ended: Vec<(JobId, T)>) -> Vec<JobId> {
    ended.into_iter().map(|(id, _)| id).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn every_schedule_equals_running_alone(
        jobs in vec((1..40usize, 1..9usize), 1..8),
        batch_size in 1..6usize,
        pass_tokens in 1..50usize,
    ) {
        for schedule in [Schedule::Serial, Schedule::Padded, Schedule::Continuous] {
            let limits = Limits { batch_size, pass_tokens, ..Limits::default() };
            let (mut scheduler, _) = scheduler(schedule, limits, &jobs);
            let mut ended = finish(&mut scheduler);
            ended.sort_by_key(|(id, _)| *id);
            prop_assert_eq!(ended.len(), jobs.len());
            for ((_, together), &(prompt_length, max_tokens)) in ended.into_iter().zip(&jobs) {
                let mut alone = job(prompt_length, max_tokens);
                run(&model(), &mut alone, 999).unwrap();
                prop_assert_eq!(together.unwrap().completion(), alone.completion());
            }
        }
    }
}

#[test]
fn continuous_fills_the_place_that_padded_leaves_empty() {
    let passes_and_padding = |schedule| {
        let limits = Limits {
            batch_size: 2,
            ..Limits::default()
        };
        let (mut scheduler, _) = scheduler(schedule, limits, &[(1, 6), (1, 2), (1, 4)]);
        finish(&mut scheduler);
        (scheduler.usage().passes, scheduler.usage().padding)
    };
    assert_eq!(passes_and_padding(Schedule::Serial), (12, 0));
    assert_eq!(passes_and_padding(Schedule::Padded), (10, 4));
    assert_eq!(passes_and_padding(Schedule::Continuous), (6, 0));
}

#[test]
fn a_budget_that_is_left_open_is_512_tokens() {
    let (mut scheduler, _) = scheduler(Schedule::Continuous, Limits::default(), &[(900, 1)]);
    scheduler.step();
    assert_eq!(scheduler.usage().tokens, 512);
}

#[test]
fn a_long_prompt_does_not_stall_a_stream() {
    let limits = Limits {
        pass_tokens: 10,
        ..Limits::default()
    };
    let (mut scheduler, ids) = scheduler(Schedule::Continuous, limits, &[(500, 1), (1, 3)]);
    let ended = (0..3).flat_map(|_| scheduler.step()).collect();
    assert_eq!(ids_of(ended), [ids[1]]);
    assert_eq!(scheduler.usage().tokens, 30);
}

#[test]
fn a_short_prompt_overtakes_a_long_one_and_streams_keep_passes_short() {
    let limits = Limits {
        pass_tokens: 100,
        mixed_pass_tokens: 20,
        ..Limits::default()
    };
    let (mut scheduler, _) = scheduler(Schedule::Continuous, limits, &[(900, 1), (100, 3)]);
    for (jobs_ended, tokens_so_far) in [(0, 100), (0, 200), (0, 221), (1, 242), (0, 342)] {
        assert_eq!(scheduler.step().len(), jobs_ended);
        assert_eq!(scheduler.usage().tokens, tokens_so_far);
    }
}

#[test]
fn the_memory_budget_bounds_what_runs_and_refuses_what_never_fits() {
    let limits = |memory_bytes| Limits {
        memory_bytes,
        ..Limits::default()
    };
    let job_bytes = job(1, 5).peak_bytes();

    let (mut fits_two, _) = scheduler(
        Schedule::Continuous,
        limits(2 * job_bytes + 1),
        &[(1, 5); 4],
    );
    fits_two.step();
    assert_eq!(fits_two.running().count(), 2);
    assert_eq!(finish(&mut fits_two).len(), 4);

    let (mut fits_none, _) = scheduler(Schedule::Continuous, limits(job_bytes - 1), &[]);
    assert!(fits_none.submit(job(1, 5)).is_err());
}

#[test]
fn cancelled_jobs_leave_and_the_others_go_on() {
    let limits = Limits {
        batch_size: 2,
        ..Limits::default()
    };
    let (mut scheduler, ids) = scheduler(Schedule::Continuous, limits, &[(3, 5); 3]);
    scheduler.step();

    let running = scheduler.cancel(ids[0]).unwrap();
    assert_eq!(running.tokens().len(), 4);
    let waiting = scheduler.cancel(ids[2]).unwrap();
    assert_eq!(waiting.tokens().len(), 3);
    assert!(scheduler.cancel(ids[0]).is_none());
    assert_eq!(ids_of(finish(&mut scheduler)), [ids[1]]);
}
