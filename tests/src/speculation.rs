//! The MTP head's logits, and that speculation changes no bit.

use std::sync::Arc;

use furcate_core::random::Stream;
use furcate_core::{AnyState, DraftModel, Forest, Model, Read, Token, conformance};
use furcate_engine::{
    Completion, Device, DraftHead, Engine, EngineOptions, GenerateOptions, GenerateRequest,
    LookupDrafter, Schedule, Speculate, Speculation,
};
use furcate_model_qwen::Qwen;

use crate::batching::{generate, generation_requests, varied};
use crate::support::*;

const TRAINED: &str = "qwen3.5-mtp";

fn mixture_head(options: &mut EngineOptions) {
    options.load.draft_head = DraftHead::File(fixture("qwen3.5-moe-head/head.safetensors"));
}

pub fn speculating(policy: Speculate, depth: usize) -> GenerateOptions {
    let mut options = GenerateOptions::default();
    (options.speculation.policy, options.speculation.depth) = (policy, Some(depth));
    options
}

/// Reads `tokens` in passes of `chunk`, as spans of three, beside a branch that is not kept.
fn state_after(model: &Arc<Qwen>, tokens: &[Token], chunk: usize) -> AnyState {
    tokens
        .chunks(chunk)
        .fold(model.empty_state(), |state, chunk| {
            let mut forest = Forest::new();
            let root = forest.root(state);
            let start = forest.extend(root, &chunk[..1]);
            forest.keep(start);
            forest.extend(start, &[9, 9]);
            let end = chunk[1..]
                .chunks(3)
                .fold(start, |node, span| forest.extend(node, span));
            let kept = forest.keep(end);
            model.forward(forest).unwrap().take_state(kept)
        })
}

/// The logits of each chained draft. A second sequence shares the steps.
pub fn draft_logits(engine: &Engine, name: &str, chunk: usize) -> Vec<Vec<f32>> {
    let (model, expected) = (engine.model(), read_json(fixture(name).join("drafts.json")));
    let tokens: Vec<Token> = list(&expected["tokens"]);
    let (&last, read) = tokens.split_last().unwrap();
    let start = |tokens| {
        model
            .start_draft(&state_after(model, tokens, chunk), tokens, true)
            .unwrap()
    };
    let mut drafts = vec![start(&read[..chunk.min(5)]), start(read)];
    let steps = [last]
        .into_iter()
        .chain(list(&expected["guesses"]))
        .take(3)
        .map(|token| {
            let steps = drafts
                .drain(..)
                .map(|draft| (draft, token, Read::Logits))
                .collect();
            let mut readings: Vec<_>;
            (drafts, readings) = model.draft(steps).unwrap().into_iter().unzip();
            readings.remove(1).values
        });
    steps.collect()
}

pub fn assert_heads_match(change: impl Fn(&mut EngineOptions)) {
    let mixture = open_in_f32("qwen3.5-moe", |options| {
        change(options);
        mixture_head(options);
    });
    assert_drafts_match(&mixture, "qwen3.5-moe-head");
    for name in [TRAINED, "qwen3-next", "qwen4-exp"] {
        assert_drafts_match(&open_in_f32(name, &change), name);
    }
}

pub fn assert_drafts_match(engine: &Engine, name: &str) {
    let expected = read_json(fixture(name).join("drafts.json"));
    for (depth, logits) in draft_logits(engine, name, 33).iter().enumerate() {
        assert_close(logits, &list(&expected["logits"][depth]), name);
    }
}

#[test]
fn draft_logits_match_at_depths_1_to_3_however_the_prompt_was_read() {
    assert_heads_match(|_| {});
    let engine = open(TRAINED);
    for chunk in [1, 2, 7, 32] {
        assert_eq!(
            draft_logits(&engine, TRAINED, chunk),
            draft_logits(&engine, TRAINED, 99)
        );
    }
    (0..8).for_each(|seed| conformance::check(engine.model(), seed).unwrap());
}

#[test]
fn a_reduced_vocabulary_keeps_the_lowest_ids_and_those_of_the_context() {
    assert_reduced_head_matches(Device::Cpu);
}

