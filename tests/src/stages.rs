//! A model in stages: its bits, what its stages hold, and what happens when they are lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use furcate_core::{Model, conformance};
use furcate_engine::{
    Constraint, Device, EmbedRequest, Engine, EngineOptions, GenerateRequest, Link, Speculate,
    Stage,
};

use crate::support::*;

pub fn placed(devices: &str) -> impl Fn(&mut EngineOptions) + Copy {
    move |options| options.load.set_placement(&devices.parse().unwrap())
}

/// They sample with every setting that has to travel to the last stage.
fn requests() -> Vec<GenerateRequest> {
    let mut requests = random_requests();
    let sampling = &mut requests[1].sampling;
    (sampling.top_p, sampling.min_p, sampling.top_k) = (0.9, 0.02, 40);
    (
        sampling.repetition_penalty,
        sampling.presence_penalty,
        sampling.frequency_penalty,
    ) = (1.3, 0.5, 0.7);
    sampling.logit_bias.insert(7, 4.0);
    requests[2].detail.top = 3;
    requests[2].detail.prompt = true;
    requests[3].structure.constraint = Some(Constraint::Regex("[a-f]{30}".to_owned()));
    requests
}

/// The second round starts from the cache, whose states are cut back if the model allows that.
#[track_caller]
pub fn assert_generates_as(staged: &Engine, whole: &Engine, what: &str) {
    let expected = generate_plainly(whole, &requests());
    for pass_tokens in [9, 64] {
        let engine = with_pass_tokens(staged, pass_tokens);
        let found = generate(&engine, &requests(), &speculating(Speculate::Forced, 3));
        assert_eq!(found, expected, "{what}");
    }
    assert!(staged.cache_stats().hits > 0, "{what}");
}

#[test]
fn any_number_of_stages_gives_the_bits_of_one_for_every_family() {
    for model in FAMILIES.into_iter().chain([TRAINED]) {
        let whole = open(model);
        for stage_count in 2..=whole.model().info().layers {
            let staged = open_with(model, placed(&vec!["cpu"; stage_count].join(",")));
            assert_eq!(staged.model().stage_count(), stage_count);
            assert_generates_as(&staged, &whole, &format!("{model} in {stage_count}"));
        }
        conformance::check(open_with(model, placed("cpu,cpu")).model(), 0).unwrap();
    }
}

#[test]
fn the_last_stage_drafts_as_the_whole_model_does() {
    let counters = |engine: &Engine| {
        speculation_counters(engine, &sentences(), &speculating(Speculate::Forced, 3))
    };
    let staged = counters(&open_with(TRAINED, placed("cpu,cpu")));
    assert!(total_accepted(&staged) > 0);
    assert_eq!(staged, counters(&open(TRAINED)));
}

#[test]
fn images_adapters_and_hidden_states_cross_the_stages() {
    // A stage for each layer cuts between those that deepstack adds to.
    for model in ["qwen3-vl", "qwen4-moe"] {
        let staged = open_in_f32(format!("vision/{model}"), placed("cpu,cpu,cpu"));
        crate::images::assert_matches_transformers(&staged, model);
        crate::images::assert_matches_when_batched(&staged);
    }
    let adapted = open_with("qwen3.5", |options| {
        placed("cpu=1,cpu")(options);
        options.load.adapter = Some(fixture("qwen3.5-lora"));
    });
    assert_generates_as(&adapted, &open_with_lora(), "an adapter");

    let texts = [EmbedRequest::new("The lamp arrived in pieces.")];
    let staged = open_with("retrieval/embedder", placed("cpu,cpu"));
    assert_eq!(
        unwrap_all(staged.embed(&texts)),
        unwrap_all(open("retrieval/embedder").embed(&texts))
    );
}

