//! The engine's handle: shared passes, cancelling, failures and preemption.

use std::error::Error;
use std::sync::Arc;
use std::sync::mpsc::channel;

use furcate_core::toy::{ToyModel, ToyState};
use furcate_core::{Chat, ChatTemplate, Forest, Job, Message, Model, ModelInfo, Output, Tokenizer};
use furcate_engine::{
    AnyModel, AnyState, Completion, Engine, EngineOptions, ErrorDetail, ErrorKind, GenerateOptions,
    GenerateRequest, Handle, LookupDrafter, Question, Request, Result, ScoreRequest, Speculate,
    Strategy, Task, TaskContext,
};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::*;

const TOY_VOCAB_SIZE: usize = 300;

/// More tokens than any test waits for.
const ENDLESS: usize = 1 << 24;

/// A toy model whose states are said to take one byte a token, so that memory counts tokens.
struct OneBytePerToken {
    toy: ToyModel,
    info: ModelInfo,
}

impl Model for OneBytePerToken {
    type State = ToyState;

    fn info(&self) -> &ModelInfo {
        &self.info
    }

    fn empty_state(&self) -> ToyState {
        self.toy.empty_state()
    }

    fn forward(&self, forest: Forest<ToyState>) -> Result<Output<ToyState>> {
        self.toy.forward(forest)
    }
}

fn toy_engine(options: &EngineOptions) -> Engine<AnyModel> {
    let context_length = 1 << 30;
    let toy = ToyModel::new(TOY_VOCAB_SIZE, context_length);
    let mut info = ModelInfo::new("growing", TOY_VOCAB_SIZE, context_length);
    info.state_token_bytes = 1;
    Engine::new(OneBytePerToken { toy, info }, Tokenizer::bytes(), options)
}

fn toy_handle() -> Handle {
    toy_engine(&EngineOptions::default()).handle().clone()
}

/// A request that samples exactly `max_tokens` tokens, and asks for every kind of detail.
fn sampled(prompt_tokens: usize, max_tokens: usize) -> GenerateRequest {
    let prompt = (0..prompt_tokens).map(|position| (position * prompt_tokens % 7) as u32);
    let mut request = GenerateRequest::prompt(Vec::from_iter(prompt))
        .with_max_tokens(max_tokens)
        .with_seed(max_tokens as u64)
        .with_temperature(1.0);
    request.stop.ignore_end_tokens = true;
    request.detail.prompt = true;
    request.detail.top = 2;
    request
}

fn complete_all(handle: &Handle, requests: &[GenerateRequest]) -> Vec<Completion> {
    let tickets = unwrap_all(handle.submit_all(requests.iter().cloned()));
    let completions = tickets.into_iter().map(|ticket| ticket.wait().unwrap());
    completions.map(without_counters).collect()
}

fn with_policy(policy: Speculate) -> GenerateOptions {
    let mut options = GenerateOptions::default();
    options.speculation.policy = policy;
    options
}

#[test]
fn tasks_of_each_kind_share_passes_and_keep_their_bits() {
    const COMPARED_TOKENS: usize = 20;
    let engine = open(TRAINED).without_cache();
    let generation = sampled(3, 2000);
    let questions = Request::new("The lamp", [Question::noul("q", "Is it broken?")]);
    let choices = ScoreRequest::new("One", [" reply", " lamp"]);

    let mut stream = engine.submit(generation.clone()).unwrap();
    let mut streamed = stream.wait_for_piece().unwrap().log_probs;
    let reply = engine.submit(questions.clone()).unwrap();
    let scores = engine.submit(choices.clone()).unwrap();
    let reply = reply.wait().unwrap();
    let scores = scores.wait().unwrap();
    let in_flight = engine.handle().stats().in_flight;
    assert_eq!(in_flight, 1, "they waited for the stream");

    let alone = engine.without_cache();
    assert_eq!(reply, decide(&alone, &questions, Strategy::Shared).unwrap());
    assert_eq!(
        alone.score(&[choices], Strategy::Serial).results,
        [Ok(scores)]
    );
    while streamed.len() < COMPARED_TOKENS {
        streamed.extend(stream.wait_for_piece().unwrap().log_probs);
    }
    let expected = complete(&alone, generation.with_max_tokens(COMPARED_TOKENS)).unwrap();
    assert_eq!(streamed[..COMPARED_TOKENS], expected.log_probs);
}