pub fn assert_reduced_head_matches(device: Device) {
    let reduced = open_in_f32(TRAINED, |options| {
        (options.load.device, options.load.draft_vocabulary) = (device, Some(100))
    });
    let expected = read_json(fixture(TRAINED).join("drafts.json"));
    let (context, all): (Vec<usize>, Vec<f32>) =
        (list(&expected["tokens"]), list(&expected["logits"][0]));
    let context = &context[..context.len() - 1];
    assert!(context.iter().any(|&token| token >= 100));
    for (token, &logit) in draft_logits(&reduced, TRAINED, 99)[0].iter().enumerate() {
        match token < 100 || context.contains(&token) {
            true => assert_close(&[logit], &all[token..=token], "a kept token"),
            false => assert_eq!(logit, f32::NEG_INFINITY),
        }
    }
}

/// Greedy and sampled sentences of the grammar that the trained model knows.
pub fn sentences() -> Vec<GenerateRequest> {
    let starts = [
        "The",
        "That lamp is right at noon. One",
        "One reply",
        "The text arrived today. That",
    ];
    let requests = starts.into_iter().zip(0..).map(|(start, seed)| {
        let mut request = GenerateRequest::prompt(start);
        request.stop.max_tokens = 30 + seed as usize;
        (request.sampling.temperature, request.sampling.seed) = ((seed % 2) as f32, Some(seed));
        request
            .stop
            .strings
            .extend((seed == 3).then(|| "is the".to_owned()));
        request
    });
    requests.collect()
}

pub fn counters(results: Vec<furcate_core::Result<Completion>>) -> Vec<Speculation> {
    results
        .into_iter()
        .map(|result| result.unwrap().speculation.unwrap())
        .collect()
}

#[test]
fn no_depth_drafter_cache_batch_or_chunk_changes_a_bit() {
    let adapted = open_with("qwen3.5", |options| {
        options.load.adapter = Some(fixture("qwen3.5-lora"))
    });
    let cases = [
        (open(TRAINED), sentences()),
        (
            open_with(TRAINED, |options| options.load.draft_vocabulary = Some(90)),
            sentences(),
        ),
        (
            open_with("qwen3.5-moe", mixture_head),
            generation_requests(),
        ),
        (adapted, generation_requests()),
        (open("qwen3"), generation_requests()),
    ];
    let mut random = Stream::new(0);
    for (engine, requests) in cases {
        let plain = generate(
            &engine.without_cache(),
            &requests,
            &speculating(Speculate::Off, 0),
        );
        for (depth, policy) in (0..=8)
            .map(|depth| (depth, Speculate::Forced))
            .chain([(8, Speculate::Adaptive)])
        {
            for engine in [engine.clone(), engine.without_cache()] {
                let mut options = speculating(policy, depth);
                options.schedule = [Schedule::Continuous, Schedule::Padded][random.below(2)];
                let found = generate(&varied(&engine, &mut random), &requests, &options);
                assert_eq!(found, plain, "{policy} at depth {depth}");
            }
        }
    }
}

#[test]
fn a_trained_head_is_accepted_and_rejected_and_forced_counters_are_repeatable() {
    let (engine, requests, options) = (
        open(TRAINED),
        sentences(),
        speculating(Speculate::Forced, 3),
    );
    let first = counters(engine.generate(&requests, &options));
    assert!(
        first[..3].iter().all(|own| own.rounds < own.accepted),
        "{first:?}"
    );
    assert!(
        first.iter().any(|own| own.accepted < own.drafted),
        "{first:?}"
    );
    let cached = engine.with_limits(|limits| (limits.batch_size, limits.pass_tokens) = (2, 3));
    assert_eq!(counters(cached.generate(&requests, &options)), first);
    assert!(engine.cache_stats().hits > 0);

    let accepted = |all: &[Speculation]| all.iter().map(|own| own.accepted).sum::<usize>();
    let looked_up = engine
        .with_drafters(vec![Arc::new(LookupDrafter::default())])
        .generate(&requests, &options);
    assert!(accepted(&counters(looked_up)) < accepted(&first));
}

#[test]
fn sharing_the_targets_noise_keeps_sampled_drafts_right() {
    let mut request = sentences().remove(1);
    request.stop.max_tokens = 60;
    let requests: Vec<_> = (0..20)
        .map(|seed| {
            request.sampling.seed = Some(seed);
            request.clone()
        })
        .collect();
    let all = counters(open(TRAINED).generate(&requests, &speculating(Speculate::Forced, 1)));
    let (accepted, drafted) = all.iter().fold((0, 0), |sum, own| {
        (sum.0 + own.accepted, sum.1 + own.drafted)
    });
    // With noise of its own, the head would miss most of the grammar's choices.
    assert!(accepted * 100 > drafted * 88, "{accepted} of {drafted}");
}