#[test]
fn requests_with_one_long_prompt_compute_it_once() {
    let staged = open_with("qwen3", placed("cpu,cpu"));
    let prompt = Vec::from_iter((0..200_u32).map(|index| 5 + index % 50));
    let request = GenerateRequest::prompt(prompt).with_max_tokens(2);
    let handle = staged.spawn(&speculating(Speculate::Off, 1));
    for ticket in handle.submit_all(vec![request; 4]) {
        ticket.unwrap().wait().unwrap();
    }
    let computed = handle.stats().computed_tokens;
    assert!(computed < 300, "{computed}");
}

#[test]
fn preemption_changes_no_bit() {
    let requests = Vec::from_iter(sentences().into_iter().map(|mut request| {
        request.stop.ignore_end_tokens = true;
        request.with_max_tokens(140)
    }));
    for model in ["qwen3", TRAINED] {
        let staged = open_with(model, placed("cpu,cpu"));
        let info = staged.model().info();
        let room_for_two_short = 2 * (info.state_bytes(100) + info.state_fixed_bytes);
        let tight = staged.with_limits(|limits| limits.memory_bytes = room_for_two_short);
        let handle = tight.spawn(&speculating(Speculate::Forced, 2));
        let tickets = handle.submit_all(requests.clone()).into_iter();
        let found = tickets.map(|ticket| without_counters(ticket.unwrap().wait().unwrap()));
        assert_eq!(
            Vec::from_iter(found),
            generate_plainly(&open(model), &requests),
            "{model}"
        );
        assert!(handle.stats().preemptions > 0, "{model}");
    }
}

#[test]
fn the_stages_keep_no_state_that_the_engine_has_dropped() {
    for model in ["qwen3", TRAINED] {
        let engine = open_with(model, |options| {
            placed("cpu,cpu")(options);
            options.cache_bytes = Some(1 << 20);
        });
        let mut most_held = 0;
        for round in 0..25 {
            let request =
                |index: u32| GenerateRequest::prompt(vec![round, index, 3, 4]).with_max_tokens(2);
            let requests = Vec::from_iter((0..100).map(request));
            generate(&engine, &requests, &speculating(Speculate::Forced, 2));
            let held = engine.model().states_on_stages().unwrap();
            assert_eq!(held, [engine.cache_stats().states; 2], "{model}");
            most_held = most_held.max(held[0]);
        }
        assert!(most_held > 0);
        engine.clear_cache();
        assert_eq!(
            engine.model().states_on_stages().unwrap(),
            [0, 0],
            "{model}"
        );
    }
}

/// Runs two stages on one thread, and replaces one of them by a new one at each of the `deaths`th messages.
fn open_with_deaths(model: &str, deaths: &'static [usize]) -> (Engine, Arc<AtomicUsize>) {
    let link = Link::new(2);
    let count = Arc::new(AtomicUsize::new(0));
    let (transport_link, transport_count) = (link.clone(), count.clone());
    thread::spawn(move || {
        let new_stage = |index| Stage::new(index, Device::Cpu, 1);
        let mut stages = [0, 1].map(new_stage);
        while let Some((epoch, message)) = transport_link.next() {
            let number = transport_count.fetch_add(1, Ordering::SeqCst);
            let message = stages[0].run(&message);
            if deaths.contains(&number) {
                stages[number % 2] = new_stage(number % 2);
                transport_link.reset();
            } else {
                transport_link.deliver(epoch, stages[1].run(&message));
            }
        }
    });
    let engine = open_with(model, |options| options.load.remote_stages = Some(link));
    (engine, count)
}

