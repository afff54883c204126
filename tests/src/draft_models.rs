//! Draft models and draft trees.

use std::sync::{Arc, Mutex};

use furcate_core::random::Stream;
use furcate_engine::{Device, Engine, EngineOptions, GenerateOptions, GenerateRequest, Speculate};

use crate::batching::{generate, generation_requests, varied};
use crate::speculation::{counters, sentences, speculating};
use crate::support::*;

fn name(model: &str) -> String {
    if model.starts_with("random:") || model == "self" || model == "mtp" {
        model.to_owned()
    } else {
        fixture(model).to_str().unwrap().to_owned()
    }
}

fn drafted(
    model: &str,
    drafter: &str,
    change: impl FnOnce(&mut EngineOptions),
) -> furcate_core::Result<Engine> {
    Engine::open(&name(model), &options(change).with_drafter(name(drafter)))
}

fn tree(policy: Speculate, depth: usize, branches: usize) -> GenerateOptions {
    let mut options = speculating(policy, depth);
    options.speculation.branches = Some(branches);
    options
}

fn accepted(engine: &Engine, requests: &[GenerateRequest], options: &GenerateOptions) -> f64 {
    let all = counters(engine.generate(requests, options));
    all.iter().map(|own| own.accepted as f64).sum::<f64>()
        / all.iter().map(|own| own.rounds as f64).sum::<f64>()
}

pub fn assert_a_copy_drafts_from_the_models_states(device: Device) {
    let engine = drafted("random:tiny-qwen3.5", "self", |options| {
        options.load.device = device
    })
    .unwrap();
    let mut requests = [GenerateRequest::prompt("Once upon a time")];
    (
        requests[0].stop.max_tokens,
        requests[0].stop.ignore_end_tokens,
    ) = (16, true);
    let (plain, forced) = (
        speculating(Speculate::Off, 0),
        tree(Speculate::Forced, 2, 2),
    );
    assert_eq!(
        generate(&engine, &requests, &forced),
        generate(&engine, &requests, &plain)
    );
    assert!(accepted(&engine, &requests, &forced) > 1.0);
}

#[test]
fn a_copy_drafts_from_the_models_states() {
    assert_a_copy_drafts_from_the_models_states(Device::Cpu);
}

#[test]
fn no_draft_model_tree_batch_or_cache_hit_changes_a_bit() {
    let (mut random, requests) = (Stream::new(0), generation_requests());
    let pairs = [
        ("qwen3", "qwen3.5"),
        ("qwen3.5-moe", "gguf/Q4_0.gguf"),
        ("qwen3.5-mtp", "gguf/qwen3.5-mtp.gguf"),
        ("qwen3.5-mtp", "mtp"),
        ("gguf/BF16.gguf", "self"),
    ];
    for (model, drafter) in pairs {
        let warn = |options: &mut EngineOptions| {
            options.on_warning(|warning| assert!(warning.contains("pauses"), "{warning}"))
        };
        let engine = drafted(model, drafter, warn).unwrap();
        let plain = generate(
            &engine.without_cache(),
            &requests,
            &speculating(Speculate::Off, 0),
        );
        for options in [
            tree(Speculate::Forced, 4, 1),
            tree(Speculate::Forced, 3, 3),
            tree(Speculate::Adaptive, 8, 3),
        ] {
            assert_eq!(
                generate(&varied(&engine, &mut random), &requests, &options),
                plain,
                "{model}, {drafter}"
            );
        }
    }
}

#[test]
fn a_draft_model_keeps_in_step_from_no_state_and_from_a_cached_one() {
    for model in ["qwen3", "qwen3.5-mtp"] {
        let engine = drafted(model, model, |_| {}).unwrap();
        let mut long = GenerateRequest::prompt("The lamp is on the table. ".repeat(9));
        (long.stop.max_tokens, long.stop.ignore_end_tokens) = (41, true);
        for _ in 0..2 {
            assert!(
                accepted(
                    &engine,
                    std::slice::from_ref(&long),
                    &tree(Speculate::Forced, 3, 1)
                ) > 2.7,
                "{model}"
            );
        }
    }
}

#[test]
fn a_heads_second_guesses_are_accepted_too() {
    let engine = open("qwen3.5-mtp");
    let [chain, wide] = [1, 3]
        .map(|branches| accepted(&engine, &sentences(), &tree(Speculate::Forced, 2, branches)));
    assert!(wide > chain + 0.05, "{wide} against {chain}");
    assert_eq!(engine.handle().drafter(), "mtp+lookup");
    assert_eq!(
        drafted("qwen3.5-mtp", "qwen3", |_| {})
            .unwrap()
            .handle()
            .drafter(),
        "model+mtp+lookup"
    );
}

#[test]
fn another_tokenizer_and_a_copy_that_saves_nothing_are_refused() {
    let messages =
        [("qwen3", "random:tiny-qwen3"), ("gguf/Q4_0.gguf", "self")].map(|(model, drafter)| {
            drafted(model, drafter, |_| {})
                .unwrap_err()
                .to_string()
                .replace(&name(model), "MODEL")
        });
    insta::assert_snapshot!(messages.join("\n"));
}

#[test]
fn a_draft_model_that_does_not_fit_or_gives_nan_is_dropped_with_a_warning() {
    let damaged = copy("qwen3");
    let path = damaged.path().join("model.safetensors");
    let mut bytes = std::fs::read(&path).unwrap();
    bytes.iter_mut().rev().take(4).for_each(|byte| *byte = 0xff);
    std::fs::write(path, bytes).unwrap();
    let mut cases = vec![(
        "qwen3",
        damaged.path().to_str().unwrap(),
        "the drafter model is dropped",
    )];
    if furcate_model_qwen::available_memory().is_some_and(|bytes| bytes < 36 << 30) {
        cases.push((
            "random:tiny-qwen3",
            "random:qwen3.5-35b-a3b",
            "the draft model is dropped",
        ));
    }
    for (model, drafter, expected) in cases {
        let warnings = Arc::<Mutex<Vec<String>>>::default();
        let noted = warnings.clone();
        let note = move |warning: &str| noted.lock().unwrap().push(warning.to_owned());
        let engine = drafted(model, drafter, |options| options.on_warning(note)).unwrap();
        let [found, plain] = [Speculate::Forced, Speculate::Off]
            .map(|policy| generate(&engine, &sentences(), &speculating(policy, 3)));
        assert_eq!(found, plain);
        assert!(
            matches!(&warnings.lock().unwrap()[..], [only] if only.starts_with(expected)),
            "{warnings:?}"
        );
    }
}
