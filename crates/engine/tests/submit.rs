//! Tests of submitting, stepping and seeds, on the toy model.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use furcate_engine::furcate_core::toy::{ToyModel, ToyState};
use furcate_engine::furcate_core::{Forest, Model, ModelInfo, Output, Tokenizer};
use furcate_engine::{
    AnyModel, Engine, EngineOptions, Error, GenerateOptions, GenerateRequest, LookupDrafter,
    Result, Schedule, Speculate,
};
use serde_json::json;

fn engine(model: impl Model + 'static) -> Engine<AnyModel> {
    Engine::new(model, Tokenizer::bytes(), &EngineOptions::default())
}

fn plain() -> GenerateOptions {
    let mut options = GenerateOptions::default();
    options.speculation.policy = Speculate::Off;
    options
}

/// A request that samples, and has no seed.
fn sampled(max_tokens: usize) -> GenerateRequest {
    let mut request = GenerateRequest::prompt(vec![1, 2, 3]).with_max_tokens(max_tokens);
    request.sampling.temperature = 5.0;
    request
}

#[test]
fn each_submission_without_a_seed_gets_a_fresh_one_that_repeats_it() {
    let mut stepper = engine(ToyModel::default()).stepper(&plain());
    let mut run = |request| stepper.run_all([request]).remove(0).unwrap();
    let first = run(sampled(20));
    assert_ne!(run(sampled(20)).tokens, first.tokens);
    assert_eq!(
        run(sampled(20).with_seed(first.seed.unwrap())).tokens,
        first.tokens
    );
    assert_eq!(run(sampled(20).with_seed(0)).seed, Some(0));
}

/// The toy model, but its tenth pass fails.
#[derive(Default)]
struct FailsOnce {
    model: ToyModel,
    passes: AtomicUsize,
}

impl Model for FailsOnce {
    type State = ToyState;

    fn info(&self) -> &ModelInfo {
        self.model.info()
    }

    fn empty_state(&self) -> ToyState {
        self.model.empty_state()
    }

    fn forward(&self, forest: Forest<ToyState>) -> Result<Output<ToyState>> {
        if self.passes.fetch_add(1, Ordering::Relaxed) == 9 {
            return Err(Error::input("a passing fault"));
        }
        self.model.forward(forest)
    }
}

#[test]
fn a_stream_without_a_seed_goes_on_unbroken_after_a_failed_pass() {
    let mut stepper = engine(FailsOnce::default()).stepper(&plain());
    let mut ticket = stepper.submit(sampled(20)).unwrap();
    stepper.run_until_idle();
    assert!(ticket.is_done());
    let pieces = std::iter::from_fn(|| ticket.try_piece());
    let streamed: Vec<_> = pieces.flat_map(|piece| piece.tokens).collect();
    assert_eq!(streamed, ticket.wait().unwrap().tokens);
    assert!(stepper.handle().stats().passes > 20);
}

#[test]
fn a_step_runs_one_pass_and_none_for_a_dropped_ticket() {
    let mut stepper = engine(ToyModel::default()).stepper(&plain());
    let mut ticket = stepper.submit(sampled(20)).unwrap();
    assert!(ticket.try_piece().is_none());
    stepper.step();
    assert_eq!(ticket.try_piece().unwrap().tokens.len(), 1);
    assert!(ticket.try_piece().is_none());
    assert!(!ticket.is_done());

    drop(ticket);
    stepper.step();
    assert!(stepper.is_idle());
    assert_eq!(stepper.usage().passes, 1);
    assert_eq!(stepper.handle().stats().cancelled, 1);
}

#[test]
fn tasks_that_are_submitted_together_all_start_or_none_does() {
    let mut stepper = engine(ToyModel::default()).stepper(&plain());
    let guard = Arc::new(());
    let with_a_bad_one = [sampled(1), sampled(1).with_top_p(7.0)];
    assert!(
        stepper
            .handle()
            .submit_together(with_a_bad_one, guard.clone())
            .is_err()
    );
    assert!(stepper.is_idle());

    let good = [sampled(1), sampled(2)];
    let mut tickets = stepper
        .handle()
        .submit_together(good, guard.clone())
        .unwrap();
    stepper.step();
    assert!(tickets[0].is_done());
    assert_eq!(Arc::strong_count(&guard), 2);
    stepper.step();
    assert_eq!(Arc::strong_count(&guard), 1);
}

#[test]
fn only_the_adaptive_policy_uses_more_than_the_first_drafter() {
    let lookup = Arc::new(LookupDrafter::default());
    let engine = engine(ToyModel::default()).with_drafters(vec![lookup.clone(), lookup]);
    assert_eq!(engine.handle().drafter(), "lookup+lookup");
    assert_eq!(engine.spawn(&plain()).drafter(), "lookup");
}

#[test]
fn options_come_from_serde_with_defaults_and_refuse_unknown_keys() {
    let settings = json!({"schedule": "padded", "speculation": {"policy": "off"}});
    let mut expected = plain();
    expected.schedule = Schedule::Padded;
    assert_eq!(
        serde_json::from_value::<GenerateOptions>(settings).unwrap(),
        expected
    );

    let settings = json!({"load": {"threads": 2}, "limits": {"batch_size": 3}});
    let options: EngineOptions = serde_json::from_value(settings).unwrap();
    assert_eq!(options.load.threads, Some(2));
    assert_eq!(
        options.limits,
        EngineOptions::default().with_batch_size(3).limits
    );
    assert!(serde_json::from_value::<EngineOptions>(json!({"batch_size": 3})).is_err());
}

#[test]
fn a_request_is_written_as_the_record_that_it_was_read_from() {
    let record = concat!(
        r#"{"messages":[{"role":"user","content":"a"}],"thinking":null,"tools":[],"#,
        r#""temperature":0.7,"top_k":0,"top_p":1.0,"min_p":0.0,"repetition_penalty":1.0,"#,
        r#""presence_penalty":0.0,"frequency_penalty":0.0,"seed":0,"max_tokens":9,"stop":["x"],"#,
        r#""ignore_eos":false,"regex":"a+","x_end_tokens":[5],"x_detail":[2,true]}"#,
    );
    let request: GenerateRequest = serde_json::from_str(record).unwrap();
    assert_eq!(serde_json::to_string(&request).unwrap(), record);
}
