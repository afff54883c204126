//! The MTP head's logits, and that speculation changes no bit.

use std::sync::Arc;

use furcate_core::random::Stream;
use furcate_core::{Token, conformance};
use furcate_engine::{Device, DraftHead, EngineOptions, LookupDrafter, Schedule, Speculate};

use crate::support::*;

/// A chunk of prefill that holds a reference's whole prompt.
const WHOLE_PROMPT: usize = 99;

fn with_moe_head(options: &mut EngineOptions) {
    options.load.draft_head = DraftHead::File(fixture("qwen3.5-moe-head/head.safetensors"));
}

pub fn assert_heads_match(change: impl Fn(&mut EngineOptions)) {
    let mixture = open_in_f32("qwen3.5-moe", |options| {
        change(options);
        with_moe_head(options);
    });
    assert_drafts_match(&mixture, "qwen3.5-moe-head");
    for name in [TRAINED, "qwen3-next", "qwen4-exp"] {
        assert_drafts_match(&open_in_f32(name, &change), name);
    }
}

#[test]
fn draft_logits_match_at_depths_1_to_3_however_the_prompt_was_read() {
    assert_heads_match(|_| {});
    let engine = open(TRAINED);
    let expected = draft_logits(&engine, TRAINED, WHOLE_PROMPT);
    for chunk_len in [1, 2, 7, 32] {
        assert_eq!(draft_logits(&engine, TRAINED, chunk_len), expected);
    }
    for seed in 0..8 {
        conformance::check(engine.model(), seed).unwrap();
    }
}

pub fn assert_reduced_head_matches(device: Device) {
    const DRAFT_VOCABULARY: Token = 100;
    let engine = open_in_f32(TRAINED, |options| {
        options.load.device = device;
        options.load.draft_vocabulary = Some(DRAFT_VOCABULARY as usize);
    });
    let expected = ExpectedDrafts::of(TRAINED);
    let (_, context) = expected.prompt.split_last().unwrap();
    assert!(context.iter().any(|&token| token >= DRAFT_VOCABULARY));

    let logits = draft_logits(&engine, TRAINED, WHOLE_PROMPT).remove(0);
    for (token, logit) in (0..).zip(logits) {
        if token < DRAFT_VOCABULARY || context.contains(&token) {
            let unreduced = expected.logits[0][token as usize];
            assert_close(&[logit], &[unreduced], "a kept token");
        } else {
            assert_eq!(logit, f32::NEG_INFINITY);
        }
    }
}

#[test]
fn a_reduced_vocabulary_keeps_the_lowest_ids_and_those_of_the_context() {
    assert_reduced_head_matches(Device::Cpu);
}

#[test]
fn no_depth_drafter_cache_batch_or_chunk_changes_a_bit() {
    const MAX_DEPTH: usize = 8;
    let reduced = open_with(TRAINED, |options| options.load.draft_vocabulary = Some(90));
    let cases = [
        (open(TRAINED), sentences()),
        (reduced, sentences()),
        (open_with("qwen3.5-moe", with_moe_head), random_requests()),
        (open_with_lora(), random_requests()),
        (open("qwen3"), random_requests()),
    ];
    let mut settings = Vec::from_iter((0..=MAX_DEPTH).map(|depth| (Speculate::Forced, depth)));
    settings.push((Speculate::Adaptive, MAX_DEPTH));
    let schedules = [Schedule::Continuous, Schedule::Padded];

    let mut random = Stream::new(0);
    for (engine, requests) in cases {
        let plain = generate_plainly(&engine, &requests);
        for &(policy, depth) in &settings {
            for engine in [engine.clone(), engine.without_cache()] {
                let mut options = speculating(policy, depth);
                options.schedule = schedules[random.below(schedules.len())];
                let found = generate(
                    &with_random_limits(&engine, &mut random),
                    &requests,
                    &options,
                );
                assert_eq!(found, plain, "{policy} at depth {depth}");
            }
        }
    }
}

#[test]
fn a_trained_head_is_accepted_and_rejected_and_forced_counters_are_repeatable() {
    let engine = open(TRAINED);
    let requests = sentences();
    let options = speculating(Speculate::Forced, 3);
    let by_head = speculation_counters(&engine, &requests, &options);
    // The fourth request has a stop string, and may end too soon to tell.
    for counts in &by_head[..3] {
        assert!(counts.accepted > counts.rounds, "{by_head:?}");
    }
    let some_are_rejected = by_head
        .iter()
        .any(|counts| counts.accepted < counts.drafted);
    assert!(some_are_rejected, "{by_head:?}");

    let in_small_passes = engine.with_limits(|limits| {
        limits.batch_size = 2;
        limits.pass_tokens = 3;
    });
    assert_eq!(
        speculation_counters(&in_small_passes, &requests, &options),
        by_head
    );
    assert!(engine.cache_stats().hits > 0);

    let with_lookup = engine.with_drafters(vec![Arc::new(LookupDrafter::default())]);
    let by_lookup = speculation_counters(&with_lookup, &requests, &options);
    assert!(total_accepted(&by_lookup) < total_accepted(&by_head));
}

#[test]
fn sharing_the_targets_noise_keeps_sampled_drafts_right() {
    let sampled = sentences().remove(1).with_max_tokens(60);
    let requests = Vec::from_iter((0..20).map(|seed| sampled.clone().with_seed(seed)));
    let options = speculating(Speculate::Forced, 1);
    let counters = speculation_counters(&open(TRAINED), &requests, &options);
    let accepted = total_accepted(&counters);
    let drafted: usize = counters.iter().map(|counts| counts.drafted).sum();
    // With noise of its own, the head would miss most of the grammar's choices.
    assert!(accepted * 100 > drafted * 88, "{accepted} of {drafted}");
}
