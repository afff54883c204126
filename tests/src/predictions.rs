//! The log-probabilities of prompts and of alternatives, and work of both kinds in shared passes.

use furcate_core::Token;
use furcate_core::random::Stream;
use furcate_engine::{
    Completion, DecideOptions, Decision, Engine, GenerateOptions, GenerateRequest, Question,
    Request, Speculate, Strategy,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::strategy::Strategy as _;

use crate::support::*;

/// A request, by what varies in it.
#[derive(Debug)]
struct Case {
    prompt: Vec<Token>,
    alternatives: usize,
    scores_prompt: bool,
}

impl Case {
    /// The prompts all start alike and have only two tokens to end with, so that the cache hits.
    fn any() -> impl proptest::strategy::Strategy<Value = Self> {
        let endings = vec(0..2 as Token, 1..7);
        (endings, 0..4usize, any::<bool>()).prop_map(|(ending, alternatives, scores_prompt)| Self {
            prompt: [vec![5; 11], ending].concat(),
            alternatives,
            scores_prompt,
        })
    }

    fn request(&self) -> GenerateRequest {
        let mut request = GenerateRequest::prompt(self.prompt.clone()).with_max_tokens(5);
        request.detail.top = self.alternatives;
        request.detail.prompt = self.scores_prompt;
        request
    }

    fn assert_has_its_predictions(&self, engine: &Engine, completion: &Completion) {
        let predictions = &completion.predictions;
        if self.scores_prompt {
            let found = predictions.prompt.iter().map(|token| token.log_prob);
            assert_eq!(Vec::from_iter(found), token_log_probs(engine, &self.prompt));
        } else {
            assert!(predictions.prompt.is_empty());
        }

        if self.alternatives == 0 {
            assert!(predictions.output.is_empty());
            return;
        }
        assert_eq!(predictions.output.len(), completion.tokens.len());
        for (prediction, &token) in predictions.output.iter().zip(&completion.tokens) {
            assert_eq!(prediction.top.len(), self.alternatives);
            let (likeliest, _) = prediction.top[0];
            assert_eq!(likeliest, token);
        }
    }
}

#[test]
fn no_cache_batch_or_draft_changes_a_prediction() {
    for name in ["qwen3", TRAINED] {
        let engine = open_with(name, |options| options.cache_bytes = Some(400_000));
        proptest!(seeded(12), |(cases in vec(Case::any(), 1..7), seed: u64)| {
            let requests = Vec::from_iter(cases.iter().map(Case::request));
            let plain = generate_plainly(&engine, &requests);
            let varied = with_random_limits(&engine, &mut Stream::new(seed));
            let found = generate(&varied, &requests, &speculating(Speculate::Forced, 2));
            prop_assert_eq!(&found, &plain);
            for (case, completion) in cases.iter().zip(&found) {
                case.assert_has_its_predictions(&engine.without_cache(), completion);
            }
        });
        assert!(engine.cache_stats().hits > 0);
        engine.clear_cache();
        assert_eq!(engine.cache_stats().bytes, 0);
    }
}

#[test]
fn questions_that_arrive_together_read_their_text_once_beside_a_stream() {
    const WORDS: usize = 300;
    let text = "lamp ".repeat(WORDS);
    let request = |instructions| Request::new(&text, [Question::noul("q", instructions)]);
    let requests = ["Red?", "Big?", "Old?"].map(request);
    for name in ["qwen3", "qwen3.5"] {
        let engine = open(name);
        let decider = engine.decider(&DecideOptions::default()).unwrap();
        let mut stepper = engine.stepper(&GenerateOptions::default());
        let stream = stepper.submit(GenerateRequest::prompt("The")).unwrap();
        let decisions = requests
            .clone()
            .map(|request| Decision::new(decider.clone(), request));
        let replies = unwrap_all(stepper.run_all(decisions));
        stream.wait().unwrap();

        assert_eq!(replies.len(), requests.len());
        for (reply, request) in replies.iter().zip(&requests) {
            let alone = engine.decide(&decider, request, Strategy::Serial).unwrap();
            assert_eq!(reply.answers, alone.answers);
        }
        for reply in &replies[1..] {
            assert!(reply.computed_tokens + WORDS < reply.input_tokens, "{name}");
        }
    }
}
