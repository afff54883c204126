//! Each kind of bad checkpoint gets a message that names the cause and the remedy.

use std::fs;
use std::path::Path;

use furcate_core::Model;
use furcate_engine::{Checkpoint, Device, Engine, ErrorKind, GenerateRequest};
use proptest::prelude::*;
use serde_json::json;

use crate::support::*;

#[test]
fn configs() {
    let changes = [
        ("model_type", json!("gemma3")),
        ("model_type", json!(null)),
        ("hidden_size", json!(64)),
        ("hidden_size", json!("42")),
        ("num_hidden_layers", json!(1)),
        ("num_hidden_layers", json!(3)),
        ("num_key_value_heads", json!(0)),
        ("num_key_value_heads", json!(4)),
        ("head_dim", json!(23)),
        ("vocab_size", json!(300)),
        ("tie_word_embeddings", json!(false)),
        ("hidden_act", json!("gelu")),
        ("use_sliding_window", json!(true)),
        (
            "layer_types",
            json!(["full_attention", "sliding_attention"]),
        ),
        (
            "rope_scaling",
            json!({"rope_type": "llama3", "factor": 8.0}),
        ),
        (
            "quantization_config",
            json!({"quant_method": "bitsandbytes"}),
        ),
        (
            "quantization_config",
            json!({"quant_method": "awq", "version": "gemv"}),
        ),
        (
            "quantization_config",
            json!({"quant_method": "gptq", "desc_act": true}),
        ),
        ("quantization_config", json!({"quant_method": "fp8"})),
    ];
    let messages = changes.map(|(key, value)| {
        let folder = copy_with_config("qwen3", key, &value);
        format!("{key} = {value}\n  {}", refusal(folder.path(), None))
    });
    insta::assert_snapshot!(messages.join("\n"));
}

#[test]
fn files() {
    const SHARD: &str = "model-00002-of-00002.safetensors";
    const LFS_POINTER: &str = "version https://git-lfs.github.com/spec/v1\n";
    let refusal_after = |file: &str, damage: &dyn Fn(&Path)| {
        let folder = copy_fixture("qwen2");
        damage(&folder.path().join(file));
        refusal(folder.path(), None)
    };
    let remove = |path: &Path| fs::remove_file(path).unwrap();
    let cut_short = |path: &Path| edit_file(path, |bytes| bytes.truncate(50));
    let cut_last_byte = |path: &Path| edit_file(path, |bytes| bytes.truncate(bytes.len() - 1));
    let messages = [
        refusal_after("config.json", &remove),
        refusal_after("config.json", &cut_short),
        refusal_after("tokenizer.json", &remove),
        refusal_after("tokenizer.json", &cut_short),
        refusal_after("tokenizer_config.json", &|path| {
            set_json_field(path, "chat_template", &json!("{% if %}"));
        }),
        refusal_after("model.safetensors.index.json", &|path| {
            set_json_field(path, "weight_map", &json!({"a": "../b"}));
        }),
        refusal_after(SHARD, &remove),
        refusal_after(SHARD, &cut_last_byte),
        refusal_after(SHARD, &|path| fs::write(path, LFS_POINTER).unwrap()),
        refusal_after(SHARD, &|path| {
            fs::write(path, "<html>Sign in</html>").unwrap()
        }),
        refusal(Path::new("./nowhere"), None),
        refusal(Path::new("model.gguf"), None),
        refusal(Path::new("random:qwen9"), None),
    ];
    insta::assert_snapshot!(messages.join("\n"));
}

#[test]
fn adapters() {
    let refusal_of = |model: &str, adapter: &Path| refusal(&fixture(model), Some(adapter));
    let mut messages = Vec::new();
    let changes = [
        ("peft_type", json!("IA3")),
        ("use_dora", json!(true)),
        ("r", json!(8)),
        ("alpha_pattern", json!({".*_proj": 2})),
    ];
    for (key, value) in changes {
        let adapter = copy_fixture("qwen2-lora");
        set_json_field(&adapter.path().join("adapter_config.json"), key, &value);
        messages.push(refusal_of("qwen2", adapter.path()));
    }

    // The model has no layer 7.
    let stray = copy_fixture("qwen2-lora");
    edit_file(&stray.path().join("adapter_model.safetensors"), |bytes| {
        while let Some(start) = find_text(bytes, "layers.1.") {
            bytes[start + "layers.".len()] = b'7';
        }
    });
    messages.push(refusal_of("qwen2", stray.path()));
    messages.push(refusal_of("qwen3", &fixture("qwen2-lora")));
    messages.push(refusal_of("qwen3", &fixture("qwen3")));
    insta::assert_snapshot!(messages.join("\n"));
}

#[test]
fn a_cut_or_corrupted_header_never_panics() {
    let folder = copy_fixture("qwen3");
    let path = folder.path().join("model.safetensors");
    let whole = fs::read(&path).unwrap();
    let error_kind = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        let loaded = open_checkpoint(folder.path()).and_then(|checkpoint| checkpoint.load());
        loaded.err().map(|error| error.kind())
    };
    let lengths = prop_oneof![0..20usize, 0..whole.len()];
    let header_offsets = 0..2500usize;
    proptest!(seeded(64), |(length in lengths, offset in header_offsets, byte: u8)| {
        prop_assert_eq!(error_kind(&whole[..length]), Some(ErrorKind::Checkpoint));
        let mut corrupted = whole.clone();
        corrupted[offset] = byte;
        // A panic while loading is caught, and has this kind.
        prop_assert_ne!(error_kind(&corrupted), Some(ErrorKind::Device));
    });
}

#[test]
fn weights_that_are_not_finite_fail_the_request() {
    let folder = copy_with_nan_weight("qwen3");
    let result = complete(&open(&folder), GenerateRequest::prompt("a"));
    assert_fails_with(result, "not finite");
}

#[test]
fn a_config_saved_by_an_editor_and_yarn_turned_on_by_a_user_both_work() {
    let yarn =
        json!({"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 2048});
    let folder = copy_with_config("qwen3", "rope_scaling", &yarn);
    // Some editors on Windows save UTF-16 with a byte order mark.
    let path = folder.path().join("config.json");
    let text = format!("\u{feff}{}", fs::read_to_string(&path).unwrap());
    let utf16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    fs::write(path, utf16).unwrap();
    assert_eq!(open(&folder).model().info().context_length, 8192);
}

#[test]
fn an_absent_device_and_too_little_memory_are_refused_before_loading() {
    let on_absent_device = options(|options| options.load.device = Device::Cuda(99));
    let error = Engine::open("random:qwen3-0.6b", &on_absent_device).unwrap_err();
    let message = error.to_string();
    assert!(
        message.starts_with("the device cuda:99 is unavailable"),
        "{message}"
    );

    let giant = Checkpoint::open("random:qwen3.8-27b", &options(|_| {}).load).unwrap();
    assert_eq!(giant.weight_bytes() / 100_000_000, 549);
    let available = furcate_model_qwen::available_memory();
    if available.is_some_and(|bytes| bytes < giant.weight_bytes()) {
        assert_fails_with(giant.load(), "needs about 55.1 GB of memory");
    }
}
