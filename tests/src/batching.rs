//! No strategy, batch size, pad token or neighbour changes a bit.

use furcate_core::random::Stream;
use furcate_engine::{GenerateOptions, Schedule, ScoreRequest, Strategy};

use crate::support::*;

/// Indices below `count` in a random order, with some left out and some repeated.
fn random_indices(random: &mut Stream, count: usize) -> Vec<usize> {
    let len = 1 + random.below(2 * count);
    (0..len).map(|_| random.below(count)).collect()
}

fn select<T: Clone>(items: &[T], indices: &[usize]) -> Vec<T> {
    indices.iter().map(|&index| items[index].clone()).collect()
}

fn scheduled(schedule: Schedule) -> GenerateOptions {
    let mut options = GenerateOptions::default();
    options.schedule = schedule;
    options
}

#[test]
fn scores_are_the_same_in_any_batch() {
    let mut random = Stream::new(0);
    let mut requests = Vec::new();
    for index in 0..6 {
        let mut tokens = |count| random.tokens(count, SHARED_VOCAB_SIZE);
        let context = tokens(index * 9);
        let shared_start = tokens(index % 3);
        let choices = [1, 4, 9].map(|len| [shared_start.clone(), tokens(len)].concat());
        requests.push(ScoreRequest::new(context, choices));
    }
    for engine in FAMILIES.map(open) {
        let mut alone = Vec::new();
        for one_request in requests.chunks(1) {
            alone.extend(unwrap_all(
                engine.score(one_request, Strategy::Serial).results,
            ));
        }
        for strategy in [Strategy::Padded, Strategy::Shared].repeat(4) {
            let indices = random_indices(&mut random, requests.len());
            let engine = with_random_limits(&engine, &mut random);
            let scored = engine.score(&select(&requests, &indices), strategy);
            assert_eq!(
                unwrap_all(scored.results),
                select(&alone, &indices),
                "{strategy}"
            );
        }
    }
}

#[test]
fn generation_is_the_same_in_any_batch() {
    let mut random = Stream::new(0);
    let requests = random_requests();
    for engine in FAMILIES.map(open) {
        let serial = scheduled(Schedule::Serial);
        let alone = generate(&engine.without_cache(), &requests, &serial);
        for schedule in [Schedule::Padded, Schedule::Continuous].repeat(3) {
            let indices = random_indices(&mut random, requests.len());
            let engine = with_random_limits(&engine, &mut random);
            let found = generate(&engine, &select(&requests, &indices), &scheduled(schedule));
            assert_eq!(found, select(&alone, &indices), "{schedule}");
        }
    }
}
