//! Quantized weights: GGUF and MLX files from their own converters, and `--quantize`.

use std::fs;

use furcate_core::conformance;
use furcate_core::random::Stream;
use furcate_engine::{
    Chat, Completion, Device, Engine, ErrorKind, GenerateOptions, GenerateRequest, KeyValueType,
    Message, Quantize, Speculate,
};
use proptest::prelude::*;
use serde_json::json;
use tempfile::TempDir;

use crate::support::*;

const QUANTIZED_FILES: [&str; 6] = [
    "gguf/Q4_0.gguf",
    "gguf/Q4_1.gguf",
    "gguf/Q4_K_M.gguf",
    "gguf/Q5_K_M.gguf",
    "formats/types-00001-of-00002.gguf",
    "mlx",
];

/// The source of the quantized GGUF files.
const UNQUANTIZED: &str = "gguf/BF16.gguf";

/// An engine for every format of weights, and one with an f16 KV cache.
pub fn all_formats(device: Device) -> Vec<Engine> {
    let mut engines = Vec::new();
    for name in QUANTIZED_FILES.into_iter().chain(PACKED) {
        engines.push(open_with(name, |options| options.load.device = device));
    }
    for format in [Quantize::Q8, Quantize::Q4] {
        let options = options(|_| {}).with_device(device).with_quantize(format);
        engines.push(Engine::open("random:tiny-qwen3.5-moe", &options).unwrap());
    }
    engines.push(open_with(TRAINED, |options| {
        options.load.device = device;
        options.load.key_values = KeyValueType::F16;
    }));
    engines
}

#[test]
fn a_gguf_of_each_family_equals_its_source() {
    let text = "It's 12 <think>lamps</think>, cafe\u{301}!\n\n 🦀<|im_end|>";
    let chat = Chat::new([Message::new("user", text)]);
    let requests = [
        GenerateRequest::prompt(text).with_max_tokens(4),
        GenerateRequest::chat(chat).with_max_tokens(4),
    ];
    // These show that the file's tokenizer and chat template were read too.
    let prompt_lengths_and_texts = |engine: &Engine| {
        let results = engine.generate(&requests, &GenerateOptions::default());
        let summary = |completion: Completion| (completion.prompt_tokens, completion.text);
        Vec::from_iter(results.into_iter().map(|result| result.map(summary)))
    };
    for name in ["llama", "qwen2", "qwen3.5-moe", "qwen3"] {
        let gguf = open_in_f32(format!("gguf/{name}.gguf"), |_| {});
        let source = open_in_f32(name, |_| {});
        assert_matches(&gguf, name);
        assert_eq!(
            prompt_lengths_and_texts(&gguf),
            prompt_lengths_and_texts(&source),
            "{name}"
        );
    }
    assert_matches(&open_in_f32("gguf/sparse.gguf", |_| {}), "gguf");
}

#[test]
fn quantized_models_stay_near_their_references_in_less_memory() {
    // MLX does not round activations, so only our f32 precision matches it closely.
    let expected = Expected::of("mlx");
    assert_matches(&open_in_f32("mlx", |_| {}), "mlx");
    let error = expected.mean_error(&open("mlx"));
    assert!(error < 0.08, "{error}");

    let source = open(UNQUANTIZED);
    let assert_near_source = |engine: Engine, max_error: f32, max_size_percent: usize| {
        let found = token_log_probs(&engine, &expected.tokens);
        let error = mean_difference(&found, &token_log_probs(&source, &expected.tokens));
        assert!(error > 0.0 && error < max_error, "{error}");
        let bytes = engine.checkpoint().weight_bytes();
        let source_bytes = source.checkpoint().weight_bytes();
        assert!(
            100 * bytes <= max_size_percent * source_bytes,
            "{bytes} of {source_bytes}"
        );
    };
    let with_kv = |kv| open_with(UNQUANTIZED, |options| options.load.key_values = kv);
    let quantized = |format| open_with(UNQUANTIZED, |options| options.load.quantize = Some(format));
    assert_near_source(with_kv(KeyValueType::F32), 0.002, 100);
    assert_near_source(with_kv(KeyValueType::F16), 0.002, 100);
    assert_near_source(with_kv(KeyValueType::Q8), 0.03, 100);
    assert_near_source(quantized(Quantize::Q8), 0.05, 55);
    assert_near_source(quantized(Quantize::Q4), 0.5, 35);
    assert_near_source(open("gguf/Q5_K_M.gguf"), 0.3, 44);
}

