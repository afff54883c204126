//! The engine's handle: shared passes, cancelling, failures and preemption.

use std::error::Error as _;
use std::sync::Arc;
use std::sync::mpsc::channel;

use furcate_core::toy::{ToyModel, ToyState};
use furcate_core::{Forest, Job, Model, ModelInfo, Output, Tokenizer};
use furcate_engine::{
    AnyModel, AnyState, Completion, Engine, EngineOptions, ErrorDetail, ErrorKind, GenerateOptions,
    GenerateRequest, Handle, Question, Request, Result, ScoreRequest, Speculate, Strategy, Task,
    TaskContext,
};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::*;

/// A toy model whose states are said to take a byte a token.
struct Growing(ToyModel, ModelInfo);

impl Model for Growing {
    type State = ToyState;

    fn info(&self) -> &ModelInfo {
        &self.1
    }

    fn empty_state(&self) -> ToyState {
        self.0.empty_state()
    }

    fn forward(&self, forest: Forest<ToyState>) -> Result<Output<ToyState>> {
        self.0.forward(forest)
    }
}

fn toy(options: &EngineOptions) -> Engine<AnyModel> {
    let mut info = ModelInfo::new("growing", 300, 1 << 30);
    info.state_token_bytes = 1;
    Engine::new(
        Growing(ToyModel::new(300, 1 << 30), info),
        Tokenizer::bytes(),
        options,
    )
}

fn sampled(prompt_length: usize, max_tokens: usize) -> GenerateRequest {
    let prompt = Vec::from_iter((0..prompt_length).map(|at| (at * prompt_length % 7) as u32));
    let request = GenerateRequest::prompt(prompt).with_max_tokens(max_tokens);
    let mut request = request.with_seed(max_tokens as u64).with_temperature(1.0);
    (
        request.stop.ignore_end_tokens,
        request.detail.prompt,
        request.detail.top,
    ) = (true, true, 2);
    request
}

fn all(handle: &Handle, requests: &[GenerateRequest]) -> Vec<Completion> {
    let tickets = handle.submit_all(requests.iter().cloned());
    let without_counters = |mut completion: Completion| {
        (completion.cached_tokens, completion.speculation) = (0, None);
        completion
    };
    tickets
        .into_iter()
        .map(|ticket| without_counters(ticket.unwrap().wait().unwrap()))
        .collect()
}

#[test]
fn tasks_of_each_kind_share_passes_and_keep_their_bits() {
    let engine = open("qwen3.5-mtp").without_cache();
    let questions = Request::new("The lamp", [Question::noul("q", "Is it broken?")]);
    let (choices, prompt) = (
        ScoreRequest::new("One", [" reply", " lamp"]),
        sampled(3, 2000),
    );
    let mut stream = engine.handle().submit(prompt.clone()).unwrap();
    let first = stream.wait_for_piece().unwrap();
    let reply = engine.handle().submit(questions.clone()).unwrap();
    let scores = engine.handle().submit(choices.clone()).unwrap();
    let (reply, scores) = (reply.wait().unwrap(), scores.wait().unwrap());
    assert_eq!(
        engine.handle().stats().in_flight,
        1,
        "they waited for the stream"
    );

    let alone = engine.without_cache();
    let decider = alone.decider(&Default::default()).unwrap();
    assert_eq!(
        reply,
        alone
            .decide(&decider, &questions, Strategy::Shared)
            .unwrap()
    );
    assert_eq!(
        [Ok(scores)],
        alone.score(&[choices], Strategy::Serial).results[..]
    );
    let pieces = [first]
        .into_iter()
        .chain(std::iter::from_fn(|| stream.wait_for_piece()));
    let streamed = Vec::from_iter(pieces.flat_map(|piece| piece.log_probs).take(20));
    assert_eq!(
        streamed,
        all(alone.handle(), &[prompt.with_max_tokens(20)])[0].log_probs
    );
}

#[test]
fn dropping_a_ticket_cancels_its_task_and_frees_what_it_held() {
    let (handle, (guard, released)) = (toy(&Default::default()).handle().clone(), channel::<()>());
    let endless = sampled(1, 1 << 24);
    let mut ticket = handle.submit_together([endless], guard).unwrap().remove(0);
    assert!(ticket.wait_for_piece().is_some());
    drop(ticket);
    assert!(released.recv().is_err());
    all(&handle, &[sampled(1, 1)]);
    assert_eq!((handle.stats().cancelled, handle.stats().in_flight), (1, 0));
}

#[test]
fn the_model_is_freed_with_the_last_handle() {
    let engine = toy(&Default::default());
    let model = Arc::downgrade(engine.model());
    let ticket = engine.handle().submit(sampled(1, 50)).unwrap();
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
    let handle = toy(&Default::default()).handle().clone();
    let mut stream = handle.submit(sampled(1, 1 << 24)).unwrap();
    let mut tokens = stream.wait_for_piece().unwrap().tokens;
    assert_eq!(
        handle.submit(Panicking).unwrap().wait().unwrap_err().kind(),
        ErrorKind::Model
    );
    let enough = handle.stats().generated_tokens + 10;
    while tokens.len() < enough {
        tokens.extend(stream.wait_for_piece().unwrap().tokens);
    }
    drop(stream);
    assert_eq!(
        tokens,
        all(
            &handle,
            &[sampled(1, 1 << 24).with_max_tokens(tokens.len())]
        )[0]
        .tokens
    );
}

