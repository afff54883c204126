//! Tests of how a generation gets its seed.

use furcate_forest::toy::{ToyModel, ToyState};
use furcate_forest::{Forest, Job, Model, Sampling, run};

use super::completion::Completion;
use super::decoding::Decoding;
use super::stop::StopRules;
use crate::text::Tokenizer;

fn job(temperature: f32, seed: Option<u64>) -> Decoding<ToyState> {
    let mut sampling = Sampling::default();
    sampling.temperature = temperature;
    sampling.seed = seed;
    let stop = StopRules {
        max_tokens: 16,
        ..StopRules::default()
    };
    let model = ToyModel::default();
    Decoding::new(&model, Tokenizer::bytes(), vec![1, 2], sampling, stop).unwrap()
}

fn finish(mut job: Decoding<ToyState>) -> Completion {
    run(&ToyModel::default(), &mut job, 64).unwrap();
    job.completion().unwrap()
}

#[test]
fn sampling_without_a_seed_draws_one_that_repeats_the_output() {
    let first = finish(job(1.0, None));
    let second = finish(job(1.0, None));
    assert_ne!(first.seed, second.seed);
    assert_ne!(first.tokens, second.tokens);
    assert_eq!(finish(job(1.0, first.seed)), first);
}

#[test]
fn an_explicit_seed_of_zero_is_kept() {
    let completion = finish(job(1.0, Some(0)));
    assert_eq!(completion.seed, Some(0));
    assert_eq!(finish(job(1.0, Some(0))), completion);
}

#[test]
fn greedy_output_depends_on_no_seed_and_reports_none() {
    let completion = finish(job(0.0, None));
    assert_eq!(completion.seed, None);
    assert_eq!(finish(job(0.0, None)), completion);
    assert_eq!(finish(job(0.0, Some(7))), completion);
}

#[test]
fn a_drawn_seed_survives_preemption() {
    let mut preempted = job(1.0, None);
    let mut forest = Forest::new();
    preempted.plan(&mut forest, 64);
    let mut output = ToyModel::default().forward(forest).unwrap();
    preempted.absorb(&mut output).unwrap();
    assert!(preempted.preempt());

    let completion = finish(preempted);
    assert_eq!(finish(job(1.0, completion.seed)), completion);
}
