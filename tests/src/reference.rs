//! The arithmetic of each family: against transformers and peft, and against itself.

use furcate_core::{Forest, Model, Read, State, conformance};
use furcate_engine::{Device, Engine, Precision};

use crate::support::*;

/// Each model that has a LoRA adapter, with that adapter.
const ADAPTED: [(&str, &str); 2] = [("qwen2", "qwen2-lora"), ("qwen3.5", "qwen3.5-lora")];

/// Every tiny model, with the name of the fixture that holds its expected values. Each is loaded
/// only when its turn comes.
pub fn all_models(
    device: Device,
    precision: Precision,
) -> impl Iterator<Item = (&'static str, Engine)> {
    let plain = FAMILIES.map(|model| (model, None));
    let adapted = ADAPTED.map(|(model, adapter)| (model, Some(adapter)));
    plain
        .into_iter()
        .chain(adapted)
        .map(move |(model, adapter)| {
            let engine = open_with(model, |options| {
                options.load.device = device;
                options.load.precision = precision;
                options.load.adapter = adapter.map(fixture);
            });
            (adapter.unwrap_or(model), engine)
        })
}

#[test]
fn every_family_and_adapter_matches_its_reference() {
    for (name, engine) in all_models(Device::Cpu, Precision::F32) {
        assert_matches(&engine, name);
    }
}

#[test]
fn int16_stays_near_the_reference_of_every_family() {
    for name in FAMILIES {
        let engine = open_with(name, |options| {
            options.load.precision = Precision::Int16Int8;
        });
        let error = Expected::of(name).mean_error(&engine);
        assert!(error <= 1.5e-3, "{name}: {error}");
    }
}

#[test]
fn every_family_and_adapter_conforms_bit_for_bit() {
    for (name, engine) in all_models(Device::Cpu, Precision::F32) {
        for seed in 0..8 {
            if let Err(error) = conformance::check(engine.model(), seed) {
                panic!("{name}: {error}");
            }
        }
    }
}

#[test]
fn threads_and_chunks_change_no_bit_at_any_tile_boundary() {
    for name in ["qwen3", "qwen3.5-moe", "qwen4-moe"] {
        let tokens = Expected::of(name).tokens;
        let with_threads =
            |threads| open_with(name, |options| options.load.threads = Some(threads));
        let engines = [1, 2, 5].map(with_threads);
        let expected = token_log_probs(&engines[0], &tokens);
        for size in 1..=100 {
            let engine = engines[size % engines.len()].without_cache();
            let engine = with_pass_tokens(&engine, size);
            let in_chunks = token_log_probs(&engine, &tokens);
            assert_eq!(in_chunks, expected, "{name} in chunks of {size}");
            let of_prefix = token_log_probs(&engine, &tokens[..=size]);
            assert_eq!(of_prefix, expected[..size], "{name}, {size} tokens");
        }
    }
}

#[test]
fn only_attention_can_be_cut_back_and_states_stay_with_their_model() {
    const TOKENS: usize = 40;
    let read_next_token = |engine: &Engine, state| {
        let mut forest = Forest::new();
        let root = forest.root(state);
        forest.read_last(root, Read::TopK(1));
        engine.model().forward(forest)
    };
    let hybrid_state = state_after(&open("qwen3.5"), &[5; TOKENS]);
    assert!(hybrid_state.prefix(TOKENS - 1).is_none());

    let dense = open("qwen3");
    let state = state_after(&dense, &[5; TOKENS]);
    assert!(state.prefix(TOKENS + 1).is_none());
    read_next_token(&dense, state.clone()).unwrap();
    // A state that was cut back has lost its last hidden row, so nothing can be read at its end.
    let shortened = state.prefix(TOKENS - 1).unwrap();
    assert_fails_with(read_next_token(&dense, shortened), "cut back");
    assert_fails_with(read_next_token(&open("qwen3"), state), "another model");
}

#[test]
fn end_tokens_are_the_union_of_all_three_files() {
    assert_eq!(open("qwen2").checkpoint().end_tokens(), [2, 0, 1]);
    assert_eq!(open("qwen3.5").checkpoint().end_tokens(), [2, 0]);
}
