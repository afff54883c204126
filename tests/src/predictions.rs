//! The log-probabilities of prompts and of alternatives, and work of both kinds in shared passes.

use furcate_core::Token;
use furcate_core::random::Stream;
use furcate_engine::{
    DecideOptions, Decision, GenerateOptions, GenerateRequest, Question, Request, Speculate,
    Strategy,
};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::batching::varied;
use crate::speculation::speculating;
use crate::support::*;

#[test]
fn no_cache_batch_or_draft_changes_a_prediction() {
    for name in ["qwen3", "qwen3.5-mtp"] {
        let engine = open_with(name, |options| options.cache_bytes = Some(400_000));
        proptest!(seeded(12), |(prompts in vec((vec(0..2 as Token, 1..7), 0..4usize, any::<bool>()), 1..7), seed: u64)| {
            let requests = Vec::from_iter(prompts.iter().map(|(ending, top, scored)| {
                let mut request = GenerateRequest::prompt([&[5; 11][..], ending].concat());
                (request.stop.max_tokens, request.detail.top, request.detail.prompt) = (5, *top, *scored);
                request
            }));
            let plain = engine.without_cache().generate(&requests, &speculating(Speculate::Off, 0));
            let found = varied(&engine, &mut Stream::new(seed)).generate(&requests, &speculating(Speculate::Forced, 2));
            for ((ending, top, scored), (plain, found)) in prompts.iter().zip(plain.into_iter().zip(found)) {
                let (plain, found) = (plain.unwrap(), found.unwrap().predictions);
                prop_assert_eq!(&found, &plain.predictions);
                let expected = if *scored { following(&engine.without_cache(), &[&[5; 11][..], ending].concat()) } else { Vec::new() };
                prop_assert_eq!(Vec::from_iter(found.prompt.iter().map(|own| own.log_prob)), expected);
                let best = Vec::from_iter(found.output.iter().map(|own| (own.top.len(), own.top[0].0)));
                prop_assert!(best.into_iter().eq(plain.tokens.iter().filter(|_| *top > 0).map(|&token| (*top, token))));
            }
        });
        assert!(engine.cache_stats().hits > 0);
        engine.clear_cache();
        assert_eq!(engine.cache_stats().bytes, 0);
    }
}

#[test]
fn questions_that_arrive_together_read_their_text_once_beside_a_stream() {
    for name in ["qwen3", "qwen3.5"] {
        let engine = open(name);
        let decider = engine.decider(&DecideOptions::default()).unwrap();
        let requests = ["Red?", "Big?", "Old?"]
            .map(|asked| Request::new("lamp ".repeat(300), [Question::noul("q", asked)]));
        let mut stepper = engine.stepper(&GenerateOptions::default());
        let stream = stepper.submit(GenerateRequest::prompt("The")).unwrap();
        let decisions = requests
            .clone()
            .map(|request| Decision::new(decider.clone(), request));
        let replies = Vec::from_iter(stepper.run_all(decisions).into_iter().map(Result::unwrap));
        stream.wait().unwrap();
        assert_eq!(replies.len(), 3);
        for (reply, request) in replies.iter().zip(&requests) {
            assert_eq!(
                reply.answers,
                engine
                    .decide(&decider, request, Strategy::Serial)
                    .unwrap()
                    .answers
            );
        }
        assert!(
            replies[1..]
                .iter()
                .all(|reply| reply.computed_tokens + 300 < reply.input_tokens),
            "{name}"
        );
    }
}
