//! Each kind of bad checkpoint gets a message that names the cause and the remedy.

use std::fs;
use std::path::Path;

use furcate_core::Model;
use furcate_engine::{Checkpoint, Device, Engine, ErrorKind, GenerateOptions, GenerateRequest};
use proptest::prelude::*;
use serde_json::json;

use crate::support::*;

pub fn refusal(model: &Path, adapter: Option<&Path>) -> String {
    let options = options(|options| options.load.adapter = adapter.map(Path::to_owned));
    let message = Engine::open(model.to_str().unwrap(), &options)
        .unwrap_err()
        .to_string();
    let message = message.replace(adapter.unwrap_or(model).to_str().unwrap(), "DIR");
    message.replace('\\', "/")
}

pub fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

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
        let folder = copy("qwen3");
        set(&folder.path().join("config.json"), key, &value);
        format!("{key} = {value}\n  {}", refusal(folder.path(), None))
    });
    insta::assert_snapshot!(messages.join("\n"));
}

#[test]
fn files() {
    type Damage = fn(&Path);
    let shard = "model-00002-of-00002.safetensors";
    let damages: [(&str, Damage); 10] = [
        ("config.json", |path| fs::remove_file(path).unwrap()),
        ("config.json", |path| edit(path, |bytes| bytes.truncate(50))),
        ("tokenizer.json", |path| fs::remove_file(path).unwrap()),
        ("tokenizer.json", |path| {
            edit(path, |bytes| bytes.truncate(50))
        }),
        ("tokenizer_config.json", |path| {
            set(path, "chat_template", &json!("{% if %}"))
        }),
        ("model.safetensors.index.json", |path| {
            set(path, "weight_map", &json!({"a": "../b"}))
        }),
        (shard, |path| fs::remove_file(path).unwrap()),
        (shard, |path| {
            edit(path, |bytes| bytes.truncate(bytes.len() - 1))
        }),
        (shard, |path| {
            fs::write(path, "version https://git-lfs.github.com/spec/v1\n").unwrap()
        }),
        (shard, |path| {
            fs::write(path, "<html>Sign in</html>").unwrap()
        }),
    ];
    let messages = damages.map(|(file, damage)| {
        let folder = copy("qwen2");
        damage(&folder.path().join(file));
        refusal(folder.path(), None)
    });
    let names =
        ["./nowhere", "model.gguf", "random:qwen9"].map(|name| refusal(Path::new(name), None));
    insta::assert_snapshot!([&messages[..], &names].concat().join("\n"));
}

#[test]
fn adapters() {
    let changes = [
        ("peft_type", json!("IA3")),
        ("use_dora", json!(true)),
        ("r", json!(8)),
        ("alpha_pattern", json!({".*_proj": 2})),
    ];
    let messages = changes.map(|(key, value)| {
        let folder = copy("qwen2-lora");
        set(&folder.path().join("adapter_config.json"), key, &value);
        refusal(&fixture("qwen2"), Some(folder.path()))
    });
    let stray = copy("qwen2-lora");
    edit(&stray.path().join("adapter_model.safetensors"), |bytes| {
        while let Some(at) = bytes.windows(9).position(|name| name == b"layers.1.") {
            bytes[at + 7] = b'7';
        }
    });
    let others = [
        refusal(&fixture("qwen2"), Some(stray.path())),
        refusal(&fixture("qwen3"), Some(&fixture("qwen2-lora"))),
        refusal(&fixture("qwen3"), Some(&fixture("qwen3"))),
    ];
    insta::assert_snapshot!([&messages[..], &others].concat().join("\n"));
}

#[test]
fn a_cut_or_corrupted_header_never_panics() {
    let (folder, whole) = (
        copy("qwen3"),
        fs::read(fixture("qwen3/model.safetensors")).unwrap(),
    );
    let opens = |bytes: &[u8]| {
        fs::write(folder.path().join("model.safetensors"), bytes).unwrap();
        Checkpoint::open(folder.path().to_str().unwrap(), &options(|_| {}).load)
            .and_then(|checkpoint| checkpoint.load())
    };
    proptest!(seeded(64), |(cut in prop_oneof![0..20usize, 0..whole.len()], at in 0..2500usize, byte: u8)| {
        prop_assert_eq!(opens(&whole[..cut]).unwrap_err().kind(), ErrorKind::Checkpoint);
        let mut corrupted = whole.clone();
        corrupted[at] = byte;
        prop_assert!(opens(&corrupted).err().is_none_or(|error| error.kind() != ErrorKind::Device));
    });
}

#[test]
fn weights_that_are_not_finite_fail_the_request() {
    let folder = copy("qwen3");
    edit(&folder.path().join("model.safetensors"), |bytes| {
        bytes.iter_mut().rev().take(4).for_each(|byte| *byte = 0xff)
    });
    let engine = Engine::open(folder.path().to_str().unwrap(), &options(|_| {})).unwrap();
    let outcome = engine
        .generate(&[GenerateRequest::prompt("a")], &GenerateOptions::default())
        .remove(0);
    assert!(outcome.unwrap_err().to_string().contains("not finite"));
}

#[test]
fn a_config_saved_by_an_editor_and_yarn_turned_on_by_a_user_both_work() {
    let folder = copy("qwen3");
    let config = folder.path().join("config.json");
    set(
        &config,
        "rope_scaling",
        &json!({"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 2048}),
    );
    edit(&config, |bytes| {
        *bytes = [0xff, 0xfe]
            .into_iter()
            .chain(bytes.iter().flat_map(|&byte| [byte, 0]))
            .collect()
    });
    let engine = Engine::open(folder.path().to_str().unwrap(), &options(|_| {})).unwrap();
    assert_eq!(engine.model().info().context_length, 8192);
}

#[test]
fn an_absent_device_and_too_little_memory_are_refused_before_loading() {
    let absent = Engine::open(
        "random:qwen3-0.6b",
        &options(|options| options.load.device = Device::Cuda(99)),
    );
    assert!(
        absent
            .unwrap_err()
            .to_string()
            .starts_with("the device cuda:99 is unavailable")
    );

    let giant = Checkpoint::open("random:qwen3.8-27b", &options(|_| {}).load).unwrap();
    assert_eq!(giant.weight_bytes() / 100_000_000, 549);
    if furcate_model_qwen::available_memory().is_some_and(|bytes| bytes < giant.weight_bytes()) {
        assert!(
            giant
                .load()
                .unwrap_err()
                .to_string()
                .contains("needs about 55.1 GB of memory")
        );
    }
}