#[test]
fn when_a_stage_dies_each_stream_goes_on_with_the_same_bits() {
    const DEATHS: [usize; 7] = [1, 9, 30, 31, 57, 90, 133];
    for (model, policy) in [
        ("qwen3", Speculate::Off),
        ("qwen4-moe", Speculate::Off),
        (TRAINED, Speculate::Forced),
    ] {
        let (engine, message_count) = open_with_deaths(model, &DEATHS);
        let expected = generate_plainly(&open(model), &requests());
        let handle = with_pass_tokens(&engine, 9).spawn(&speculating(policy, 2));
        while message_count.load(Ordering::SeqCst) < 200 {
            for (ticket, expected) in handle.submit_all(requests()).into_iter().zip(&expected) {
                let mut ticket = ticket.unwrap();
                let mut streamed = Vec::new();
                while let Some(piece) = ticket.wait_for_piece() {
                    streamed.extend(piece.tokens);
                }
                assert_eq!(streamed, expected.tokens, "{model}");
                assert_eq!(
                    &without_counters(ticket.wait().unwrap()),
                    expected,
                    "{model}"
                );
            }
        }
        engine.clear_cache();
        assert_eq!(
            engine.model().states_on_stages().unwrap(),
            [0, 0],
            "{model}"
        );
    }
}

/// The transport answers nothing until it has been given a second message.
#[test]
fn a_long_prompt_and_two_streams_each_keep_two_passes_in_flight() {
    let link = Link::new(2);
    let (to_stages, messages) = std::sync::mpsc::channel();
    let taking = link.clone();
    thread::spawn(move || {
        std::iter::from_fn(|| taking.next()).try_for_each(|next| to_stages.send(next))
    });
    let overlaps = Arc::new(AtomicUsize::new(0));
    let (delivering, counted) = (link.clone(), overlaps.clone());
    thread::spawn(move || {
        let mut stages = [0, 1].map(|index| Stage::new(index, Device::Cpu, 1));
        while let Ok(first) = messages.recv() {
            let second = messages.recv_timeout(Duration::from_millis(100)).ok();
            counted.fetch_add(usize::from(second.is_some()), Ordering::SeqCst);
            for (epoch, message) in [first].into_iter().chain(second) {
                let message = stages[0].run(&message);
                delivering.deliver(epoch, stages[1].run(&message));
            }
        }
    });
    let engine = open_with("qwen3", |options| options.load.remote_stages = Some(link));
    let engine = with_pass_tokens(&engine.without_cache(), 10);
    let overlaps_of = |requests: &[GenerateRequest]| {
        overlaps.store(0, Ordering::SeqCst);
        generate_plainly(&engine, requests);
        overlaps.load(Ordering::SeqCst)
    };
    assert!(overlaps_of(&[GenerateRequest::prompt(vec![5; 200]).with_max_tokens(1)]) >= 5);
    let mut stream = GenerateRequest::prompt(vec![5]).with_max_tokens(12);
    stream.stop.ignore_end_tokens = true;
    assert!(overlaps_of(&[stream.clone(), stream]) >= 6);
}

#[test]
fn a_closed_link_fails_its_requests_at_once() {
    let link = Link::new(2);
    let closing = link.clone();
    thread::spawn(move || closing.next().map(|_| closing.close("the cluster is gone")));
    let start = Instant::now();
    let opened = try_open("qwen3", |options| options.load.remote_stages = Some(link));
    assert_fails_with(opened, "the cluster is gone");
    assert!(start.elapsed() < Duration::from_secs(60));
}

#[test]
fn what_stages_cannot_do_is_refused_by_name() {
    let folder = tempfile::TempDir::new().unwrap();
    let on_disk = try_open("qwen3", |options| {
        placed("cpu,cpu")(options);
        options.cache_dir = Some(folder.path().into());
    });
    let errors = [
        try_open("qwen3", placed("cpu,cpu,cpu")).unwrap_err(),
        try_open("qwen3.5", placed("cpu=1,cpu=2")).unwrap_err(),
        "cpu=0,cpu"
            .parse::<furcate_engine::Placement>()
            .unwrap_err(),
        "cpu=2".parse::<furcate_engine::Placement>().unwrap_err(),
        try_open("qwen3-moe", |options| {
            options.load.experts_device = Some(Device::Wgpu)
        })
        .unwrap_err(),
        on_disk.unwrap_err(),
    ];
    insta::assert_snapshot!(errors.map(|error| error.to_string()).join("\n"));
}