#[test]
fn dropping_a_ticket_cancels_its_task_and_frees_what_it_held() {
    let handle = toy_handle();
    let (guard, guard_watcher) = channel::<()>();
    let tickets = handle.submit_together([sampled(1, ENDLESS)], guard);
    let mut ticket = tickets.unwrap().remove(0);
    assert!(ticket.wait_for_piece().is_some());

    drop(ticket);
    // This waits until the guard is dropped.
    assert!(guard_watcher.recv().is_err());
    complete_all(&handle, &[sampled(1, 1)]);
    assert_eq!(handle.stats().cancelled, 1);
    assert_eq!(handle.stats().in_flight, 0);
}

#[test]
fn the_model_is_freed_with_the_last_handle() {
    let engine = toy_engine(&EngineOptions::default());
    let model = Arc::downgrade(engine.model());
    let ticket = engine.submit(sampled(1, 50)).unwrap();
    drop(engine);
    assert_eq!(ticket.wait().unwrap().tokens.len(), 50);
    assert!(model.upgrade().is_none());
}

struct Panicking;

impl Job<AnyState> for Panicking {
    fn plan(&mut self, _: &mut Forest<AnyState>, _: usize) {
        panic!("a fault in a task of the caller's own");
    }

    fn absorb(&mut self, _: &mut Output<AnyState>) -> Result<()> {
        unreachable!()
    }

    fn is_done(&self) -> bool {
        false
    }
}

impl Task for Panicking {
    type Job = Self;
    type Output = ();

    fn start(&self, _: &TaskContext) -> Result<Self> {
        Ok(Self)
    }

    fn finish(&self, _: Self) -> Result<()> {
        unreachable!()
    }
}

#[test]
fn a_task_that_panics_fails_alone_and_a_stream_repeats_nothing() {
    let handle = toy_handle();
    let request = sampled(1, ENDLESS);
    let mut stream = handle.submit(request.clone()).unwrap();
    let mut streamed = stream.wait_for_piece().unwrap().tokens;

    let error = handle.submit(Panicking).unwrap().wait().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Model);

    // The panic made the stream start again. Read on until past that point.
    let enough = handle.stats().generated_tokens + 10;
    while streamed.len() < enough {
        streamed.extend(stream.wait_for_piece().unwrap().tokens);
    }
    drop(stream);
    let undisturbed = complete_all(&handle, &[request.with_max_tokens(streamed.len())]);
    assert_eq!(streamed, undisturbed[0].tokens);
}

#[test]
fn with_memory_for_4_worst_cases_32_short_chats_run_together() {
    const CHATS: usize = 32;
    const PROMPT_TOKENS: usize = 20;
    const MAX_TOKENS: usize = 4096;
    let options = EngineOptions::default()
        .with_batch_size(CHATS)
        .with_memory_bytes(4 * (PROMPT_TOKENS + MAX_TOKENS));
    // The chats may run long, but any token ends them.
    let engine = toy_engine(&options)
        .with_end_tokens(0..TOY_VOCAB_SIZE as u32)
        .without_cache()
        .with_limits(|limits| limits.pass_tokens = CHATS * PROMPT_TOKENS);
    let chat = GenerateRequest::prompt(vec![1; PROMPT_TOKENS]).with_max_tokens(MAX_TOKENS);
    complete_all(engine.handle(), &vec![chat.clone(); CHATS]);
    assert_eq!(engine.handle().stats().passes, 1);

    // `max_tokens` is only a ceiling, but a prompt must fit.
    complete_all(engine.handle(), &[chat.with_max_tokens(20_000)]);
    let short_of_memory = engine.with_limits(|limits| limits.memory_bytes = PROMPT_TOKENS);
    let error = short_of_memory
        .submit(GenerateRequest::prompt(vec![1; PROMPT_TOKENS]))
        .unwrap_err();
    let expected = ErrorDetail::Memory {
        needed_bytes: PROMPT_TOKENS + 1,
        budget_bytes: PROMPT_TOKENS,
    };
    assert_eq!(error.detail(), Some(&expected));
}

