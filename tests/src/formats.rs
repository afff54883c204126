//! Checkpoints in the forms that people download, from those forms' own tools.

use std::fs;

use furcate_core::json::Json;
use furcate_core::{Chat, ChatTemplate, Message, Token, Tokenizer, conformance};
use furcate_engine::{Checkpoint, Engine, GenerateRequest};
use serde_json::json;

use crate::reference::assert_matches;
use crate::speculation::draft_logits;
use crate::support::*;

pub const PACKED: [&str; 4] = [
    "formats/awq",
    "formats/gptq",
    "formats/fp8",
    "formats/compressed-tensors",
];

fn checkpoint(folder: &tempfile::TempDir) -> furcate_core::Result<Checkpoint> {
    Checkpoint::open(folder.path().to_str().unwrap(), &options(|_| {}).load)
}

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
        let mut request = GenerateRequest::chat(Chat::new([Message::new("user", "a")]));
        request.stop.max_tokens = 1;
        engine
            .generate(&[request], &Default::default())
            .remove(0)
            .unwrap();
    }
}

#[test]
fn packed_weights_keep_their_size_in_memory() {
    for name in PACKED {
        let stored = fs::metadata(fixture(name).join("model.safetensors"))
            .unwrap()
            .len() as usize;
        let held = open(name).checkpoint().weight_bytes();
        assert!(held < stored + stored / 8, "{name}: {held} for {stored}");
    }
}

#[test]
fn fused_projections_smollm3_and_an_ollama_blob_equal_their_sources() {
    assert_matches(&open_in_f32("formats/fused.gguf", |_| {}), "qwen2");
    assert_matches(
        &open_in_f32("formats/smollm3.gguf", |_| {}),
        "formats/smollm3",
    );
    let [blob, source] =
        ["formats/sha256-0f11a3a", "gguf/qwen3.5-mtp.gguf"].map(|name| open_in_f32(name, |_| {}));
    let tokens = Vec::from_iter(3..60);
    assert_eq!(following(&blob, &tokens), following(&source, &tokens));
    let [found, expected] =
        [blob, source].map(|own| draft_logits(&own, "qwen3.5-mtp", 33).concat());
    assert_close(&found, &expected, "the head");
}

#[test]
fn any_part_names_a_whole_gguf_and_a_missing_one_is_named() {
    let parts = [1, 2].map(|part| format!("types-0000{part}-of-00002.gguf"));
    let tokens: Vec<Token> = (3..20).collect();
    let [first, second] = parts.clone().map(|part| open(&format!("formats/{part}")));
    assert_eq!(following(&first, &tokens), following(&second, &tokens));

    let folder = tempfile::TempDir::new().unwrap();
    let alone = folder.path().join(&parts[0]);
    fs::copy(fixture("formats").join(&parts[0]), &alone).unwrap();
    let error = Engine::open(alone.to_str().unwrap(), &options(|_| {})).unwrap_err();
    assert!(error.to_string().contains(&parts[1]), "{error}");
}

#[test]
fn a_base_model_ends_a_turn_and_a_stale_index_is_ignored() {
    let folder = copy("qwen3");
    let path = |name| folder.path().join(name);
    set(
        &path("tokenizer_config.json"),
        "eos_token",
        &json!("<|endoftext|>"),
    );
    set(&path("config.json"), "eos_token_id", &json!(0));
    let index = json!({"weight_map": {"model.norm.weight": "model-00001-of-00002.safetensors"}});
    fs::write(path("model.safetensors.index.json"), index.to_string()).unwrap();
    assert_eq!(checkpoint(&folder).unwrap().end_tokens(), [0, 2]);
}

#[test]
fn tokens_that_only_the_tokenizers_config_lists_are_added() {
    let folder = copy("qwen3");
    let next = checkpoint(&folder).unwrap().tokenizer().vocab_size();
    let list_at = |id: usize| {
        let listed = json!({id.to_string(): {"content": "<new>", "special": true}});
        set(
            &folder.path().join("tokenizer_config.json"),
            "added_tokens_decoder",
            &listed,
        );
        checkpoint(&folder)
    };
    assert_eq!(
        list_at(next).unwrap().tokenizer().token_id("<new>"),
        Some(next as Token)
    );
    assert!(
        list_at(next + 1)
            .unwrap_err()
            .to_string()
            .contains("not the next free one")
    );
}

#[test]
fn templates_render_as_in_transformers_where_the_jinjas_differ() {
    let (recorded, tokenizer) = (read_json(fixture("templates.json")), Tokenizer::bytes());
    let messages = Json::parse(&recorded["messages"].to_string()).unwrap();
    let mut chat = Chat::new(messages.each(Message::from_json).unwrap());
    chat.tools = recorded["tools"].as_array().unwrap().clone();
    let render = |source: &str| ChatTemplate::new(source, &[])?.render(&tokenizer, &chat);
    for case in recorded["cases"].as_array().unwrap() {
        let prompt = render(case["source"].as_str().unwrap()).unwrap();
        assert_eq!(
            prompt.to_string(),
            case["text"].as_str().unwrap(),
            "{}",
            case["source"]
        );
        let tokens = tokenizer.encode(&prompt).unwrap();
        assert!(
            !tokens.contains(&tokenizer.token_id("<|im_end|>").unwrap()),
            "{prompt}"
        );
    }
    let error = render("{{ messages[0].call.name }}")
        .unwrap_err()
        .to_string();
    assert!(error.contains("`messages[0].call.name`"), "{error}");
}