/// The `qwen3` fixture with wide random MLPs. In a few channels the activation is `factor` times
/// larger, and the column that reads it is that much smaller, so the model computes the same.
fn copy_with_outlier_channels(factor: f32) -> TempDir {
    const MLP_WIDTH: usize = 256;
    const OUTLIER_SPACING: usize = 64;
    let folder = copy_with_config("qwen3", "intermediate_size", &json!(MLP_WIDTH));
    let path = folder.path().join("model.safetensors");
    let mut tensors = read_tensors(&path);
    let mut random = Stream::new(1);
    for (name, tensor) in &mut tensors {
        if !name.contains(".mlp.") {
            continue;
        }
        let is_down = name.contains("down_proj");
        let channel_axis = if is_down { 1 } else { 0 };
        let outlier_scale = if is_down {
            1.0 / factor
        } else if name.contains("up_proj") {
            factor
        } else {
            1.0
        };
        tensor.shape[channel_axis] = MLP_WIDTH;
        tensor.values.clear();
        for row in 0..tensor.shape[0] {
            for column in 0..tensor.shape[1] {
                let channel = if is_down { column } else { row };
                let mut weight = (random.below(2001) as f32 - 1000.0) / 5000.0;
                if channel % OUTLIER_SPACING == 0 {
                    weight *= outlier_scale;
                }
                tensor.values.push(weight);
            }
        }
    }
    write_tensors(&path, &tensors);
    folder
}

/// Real models meet their largest activations with columns of very small weights.
#[test]
fn moving_a_factor_from_a_column_to_its_activation_costs_the_rotated_forms_little() {
    let tokens = Stream::new(0).tokens(100, 300);
    let log_probs = |folder: &TempDir, format: Option<Quantize>| {
        let engine = open_with(folder, |options| options.load.quantize = format);
        token_log_probs(&engine, &tokens)
    };
    let even = copy_with_outlier_channels(1.0);
    let with_outliers = copy_with_outlier_channels(32.0);
    for format in [Quantize::Q8, Quantize::Q4] {
        let error_of =
            |folder| mean_difference(&log_probs(folder, Some(format)), &log_probs(folder, None));
        let usual_error = error_of(&even);
        let error = error_of(&with_outliers);
        assert!(usual_error > 0.0);
        assert!(error < 1.3 * usual_error, "{error} against {usual_error}");
    }
}

#[test]
fn a_weight_that_is_not_finite_is_not_quantized() {
    let mut bytes = fs::read(fixture(UNQUANTIZED)).unwrap();
    // These bytes are NaN in any float type, and lie among the weights.
    let middle = bytes.len() / 2;
    bytes[middle..middle + 8].fill(0xff);
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("model.gguf");
    fs::write(&path, bytes).unwrap();
    let opened = try_open(path, |options| options.load.quantize = Some(Quantize::Q4));
    assert_fails_with(opened, "a weight is not finite");
}

#[test]
fn every_form_conforms_and_speculates_bit_for_bit() {
    let mut random = Stream::new(0);
    let requests = random_requests();
    for engine in all_formats(Device::Cpu) {
        for seed in 0..2 {
            conformance::check(engine.model(), seed).unwrap();
        }
        let plain = generate_plainly(&engine, &requests);
        let varied = with_random_limits(&engine, &mut random);
        let drafted = generate(&varied, &requests, &speculating(Speculate::Forced, 4));
        assert_eq!(drafted, plain);
    }
}

#[test]
fn a_cut_or_corrupted_gguf_never_panics() {
    const FIRST_TENSOR: &str = "output_norm.weight";
    let whole = fs::read(fixture("gguf/Q4_K_M.gguf")).unwrap();
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("model.gguf");
    let load_error = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        let loaded = open_checkpoint(&path).and_then(|checkpoint| checkpoint.load());
        loaded.err()
    };
    let offset_of = |text: &str| find_text(&whole, text).unwrap();

    // The header has the settings, a long list of tokens, and then the tensors' descriptions.
    let settings_end = offset_of("tokenizer.ggml.tokens") + 60;
    let tensors_start = offset_of(FIRST_TENSOR);
    let header_end = tensors_start + 1300;
    // The last 32 bytes may be padding.
    let lengths = prop_oneof![0..header_end, 0..whole.len() - 32];
    let offsets = prop_oneof![0..settings_end, tensors_start..header_end];
    let bytes = prop_oneof![any::<u8>(), Just(u8::MAX)];
    proptest!(seeded(400), |(length in lengths, offset in offsets, byte in bytes)| {
        prop_assert_eq!(load_error(&whole[..length]).unwrap().kind(), ErrorKind::Checkpoint);
        let mut corrupted = whole.clone();
        corrupted[offset] = byte;
        // A panic while loading is caught, and has this kind.
        prop_assert!(load_error(&corrupted).is_none_or(|error| error.kind() != ErrorKind::Device));
    });

    let refusal_with = |offset: usize, bytes: &[u8]| {
        let mut changed = whole.clone();
        changed[offset..][..bytes.len()].copy_from_slice(bytes);
        let message = load_error(&changed).unwrap().to_string();
        message.replace(path_text(&path), "FILE")
    };
    let magic = 0;
    let version = 4;
    let tensor_count = 8;
    // A vector's name is followed by its rank and its length.
    let tensor_type = tensors_start + FIRST_TENSOR.len() + size_of::<u32>() + size_of::<u64>();
    let messages = [
        refusal_with(magic, b"GGML"),
        refusal_with(version, &[9]),
        refusal_with(tensor_count, &u64::MAX.to_le_bytes()),
        refusal_with(offset_of("qwen3"), b"gemma"),
        refusal_with(offset_of("gpt2"), b"bert"),
        refusal_with(tensor_type, &[19]),
    ];
    insta::assert_snapshot!(messages.join("\n"));
}
