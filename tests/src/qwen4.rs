//! What Qwen4 and Qwen3-Next add: their formats, their heads, and the n-gram table on disk.

use std::fs;

use furcate_core::{Forest, Model, Read, State, conformance};
use furcate_engine::{
    Checkpoint, Device, Engine, ErrorKind, GenerateRequest, KeyValueType, Speculate,
};
use serde_json::json;

use crate::support::*;

const PREVIEW: &str = "qwen4-exp";
const MIXTURE: &str = "qwen4-moe";

#[test]
fn each_form_matches_its_reference() {
    for name in [PREVIEW, "qwen4-exp/fp8-table", "qwen4-exp/mlx"] {
        assert_matches(&open_in_f32(name, |_| {}), name);
    }
    for name in [PREVIEW, "qwen3-next"] {
        assert_matches(&open_in_f32(format!("{name}/model.gguf"), |_| {}), name);
    }
}

#[test]
fn heads_draft_alike_from_a_gguf_and_from_one_of_their_own() {
    assert_drafts_match(&open_in_f32("qwen3-next/model.gguf", |_| {}), "qwen3-next");
    let head = fixture("qwen4-exp/mtp-model.gguf");
    let engine = open_in_f32("qwen4-exp/model.gguf", |options| {
        options.load.set_drafter(head)
    });
    assert_drafts_match(&engine, PREVIEW);
}

/// Runs the reference text as a chain of spans, each with a sibling that it must not see.
pub fn assert_forks_match_the_reference(device: Device) {
    // Every span starts inside an n-gram and inside a group of the sparse attention, and some start
    // with an end token.
    const SPAN_ENDS: [usize; 10] = [1, 2, 20, 22, 59, 60, 61, 62, 91, 149];
    let engine = open_in_f32(MIXTURE, |options| options.load.device = device);
    let model = engine.model();
    let expected = Expected::of(MIXTURE);

    let mut forest = Forest::new();
    let mut node = forest.root(model.empty_state());
    let mut start = 0;
    let mut reads = Vec::new();
    for end in SPAN_ENDS {
        forest.extend(node, &[5, 9]);
        node = forest.extend(node, &expected.tokens[start..end]);
        let next_token = expected.tokens[end];
        reads.push(forest.read_last(node, Read::LogProbs(vec![next_token])));
        start = end;
    }
    let output = model.forward(forest).unwrap();
    for (end, read) in SPAN_ENDS.into_iter().zip(reads) {
        let log_prob = expected.token_log_probs[end - 1];
        assert_close(&output.reading(read).values, &[log_prob], MIXTURE);
    }
}

#[test]
fn forks_match_the_reference() {
    assert_forks_match_the_reference(Device::Cpu);
}

/// The budget is the number of tokens that sparse attention looks at.
#[test]
fn speculation_and_an_f16_cache_are_exact_past_the_budget() {
    let prompt = Expected::of(PREVIEW).tokens[..17].repeat(2);
    let mut request = GenerateRequest::prompt(prompt).with_max_tokens(30);
    request.stop.ignore_end_tokens = true;
    let requests = [request];
    let preview = fixture(PREVIEW);
    for (model, drafter) in [
        (path_text(&preview), "mtp"),
        ("random:tiny-qwen4-moe", "self"),
    ] {
        let options = options(|options| options.load.key_values = KeyValueType::F16);
        let engine = Engine::open(model, &options.with_drafter(drafter)).unwrap();
        conformance::check(engine.model(), 1).unwrap();
        let plain = generate(&engine, &requests, &speculating(Speculate::Off, 3));
        let drafted = generate(&engine, &requests, &speculating(Speculate::Forced, 3));
        assert_eq!(drafted, plain, "{drafter}");
    }
}

#[test]
fn a_state_is_as_large_as_the_model_says() {
    const TOKENS: usize = 320;
    let engine = open(MIXTURE);
    let state = state_after(&engine, &[9; TOKENS]);
    let mut bytes = 0;
    state.allocations(&mut |allocation| bytes += allocation.bytes);
    let info = engine.model().info();
    let stated = info.state_fixed_bytes + TOKENS * info.state_token_bytes;
    // Heads of 24 and 20 values are padded to 32.
    assert!(
        (stated..stated * 3 / 2).contains(&bytes),
        "{bytes} for {stated}"
    );
    assert!(state.prefix(TOKENS - 1).is_none());
}

#[test]
fn the_n_gram_table_stays_on_disk() {
    const GB: usize = 1_000_000_000;
    let options = options(|options| options.load.ignore_free_memory = true);
    let checkpoint = Checkpoint::open("random:qwen3.8-flash-next", &options.load).unwrap();
    // These are its 125B weights and the head's, without the table's 51B.
    assert_eq!(checkpoint.weight_bytes() / GB, 256);

    let folder = copy_fixture(MIXTURE);
    let engine = Engine::open(path_text(folder.path()), &options).unwrap();
    fs::write(folder.path().join("model.safetensors"), "").unwrap();
    let error = complete(&engine, GenerateRequest::prompt("a")).unwrap_err();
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
    let mut messages = Vec::new();
    for (key, value) in changes {
        let folder = copy_with_config(MIXTURE, key, &value);
        messages.push(format!(
            "{key} = {value}\n  {}",
            refusal(folder.path(), None)
        ));
    }

    // The n-gram table's shards then have a gap.
    let folder = copy_fixture(PREVIEW);
    edit_file(&folder.path().join("model.safetensors"), |bytes| {
        let start = find_text(bytes, "shard_3.").unwrap();
        bytes[start + "shard_".len()] = b'4';
    });
    messages.push(refusal(folder.path(), None));
    insta::assert_snapshot!(messages.join("\n"));
}
