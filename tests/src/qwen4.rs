//! What Qwen4 and Qwen3-Next add: their forms, their heads, and the n-gram table on disk.

use std::fs;

use furcate_core::{Forest, Model, Read, State, Token, conformance};
use furcate_engine::{
    Checkpoint, Device, Engine, ErrorKind, GenerateRequest, KeyValueType, Speculate,
};
use serde_json::json;

use crate::bad_checkpoints::{edit, refusal};
use crate::batching::generate;
use crate::reference::assert_matches;
use crate::speculation::{assert_drafts_match, speculating};
use crate::support::*;

const PREVIEW: &str = "qwen4-exp";

fn text(name: &str) -> Vec<Token> {
    list(&read_json(fixture(name).join("expected.json"))["tokens"])
}

#[test]
fn each_form_matches_its_reference() {
    for name in [PREVIEW, "qwen4-exp/fp8-table", "qwen4-exp/mlx"] {
        assert_matches(&open_in_f32(name, |_| {}), name);
    }
    for name in [PREVIEW, "qwen3-next"] {
        assert_matches(&open_in_f32(&format!("{name}/model.gguf"), |_| {}), name);
    }
}

#[test]
fn heads_draft_alike_from_a_gguf_and_from_one_of_their_own() {
    assert_drafts_match(&open_in_f32("qwen3-next/model.gguf", |_| {}), "qwen3-next");
    let engine = open_in_f32("qwen4-exp/model.gguf", |options| {
        options
            .load
            .set_drafter(fixture("qwen4-exp/mtp-model.gguf"));
    });
    assert_drafts_match(&engine, PREVIEW);
}

/// Every branch starts within an n-gram and a group, and some with an end token.
pub fn assert_forks_match_the_reference(device: Device) {
    let name = "qwen4-moe";
    let (engine, tokens) = (
        open_in_f32(name, |options| options.load.device = device),
        text(name),
    );
    let (model, mut forest) = (engine.model(), Forest::new());
    let (mut end, mut reads) = (forest.root(model.empty_state()), Vec::new());
    for cut in [0, 1, 2, 20, 22, 59, 60, 61, 62, 91, 149].windows(2) {
        forest.extend(end, &[5, 9]);
        end = forest.extend(end, &tokens[cut[0]..cut[1]]);
        reads.push((
            cut[1] - 1,
            forest.read_last(end, Read::LogProbs(vec![tokens[cut[1]]])),
        ));
    }
    let output = model.forward(forest).unwrap();
    let expected: Vec<f32> = list(&read_json(fixture(name).join("expected.json"))["next"]);
    for (at, read) in reads {
        assert_close(&output.reading(read).values, &expected[at..=at], name);
    }
}

#[test]
fn forks_match_the_reference() {
    assert_forks_match_the_reference(Device::Cpu);
}

#[test]
fn speculation_and_an_f16_cache_are_exact_past_the_budget() {
    let mut request = GenerateRequest::prompt([&text(PREVIEW)[..17]; 2].concat());
    (request.stop.max_tokens, request.stop.ignore_end_tokens) = (30, true);
    for (name, drafter) in [
        (fixture(PREVIEW).to_str().unwrap(), "mtp"),
        ("random:tiny-qwen4-moe", "self"),
    ] {
        let options = options(|options| {
            options.load.key_values = KeyValueType::F16;
            options.load.set_drafter(drafter);
        });
        let engine = Engine::open(name, &options).unwrap();
        conformance::check(engine.model(), 1).unwrap();
        let [plain, forced] = [Speculate::Off, Speculate::Forced].map(|policy| {
            generate(
                &engine,
                std::slice::from_ref(&request),
                &speculating(policy, 3),
            )
        });
        assert_eq!(forced, plain, "{drafter}");
    }
}

#[test]
fn a_state_is_as_large_as_the_model_says() {
    let engine = open("qwen4-moe");
    let (model, mut forest, mut bytes) = (engine.model(), Forest::new(), 0);
    let root = forest.root(model.empty_state());
    let end = forest.extend(root, &[9; 320]);
    let kept = forest.keep(end);
    let state = model.forward(forest).unwrap().take_state(kept);
    state.allocations(&mut |allocation| bytes += allocation.bytes);
    let stated = model.info().state_fixed_bytes + 320 * model.info().state_token_bytes;
    // Heads of 24 and 20 values are padded to 32.
    assert!(
        (stated..stated * 3 / 2).contains(&bytes),
        "{bytes} for {stated}"
    );
    assert!(state.prefix(319).is_none());
}

#[test]
fn the_n_gram_table_stays_on_disk() {
    let options = options(|options| options.load.ignore_free_memory = true);
    let gigabytes = |shape| {
        Checkpoint::open(shape, &options.load)
            .unwrap()
            .weight_bytes()
            / 1_000_000_000
    };
    // Its 125B weights and the head's, without the table's 51B.
    assert_eq!(gigabytes("random:qwen3.8-flash-next"), 256);

    let folder = copy("qwen4-moe");
    let engine = Engine::open(folder.path().to_str().unwrap(), &options).unwrap();
    fs::write(folder.path().join("model.safetensors"), "").unwrap();
    let error = engine
        .generate(&[GenerateRequest::prompt("a")], &Default::default())
        .remove(0)
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Checkpoint, "{error}");
}

#[test]
fn what_is_not_implemented_is_refused_by_name() {
    let changes = [
        ("indexer_kv_heads", json!(2)),
        ("indexer_budget", json!(25)),
        ("indexer_head_dim", json!(4)),
        ("hc_count", json!(1)),
        ("output_gate_type", json!("gelu")),
        ("ple_layer_ids", json!([2])),
        ("ple_layer_ids", json!([4])),
        ("ple_layer_ids", json!([1])),
        ("ple_embed_dim", json!(31)),
        ("ple_storage", json!({"manifest": "ple-store.json"})),
        ("ngram_size", json!(1)),
        ("ngram_vocab_size_base", json!(100)),
        ("eos_token_id", json!(null)),
    ];
    let mut messages = Vec::from(changes.map(|(key, value)| {
        let folder = copy("qwen4-moe");
        set(&folder.path().join("config.json"), key, &value);
        format!("{key} = {value}\n  {}", refusal(folder.path(), None))
    }));
    let folder = copy(PREVIEW);
    edit(&folder.path().join("model.safetensors"), |bytes| {
        let at = bytes
            .windows(8)
            .position(|name| name == b"shard_3.")
            .unwrap();
        bytes[at + 6] = b'4';
    });
    messages.push(refusal(folder.path(), None));
    insta::assert_snapshot!(messages.join("\n"));
}
