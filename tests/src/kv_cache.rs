//! The number types of the KV cache, which `--kv` sets.

use furcate_core::Model;
use furcate_core::random::Stream;
use furcate_engine::{KeyValueType, Precision};
use serde_json::json;

use crate::support::*;

#[test]
fn narrower_types_take_less_memory() {
    let bytes_per_token = |kv| {
        let engine = open_with("gguf/BF16.gguf", |options| options.load.key_values = kv);
        engine.model().info().state_token_bytes
    };
    let in_f32 = bytes_per_token(KeyValueType::F32);
    assert_eq!(2 * bytes_per_token(KeyValueType::F16), in_f32);
    assert!(100 * bytes_per_token(KeyValueType::Auto) <= 54 * in_f32);
    assert!(100 * bytes_per_token(KeyValueType::Q8) <= 29 * in_f32);
}

#[test]
fn the_kv_cache_has_16_bits_unless_the_precision_or_its_own_setting_says_otherwise() {
    use KeyValueType::{Auto, F16, F32, Int16, Q8};

    let resolved = |precision, asked| {
        let engine = open_with("qwen3", |options| {
            options.load.precision = precision;
            options.load.key_values = asked;
        });
        engine.checkpoint().key_values()
    };
    assert_eq!(resolved(Precision::Int16Int8, Auto), Int16);
    assert_eq!(resolved(Precision::F32Int8, Auto), F16);
    assert_eq!(resolved(Precision::F32, Auto), F32);
    assert_eq!(resolved(Precision::F32, Q8), Q8);
}

#[test]
fn a_large_bias_of_the_keys_costs_the_kv_cache_little() {
    const HEAD_SIZE: usize = 14;
    const KEY_BIAS: &str = "model.layers.0.self_attn.k_proj.bias";
    // With this base, RoPE turns the last pair of dimensions as slowly as it turns Qwen2's.
    let folder = copy_with_config("qwen2", "rope_theta", &json!(1e7));
    let index = read_json(folder.path().join("model.safetensors.index.json"));
    let shard = folder
        .path()
        .join(index["weight_map"][KEY_BIAS].as_str().unwrap());
    let mut tensors = read_tensors(&shard);
    let bias = &mut tensors.get_mut(KEY_BIAS).unwrap().values;
    bias[HEAD_SIZE / 2 - 1] = 400.0;
    bias[HEAD_SIZE - 1] = -300.0;
    write_tensors(&shard, &tensors);

    let tokens = Stream::new(0).tokens(300, 300);
    let log_probs = |kv| {
        let engine = open_in_f32(&folder, |options| options.load.key_values = kv);
        token_log_probs(&engine, &tokens)
    };
    let exact = log_probs(KeyValueType::F32);
    let max_errors = [
        (KeyValueType::Int16, 1e-3),
        (KeyValueType::F16, 3e-3),
        (KeyValueType::Q8, 5e-2),
    ];
    for (kv, max_error) in max_errors {
        let error = mean_difference(&log_probs(kv), &exact);
        assert!(error < max_error, "{kv}: {error}");
    }
}