#[test]
fn with_memory_for_4_worst_cases_32_short_chats_run_together() {
    let options = EngineOptions::default()
        .with_batch_size(32)
        .with_memory_bytes(4 * (20 + 4096));
    // They may run to 4,096 tokens, but any token ends them.
    let engine = toy(&options).with_end_tokens(0..300).without_cache();
    let chat = GenerateRequest::prompt(vec![1; 20]).with_max_tokens(4096);
    let handle = engine
        .with_limits(|limits| limits.pass_tokens = 32 * 20)
        .handle()
        .clone();
    all(&handle, &vec![chat.clone(); 32]);
    assert_eq!(handle.stats().passes, 1);
    let error = handle.submit(chat.with_max_tokens(20_000)).unwrap_err();
    let needs = ErrorDetail::Memory {
        needed_bytes: 20_020,
        budget_bytes: 16_464,
    };
    assert_eq!(error.detail(), Some(&needs));
}

#[test]
fn the_newest_request_is_the_one_that_is_preempted() {
    let engine = toy(&EngineOptions::default().with_memory_bytes(300)).without_cache();
    let mut options = GenerateOptions::default();
    options.speculation.policy = Speculate::Off;
    let mut stepper = engine.stepper(&options);
    let mut older = stepper.submit(sampled(10, 200)).unwrap();
    let mut newer = stepper.submit(sampled(10, 200)).unwrap();
    while !older.is_done() {
        stepper.step();
    }
    assert!(!newer.is_done());
    stepper.run_until_idle();
    older.wait().unwrap();
    newer.wait().unwrap();
    // Both fit until each has 10 + 108 tokens and its headroom of 32. One step later, the second
    // has computed 118 tokens in vain.
    assert_eq!(stepper.usage().tokens, 2 * 209 + 118);
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn preemption_changes_no_bit(
        sizes in vec((1..60usize, 40..140usize), 2..7),
        (pass_tokens, cache_bytes) in (1..40usize, prop::sample::select(vec![0, 1 << 20])),
    ) {
        let requests = Vec::from_iter(sizes.iter().map(|&(prompt, most)| sampled(prompt, most)));
        let options = EngineOptions::default().with_memory_bytes(200).with_cache_bytes(cache_bytes);
        let tight = toy(&options).with_limits(|limits| limits.pass_tokens = pass_tokens);
        prop_assert_eq!(all(tight.handle(), &requests), all(toy(&Default::default()).handle(), &requests));
    }
}

#[test]
fn a_real_model_that_drafts_is_preempted_to_the_same_bits() {
    let mut options = GenerateOptions::default();
    options.speculation.policy = Speculate::Forced;
    let requests = [sampled(5, 150), sampled(9, 140), sampled(30, 130)];
    for engine in [
        open("qwen3"),
        open("qwen3.5-mtp"),
        open("qwen3.5-mtp").without_cache(),
    ] {
        let info = engine.model().info();
        let two_short = 2 * (info.state_bytes(100) + info.state_fixed_bytes);
        let tight = engine
            .with_limits(|limits| limits.memory_bytes = two_short)
            .spawn(&options);
        assert_eq!(
            all(&tight, &requests),
            all(engine.without_cache().handle(), &requests)
        );
        assert!(tight.stats().preemptions > 0);
    }
}

#[test]
fn sampling_without_a_seed_draws_one_and_requests_come_back_from_serde() {
    let built = || GenerateRequest::prompt("a").with_temperature(1.0);
    let read = |text: &str| serde_json::from_str::<GenerateRequest>(text).unwrap();
    let record = r#"{"messages": [{"role": "user", "content": "a", "name": "b"}], "top_p": 0.9}"#;
    let engine = open("qwen3");
    let seed = |request: GenerateRequest| {
        let ticket = engine.submit(request.with_max_tokens(1)).unwrap();
        ticket.wait().unwrap().seed.unwrap()
    };
    assert_ne!(seed(built()), seed(built()));
    assert_ne!(
        seed(read(record).with_temperature(1.0)),
        seed(read(record).with_temperature(1.0))
    );
    assert_eq!(seed(built().with_seed(0).with_temperature(0.5)), 0);
    for request in [read(record), sampled(3, 4).with_stop("x")] {
        assert_eq!(read(&serde_json::to_string(&request).unwrap()), request);
    }
}

#[test]
fn an_error_has_its_source() {
    let folder = copy("qwen3");
    std::fs::write(folder.path().join("config.json"), "{").unwrap();
    let error = Engine::load(folder.path().to_str().unwrap()).unwrap_err();
    let root = std::iter::successors(error.source(), |&error| error.source()).last();
    assert!(
        root.unwrap()
            .downcast_ref::<serde_json::Error>()
            .unwrap()
            .is_eof()
    );
}

#[test]
fn a_model_of_ones_own_takes_a_chat_template_and_a_drafter() {
    use furcate_core::{Chat, ChatTemplate, Message};

    let template = ChatTemplate::new("{{ messages[0].content * 3 }}", &[]).unwrap();
    let engine = toy(&EngineOptions::default()).with_chat_template(template);
    let request =
        GenerateRequest::chat(Chat::new([Message::new("user", "ab")])).with_max_tokens(99);
    let forced = crate::speculation::speculating(Speculate::Forced, 2);
    let handle = engine
        .with_drafters(vec![Arc::new(furcate_engine::LookupDrafter::default())])
        .spawn(&forced);
    let done = handle.submit(request).unwrap().wait().unwrap();
    assert_eq!((done.prompt_tokens, handle.drafter()), (6, "lookup"));
}
