//! The arithmetic of each family: against transformers and peft, and against itself.

use furcate_core::{Forest, Model, Read, State, Token, conformance};
use furcate_engine::{Device, Engine, Precision};

use crate::support::*;

pub fn assert_matches(engine: &Engine, name: &str) {
    let expected = read_json(fixture(name).join("expected.json"));
    let tokens: Vec<Token> = list(&expected["tokens"]);
    let in_chunks = engine.with_limits(|limits| limits.pass_tokens = 61);
    assert_close(
        &following(&in_chunks, &tokens),
        &list(&expected["next"]),
        name,
    );

    let mut forest = Forest::new();
    let root = forest.root(engine.model().empty_state());
    let node = forest.extend(root, &tokens);
    let all = (0..engine.model().info().vocab_size as Token).collect();
    let last = forest.read_last(node, Read::LogProbs(all));
    assert_close(
        &engine.model().forward(forest).unwrap().reading(last).values,
        &list(&expected["last"]),
        name,
    );
}

/// Every tiny model, by the name of the fixture that holds its expected values.
pub fn all_models(device: Device) -> impl Iterator<Item = (&'static str, Engine)> {
    all_models_at(device, Precision::F32)
}

pub fn all_models_at(
    device: Device,
    precision: Precision,
) -> impl Iterator<Item = (&'static str, Engine)> {
    let plain = FAMILIES.map(|name| (name, None)).into_iter();
    plain
        .chain(ADAPTED.map(|(name, adapter)| (name, Some(adapter))))
        .map(move |(name, adapter)| {
            let engine = open_with(name, |options| {
                options.load.precision = precision;
                (options.load.device, options.load.adapter) = (device, adapter.map(fixture))
            });
            (adapter.unwrap_or(name), engine)
        })
}

#[test]
fn every_family_and_adapter_matches_its_reference() {
    all_models(Device::Cpu).for_each(|(name, engine)| assert_matches(&engine, name));
}

#[test]
fn int16_stays_near_the_reference_of_every_family() {
    for name in FAMILIES {
        let engine = open_with(name, |options| {
            options.load.precision = Precision::Int16Int8
        });
        let expected = read_json(fixture(name).join("expected.json"));
        let tokens: Vec<Token> = list(&expected["tokens"]);
        let error = mean_gap(&following(&engine, &tokens), &list(&expected["next"]));
        assert!(error <= 1.5e-3, "{name}: {error}");
    }
}

#[test]
fn every_family_and_adapter_conforms_bit_for_bit() {
    for (name, engine) in all_models(Device::Cpu) {
        for seed in 0..8 {
            conformance::check(engine.model(), seed)
                .unwrap_or_else(|error| panic!("{name}: {error}"));
        }
    }
}

#[test]
fn threads_and_chunks_change_no_bit_at_any_tile_boundary() {
    for name in ["qwen3", "qwen3.5-moe", "qwen4-moe"] {
        let tokens: Vec<Token> = list(&read_json(fixture(name).join("expected.json"))["tokens"]);
        let engines = [1, 2, 5]
            .map(|threads| open_with(name, |options| options.load.threads = Some(threads)));
        let expected = following(&engines[0], &tokens);
        for size in 1..=100 {
            let engine = engines[size % 3]
                .without_cache()
                .with_limits(|limits| limits.pass_tokens = size);
            assert_eq!(
                following(&engine, &tokens),
                expected,
                "{name} in chunks of {size}"
            );
            assert_eq!(
                following(&engine, &tokens[..=size]),
                expected[..size],
                "{name}, {size} tokens"
            );
        }
    }
}

#[test]
fn only_attention_can_be_cut_back_and_states_stay_with_their_model() {
    let state = |engine: &Engine| {
        let mut forest = Forest::new();
        let root = forest.root(engine.model().empty_state());
        let node = forest.extend(root, &[5; 40]);
        let kept = forest.keep(node);
        engine.model().forward(forest).unwrap().take_state(kept)
    };
    let read = |engine: &Engine, state| {
        let mut forest = Forest::new();
        let root = forest.root(state);
        forest.read_last(root, Read::TopK(1));
        engine
            .model()
            .forward(forest)
            .map(drop)
            .map_err(|error| error.to_string())
    };
    let (dense, hybrid) = (open("qwen3"), open("qwen3.5"));
    assert!(state(&hybrid).prefix(39).is_none() && state(&dense).prefix(41).is_none());
    assert_eq!(read(&dense, state(&dense)), Ok(()));
    assert!(
        read(&dense, state(&dense).prefix(39).unwrap())
            .unwrap_err()
            .contains("cut back")
    );
    assert!(
        read(&open("qwen3"), state(&dense))
            .unwrap_err()
            .contains("another model")
    );
}

#[test]
fn end_tokens_are_the_union_of_all_three_files() {
    assert_eq!(open("qwen2").checkpoint().end_tokens(), [2, 0, 1]);
    assert_eq!(open("qwen3.5").checkpoint().end_tokens(), [2, 0]);
}