#[test]
fn the_newest_request_is_the_one_that_is_preempted() {
    let engine = toy_engine(&EngineOptions::default().with_memory_bytes(300)).without_cache();
    let mut stepper = engine.stepper(&with_policy(Speculate::Off));
    let mut older = stepper.submit(sampled(10, 200)).unwrap();
    let mut newer = stepper.submit(sampled(10, 200)).unwrap();
    while !older.is_done() {
        stepper.step();
    }
    assert!(!newer.is_done());

    stepper.run_until_idle();
    older.wait().unwrap();
    newer.wait().unwrap();
    // Both fit until each has 10 + 108 tokens and its headroom of 32. One step later, the newer
    // has computed 118 tokens in vain.
    assert_eq!(stepper.usage().tokens, 2 * 209 + 118);
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn preemption_changes_no_bit(
        lengths in vec((1..60usize, 40..140usize), 2..7),
        (pass_tokens, cache_bytes) in (1..40usize, prop::sample::select(vec![0, 1 << 20])),
    ) {
        let mut requests = Vec::new();
        for (prompt_tokens, max_tokens) in lengths {
            requests.push(sampled(prompt_tokens, max_tokens));
        }
        let options = EngineOptions::default()
            .with_memory_bytes(200)
            .with_cache_bytes(cache_bytes);
        let tight = toy_engine(&options).with_limits(|limits| limits.pass_tokens = pass_tokens);
        let found = complete_all(tight.handle(), &requests);
        prop_assert_eq!(found, complete_all(&toy_handle(), &requests));
    }
}

#[test]
fn a_real_model_that_drafts_is_preempted_to_the_same_bits() {
    let requests = [sampled(5, 150), sampled(9, 140), sampled(30, 130)];
    for engine in [open("qwen3"), open(TRAINED), open(TRAINED).without_cache()] {
        let info = engine.model().info();
        let room_for_two_short = 2 * (info.state_bytes(100) + info.state_fixed_bytes);
        let tight = engine
            .with_limits(|limits| limits.memory_bytes = room_for_two_short)
            .spawn(&with_policy(Speculate::Forced));
        let found = complete_all(&tight, &requests);
        assert_eq!(
            found,
            complete_all(engine.without_cache().handle(), &requests)
        );
        assert!(tight.stats().preemptions > 0);
    }
}

#[test]
fn sampling_without_a_seed_draws_one_and_requests_come_back_from_serde() {
    let engine = open("qwen3");
    let seed_used = |request: &GenerateRequest| {
        let completion = complete(&engine, request.clone().with_max_tokens(1)).unwrap();
        completion.seed.unwrap()
    };
    let parse = |text: &str| serde_json::from_str::<GenerateRequest>(text).unwrap();
    let record = r#"{"messages": [{"role": "user", "content": "a", "name": "b"}], "top_p": 0.9}"#;

    let built = GenerateRequest::prompt("a").with_temperature(1.0);
    let parsed = parse(record).with_temperature(1.0);
    assert_ne!(seed_used(&built), seed_used(&built));
    assert_ne!(seed_used(&parsed), seed_used(&parsed));
    assert_eq!(seed_used(&built.with_seed(0).with_temperature(0.5)), 0);

    for request in [parse(record), sampled(3, 4).with_stop("x")] {
        assert_eq!(parse(&serde_json::to_string(&request).unwrap()), request);
    }
}

#[test]
fn an_error_has_its_source() {
    let folder = copy_fixture("qwen3");
    std::fs::write(folder.path().join("config.json"), "{").unwrap();
    let error = Engine::load(path_text(folder.path())).unwrap_err();
    let mut cause = error.source().unwrap();
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    assert!(cause.downcast_ref::<serde_json::Error>().unwrap().is_eof());
}

#[test]
fn a_model_of_ones_own_takes_a_chat_template_and_a_drafter() {
    let template = ChatTemplate::new("{{ messages[0].content * 3 }}", &[]).unwrap();
    let handle = toy_engine(&EngineOptions::default())
        .with_chat_template(template)
        .with_drafters(vec![Arc::new(LookupDrafter::default())])
        .spawn(&speculating(Speculate::Forced, 2));
    let chat = Chat::new([Message::new("user", "ab")]);
    let request = GenerateRequest::chat(chat).with_max_tokens(99);
    let completion = handle.submit(request).unwrap().wait().unwrap();
    assert_eq!(completion.prompt_tokens, "ababab".len());
    assert_eq!(handle.drafter(), "lookup");
}
