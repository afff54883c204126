//! Checkpoints in the formats that people download, written by those formats' own tools.

use std::fs;

use furcate_core::{Chat, Message, Token, conformance};
use furcate_engine::GenerateRequest;
use serde_json::json;
use tempfile::TempDir;

use crate::support::*;

#[test]
fn packed_weights_smollm3_and_the_text_of_vision_models_match_transformers() {
    let others = [
        "formats/smollm3",
        "formats/qwen2.5-vl",
        "formats/qwen3-vl-moe",
    ];
    for name in PACKED.into_iter().chain(others) {
        let engine = open_in_f32(name, |_| {});
        assert_matches(&engine, name);
        conformance::check(engine.model(), 0).unwrap();
        let chat = GenerateRequest::chat(Chat::new([Message::new("user", "a")]));
        complete(&engine, chat.with_max_tokens(1)).unwrap();
    }
}

#[test]
fn packed_weights_keep_their_size_in_memory() {
    for name in PACKED {
        let file = fixture(name).join("model.safetensors");
        let on_disk = fs::metadata(file).unwrap().len() as usize;
        let in_memory = open(name).checkpoint().weight_bytes();
        assert!(
            in_memory < on_disk + on_disk / 8,
            "{name}: {in_memory} for {on_disk}"
        );
    }
}

#[test]
fn fused_projections_smollm3_and_an_ollama_blob_equal_their_sources() {
    assert_matches(&open_in_f32("formats/fused.gguf", |_| {}), "qwen2");
    assert_matches(
        &open_in_f32("formats/smollm3.gguf", |_| {}),
        "formats/smollm3",
    );

    let blob = open_in_f32("formats/sha256-0f11a3a", |_| {});
    let source = open_in_f32("gguf/qwen3.5-mtp.gguf", |_| {});
    let tokens = Vec::from_iter(3..60);
    assert_eq!(
        token_log_probs(&blob, &tokens),
        token_log_probs(&source, &tokens)
    );
    let found = draft_logits(&blob, TRAINED, SHORT_CHUNK).concat();
    let expected = draft_logits(&source, TRAINED, SHORT_CHUNK).concat();
    assert_close(&found, &expected, "the head");
}

#[test]
fn any_part_names_a_whole_gguf_and_a_missing_one_is_named() {
    const FIRST: &str = "types-00001-of-00002.gguf";
    const SECOND: &str = "types-00002-of-00002.gguf";
    let formats = fixture("formats");
    let tokens: Vec<Token> = (3..20).collect();
    let by_first = token_log_probs(&open(formats.join(FIRST)), &tokens);
    let by_second = token_log_probs(&open(formats.join(SECOND)), &tokens);
    assert_eq!(by_first, by_second);

    let folder = TempDir::new().unwrap();
    let alone = folder.path().join(FIRST);
    fs::copy(formats.join(FIRST), &alone).unwrap();
    assert_fails_with(try_open(alone, |_| {}), SECOND);
}

#[test]
fn a_base_model_ends_a_turn_and_a_stale_index_is_ignored() {
    let folder = copy_with_config("qwen3", "eos_token_id", &json!(0));
    let tokenizer_config = folder.path().join("tokenizer_config.json");
    set_json_field(&tokenizer_config, "eos_token", &json!("<|endoftext|>"));
    let index = json!({"weight_map": {"model.norm.weight": "model-00001-of-00002.safetensors"}});
    let index_path = folder.path().join("model.safetensors.index.json");
    fs::write(index_path, index.to_string()).unwrap();
    assert_eq!(open_checkpoint(folder.path()).unwrap().end_tokens(), [0, 2]);
}

#[test]
fn tokens_that_only_the_tokenizers_config_lists_are_added() {
    let folder = copy_fixture("qwen3");
    let original = open_checkpoint(folder.path()).unwrap();
    let next_id = original.tokenizer().vocab_size();
    let with_token_at = |id: usize| {
        let added = json!({id.to_string(): {"content": "<new>", "special": true}});
        let config = folder.path().join("tokenizer_config.json");
        set_json_field(&config, "added_tokens_decoder", &added);
        open_checkpoint(folder.path())
    };
    let checkpoint = with_token_at(next_id).unwrap();
    assert_eq!(
        checkpoint.tokenizer().token_id("<new>"),
        Some(next_id as Token)
    );
    assert_fails_with(with_token_at(next_id + 1), "not the next free one");
}
