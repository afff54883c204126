//! Draft models and draft trees.

use std::sync::{Arc, Mutex};

use furcate_core::Result;
use furcate_core::random::Stream;
use furcate_engine::{Device, Engine, EngineOptions, GenerateOptions, GenerateRequest, Speculate};

use crate::support::*;

/// A fixture's path, or a name that the engine resolves by itself.
fn resolve(name: &str) -> String {
    if name.starts_with("random:") || name == "self" || name == "mtp" {
        name.to_owned()
    } else {
        path_text(&fixture(name)).to_owned()
    }
}

fn open_with_drafter(
    model: &str,
    drafter: &str,
    change: impl FnOnce(&mut EngineOptions),
) -> Result<Engine> {
    let options = options(change).with_drafter(resolve(drafter));
    Engine::open(&resolve(model), &options)
}

fn draft_tree(policy: Speculate, depth: usize, branches: usize) -> GenerateOptions {
    let mut options = speculating(policy, depth);
    options.speculation.branches = Some(branches);
    options
}

fn accepted_per_round(
    engine: &Engine,
    requests: &[GenerateRequest],
    options: &GenerateOptions,
) -> f64 {
    let counters = speculation_counters(engine, requests, options);
    let rounds: usize = counters.iter().map(|counts| counts.rounds).sum();
    total_accepted(&counters) as f64 / rounds as f64
}

pub fn assert_a_copy_drafts_from_the_models_states(device: Device) {
    let on_device = |options: &mut EngineOptions| options.load.device = device;
    let engine = open_with_drafter("random:tiny-qwen3.5", "self", on_device).unwrap();
    let mut request = GenerateRequest::prompt("Once upon a time").with_max_tokens(16);
    request.stop.ignore_end_tokens = true;
    let requests = [request];

    let forced = draft_tree(Speculate::Forced, 2, 2);
    let drafted = generate(&engine, &requests, &forced);
    let plain = generate(&engine, &requests, &speculating(Speculate::Off, 0));
    assert_eq!(drafted, plain);
    assert!(accepted_per_round(&engine, &requests, &forced) > 1.0);
}

#[test]
fn a_copy_drafts_from_the_models_states() {
    assert_a_copy_drafts_from_the_models_states(Device::Cpu);
}

#[test]
fn no_draft_model_tree_batch_or_cache_hit_changes_a_bit() {
    let mut random = Stream::new(0);
    let requests = random_requests();
    let pairs = [
        ("qwen3", "qwen3.5"),
        ("qwen3.5-moe", "gguf/Q4_0.gguf"),
        (TRAINED, "gguf/qwen3.5-mtp.gguf"),
        (TRAINED, "mtp"),
        ("gguf/BF16.gguf", "self"),
    ];
    let trees = [
        draft_tree(Speculate::Forced, 4, 1),
        draft_tree(Speculate::Forced, 3, 3),
        draft_tree(Speculate::Adaptive, 8, 3),
    ];
    // A drafter that is dropped would pass the test without drafting. It may only pause.
    let allow_only_pauses = |options: &mut EngineOptions| {
        options.on_warning(|warning| assert!(warning.contains("pauses"), "{warning}"));
    };
    for (model, drafter) in pairs {
        let engine = open_with_drafter(model, drafter, allow_only_pauses).unwrap();
        let plain = generate_plainly(&engine, &requests);
        for options in &trees {
            let found = generate(
                &with_random_limits(&engine, &mut random),
                &requests,
                options,
            );
            assert_eq!(found, plain, "{model}, {drafter}");
        }
    }
}

#[test]
fn a_draft_model_keeps_in_step_from_no_state_and_from_a_cached_one() {
    let prompt = "The lamp is on the table. ".repeat(9);
    let mut request = GenerateRequest::prompt(prompt).with_max_tokens(41);
    request.stop.ignore_end_tokens = true;
    let requests = [request];
    let chain_of_3 = draft_tree(Speculate::Forced, 3, 1);
    for model in ["qwen3", TRAINED] {
        // A model that drafts for itself is wrong only if its state is.
        let engine = open_with_drafter(model, model, |_| {}).unwrap();
        for cache in ["cold", "warm"] {
            let accepted = accepted_per_round(&engine, &requests, &chain_of_3);
            assert!(accepted > 2.7, "{model}, {cache}: {accepted}");
        }
    }
}

#[test]
fn a_heads_second_guesses_are_accepted_too() {
    let engine = open(TRAINED);
    let [chain, wide] = [1, 3].map(|branches| {
        let options = draft_tree(Speculate::Forced, 2, branches);
        accepted_per_round(&engine, &sentences(), &options)
    });
    assert!(wide > chain + 0.05, "{wide} against {chain}");

    assert_eq!(engine.handle().drafter(), "mtp+lookup");
    let with_draft_model = open_with_drafter(TRAINED, "qwen3", |_| {}).unwrap();
    assert_eq!(with_draft_model.handle().drafter(), "model+mtp+lookup");
}

#[test]
fn another_tokenizer_and_a_copy_that_saves_nothing_are_refused() {
    let pairs = [("qwen3", "random:tiny-qwen3"), ("gguf/Q4_0.gguf", "self")];
    let messages = pairs.map(|(model, drafter)| {
        let error = open_with_drafter(model, drafter, |_| {}).unwrap_err();
        error.to_string().replace(&resolve(model), "MODEL")
    });
    insta::assert_snapshot!(messages.join("\n"));
}

#[track_caller]
fn assert_drafter_is_dropped(model: &str, drafter: &str, expected_warning: &str) {
    let warnings = Arc::new(Mutex::new(Vec::new()));
    let log = warnings.clone();
    let record = move |warning: &str| log.lock().unwrap().push(warning.to_owned());
    let engine = open_with_drafter(model, drafter, |options| options.on_warning(record)).unwrap();

    let drafted = generate(&engine, &sentences(), &speculating(Speculate::Forced, 3));
    let plain = generate(&engine, &sentences(), &speculating(Speculate::Off, 3));
    assert_eq!(drafted, plain);
    let warnings = warnings.lock().unwrap();
    assert_eq!(warnings.len(), 1, "{warnings:?}");
    assert!(warnings[0].starts_with(expected_warning), "{warnings:?}");
}

#[test]
fn a_draft_model_that_does_not_fit_or_gives_nan_is_dropped_with_a_warning() {
    let damaged = copy_with_nan_weight("qwen3");
    assert_drafter_is_dropped(
        "qwen3",
        path_text(damaged.path()),
        "the drafter model is dropped",
    );

    let available = furcate_model_qwen::available_memory();
    if available.is_some_and(|bytes| bytes < 36 << 30) {
        let too_large = "random:qwen3.5-35b-a3b";
        assert_drafter_is_dropped("random:tiny-qwen3", too_large, "the draft model is dropped");
    }
}
