//! GGUF and MLX files from their own converters, `--quantize` and `--kv`.

use std::fs;

use furcate_core::random::Stream;
use furcate_core::{Model, Token, conformance};
use furcate_engine::{
    Checkpoint, Device, Engine, ErrorKind, GenerateRequest, KeyValueType, Precision, Quantize,
    Speculate,
};
use proptest::prelude::*;
use tempfile::TempDir;

use crate::batching::{generate, generation_requests, varied};
use crate::reference::assert_matches;
use crate::speculation::speculating;
use crate::support::*;

const FILES: [&str; 6] = [
    "gguf/Q4_0.gguf",
    "gguf/Q4_1.gguf",
    "gguf/Q4_K_M.gguf",
    "gguf/Q5_K_M.gguf",
    "formats/types-00001-of-00002.gguf",
    "mlx",
];

/// Every weight form, and keys and values in f16.
pub fn all_forms(device: Device) -> Vec<Engine> {
    let files = FILES.into_iter().chain(crate::formats::PACKED);
    let files = files.map(|name| open_with(name, |options| options.load.device = device));
    let rounded = [Quantize::Q8, Quantize::Q4].map(|form| {
        let options =
            options(|options| (options.load.device, options.load.quantize) = (device, Some(form)));
        Engine::open("random:tiny-qwen3.5-moe", &options).unwrap()
    });
    let half = open_with("qwen3.5-mtp", |options| {
        (options.load.device, options.load.key_values) = (device, KeyValueType::F16)
    });
    files.chain(rounded).chain([half]).collect()
}

#[test]
fn a_gguf_of_each_family_equals_its_source() {
    for name in ["llama", "qwen2", "qwen3.5-moe", "qwen3"] {
        let (file, folder) = (
            open_in_f32(&format!("gguf/{name}.gguf"), |_| {}),
            open_in_f32(name, |_| {}),
        );
        assert_matches(&file, name);
        let text = "It's 12 <think>lamps</think>, cafe\u{301}!\n\n 🦀<|im_end|>";
        let chat = furcate_engine::Chat::new([furcate_engine::Message::new("user", text)]);
        let requests =
            [GenerateRequest::prompt(text), GenerateRequest::chat(chat)].map(|mut request| {
                request.stop.max_tokens = 4;
                request
            });
        let [file, folder] = [file, folder].map(|engine| {
            Vec::from_iter(
                engine
                    .generate(&requests, &Default::default())
                    .into_iter()
                    .map(|done| done.map(|done| (done.prompt_tokens, done.text))),
            )
        });
        assert_eq!(file, folder, "{name}");
    }
    assert_matches(&open_in_f32("gguf/sparse.gguf", |_| {}), "gguf");
}

#[test]
fn quantized_models_stay_near_their_references_in_less_memory() {
    let expected = read_json(fixture("mlx/expected.json"));
    let tokens: Vec<Token> = list(&expected["tokens"]);
    // MLX does not round activations.
    assert_matches(&open_in_f32("mlx", |_| {}), "mlx");
    let gap = mean_gap(&following(&open("mlx"), &tokens), &list(&expected["next"]));
    assert!(gap < 0.08, "{gap}");

    let whole = open("gguf/BF16.gguf");
    let rounded = |form| {
        open_with("gguf/BF16.gguf", |options| {
            options.load.quantize = Some(form)
        })
    };
    let with_cache = |kind| open_with("gguf/BF16.gguf", |options| options.load.key_values = kind);
    let token_bytes = |engine: &Engine| engine.model().info().state_token_bytes;
    let in_f32 = token_bytes(&with_cache(KeyValueType::F32));
    assert_eq!(2 * token_bytes(&with_cache(KeyValueType::F16)), in_f32);
    assert!(100 * token_bytes(&whole) <= 54 * in_f32);
    assert!(100 * token_bytes(&with_cache(KeyValueType::Q8)) <= 29 * in_f32);
    let cases = [
        (with_cache(KeyValueType::F32), 0.002, 100),
        (with_cache(KeyValueType::F16), 0.002, 100),
        (with_cache(KeyValueType::Q8), 0.03, 100),
        (rounded(Quantize::Q8), 0.05, 55),
        (rounded(Quantize::Q4), 0.5, 35),
        (open("gguf/Q5_K_M.gguf"), 0.3, 44),
    ];
    for (engine, most_gap, percent) in cases {
        let gap = mean_gap(&following(&engine, &tokens), &following(&whole, &tokens));
        assert!(gap > 0.0 && gap < most_gap, "{gap}");
        assert!(
            100 * engine.checkpoint().weight_bytes() <= percent * whole.checkpoint().weight_bytes(),
            "{percent}"
        );
    }
}

#[test]
fn the_kv_cache_has_16_bits_unless_the_precision_or_its_own_setting_says_otherwise() {
    let cases = [
        (
            Precision::Int16Int8,
            KeyValueType::Auto,
            KeyValueType::Int16,
        ),
        (Precision::F32Int8, KeyValueType::Auto, KeyValueType::F16),
        (Precision::F32, KeyValueType::Auto, KeyValueType::F32),
        (Precision::F32, KeyValueType::Q8, KeyValueType::Q8),
    ];
    for (precision, asked, expected) in cases {
        let engine = open_with("qwen3", |options| {
            options.load.precision = precision;
            options.load.key_values = asked;
        });
        assert_eq!(
            engine.checkpoint().key_values(),
            expected,
            "{precision}, {asked}"
        );
    }
}

#[test]
fn a_large_bias_of_the_keys_costs_the_kv_cache_little() {
    const HEAD_SIZE: usize = 14;
    let folder = copy("qwen2");
    // The last pair of dimensions then turns as slowly as Qwen2's last ones do.
    set(
        &folder.path().join("config.json"),
        "rope_theta",
        &1e7.into(),
    );
    let name = "model.layers.0.self_attn.k_proj.bias";
    let index = read_json(folder.path().join("model.safetensors.index.json"));
    let path = folder
        .path()
        .join(index["weight_map"][name].as_str().unwrap());
    let mut tensors = read_tensors(&path);
    let (_, bias) = tensors.get_mut(name).unwrap();
    bias[HEAD_SIZE / 2 - 1] = 400.0;
    bias[HEAD_SIZE - 1] = -300.0;
    write_tensors(&path, &tensors);

    let tokens = Stream::new(0).tokens(300, 300);
    let log_probs = |key_values| {
        let engine = open_in_f32(folder.path().to_str().unwrap(), |options| {
            options.load.key_values = key_values
        });
        following(&engine, &tokens)
    };
    let exact = log_probs(KeyValueType::F32);
    let gaps = [KeyValueType::Int16, KeyValueType::F16, KeyValueType::Q8]
        .map(|kind| mean_gap(&log_probs(kind), &exact));
    assert!(
        gaps[0] < 1e-3 && gaps[1] < 3e-3 && gaps[2] < 5e-2,
        "{gaps:?}"
    );
}

/// Real models meet their largest activations with columns of very small weights.
#[test]
fn moving_a_factor_from_a_column_to_its_activation_costs_the_rotated_forms_little() {
    const WIDTH: usize = 256;
    const FACTOR: f32 = 32.0;
    let folder = copy("qwen3");
    set(
        &folder.path().join("config.json"),
        "intermediate_size",
        &WIDTH.into(),
    );
    let path = folder.path().join("model.safetensors");
    let tokens = Stream::new(0).tokens(100, 300);
    let gaps = |factor: f32| {
        let mut tensors = read_tensors(&fixture("qwen3/model.safetensors"));
        let mut random = Stream::new(1);
        for (name, (shape, values)) in tensors
            .iter_mut()
            .filter(|(name, _)| name.contains(".mlp."))
        {
            let is_down = name.contains("down_proj");
            shape[usize::from(is_down)] = WIDTH;
            let weight = |index: usize| {
                let channel = if is_down {
                    index % WIDTH
                } else {
                    index / shape[1]
                };
                let size = match channel % 64 {
                    0 if is_down => 1.0 / factor,
                    0 if name.contains("up_proj") => factor,
                    _ => 1.0,
                };
                (random.below(2001) as f32 - 1000.0) / 5000.0 * size
            };
            *values = (0..shape[0] * shape[1]).map(weight).collect();
        }
        write_tensors(&path, &tensors);
        let log_probs = |form| {
            let engine = open_with(folder.path().to_str().unwrap(), |options| {
                options.load.quantize = form
            });
            following(&engine, &tokens)
        };
        [Quantize::Q8, Quantize::Q4].map(|form| mean_gap(&log_probs(Some(form)), &log_probs(None)))
    };
    for (plain, moved) in gaps(1.0).into_iter().zip(gaps(FACTOR)) {
        assert!(plain > 0.0 && moved < 1.3 * plain, "{plain}, {moved}");
    }
}

#[test]
fn a_weight_that_is_not_finite_is_not_quantized() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("model.gguf");
    let mut bytes = fs::read(fixture("gguf/BF16.gguf")).unwrap();
    // These are NaN in any float, and lie among the weights.
    let middle = bytes.len() / 2;
    bytes[middle..middle + 8].fill(0xff);
    fs::write(&path, bytes).unwrap();
    let options = options(|options| options.load.quantize = Some(Quantize::Q4));
    let error = Engine::open(path.to_str().unwrap(), &options).unwrap_err();
    assert!(
        error.to_string().contains("a weight is not finite"),
        "{error}"
    );
}

#[test]
fn every_form_conforms_and_speculates_bit_for_bit() {
    let (mut random, requests) = (Stream::new(0), generation_requests());
    for engine in all_forms(Device::Cpu) {
        (0..2).for_each(|seed| conformance::check(engine.model(), seed).unwrap());
        let plain = generate(
            &engine.without_cache(),
            &requests,
            &speculating(Speculate::Off, 0),
        );
        assert_eq!(
            generate(
                &varied(&engine, &mut random),
                &requests,
                &speculating(Speculate::Forced, 4)
            ),
            plain
        );
    }
}

#[test]
fn a_cut_or_corrupted_gguf_never_panics() {
    let (folder, whole) = (
        TempDir::new().unwrap(),
        fs::read(fixture("gguf/Q4_K_M.gguf")).unwrap(),
    );
    let path = folder.path().join("model.gguf");
    let opens = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        Checkpoint::open(path.to_str().unwrap(), &options(|_| {}).load)
            .and_then(|checkpoint| checkpoint.load())
    };
    let find = |text: &[u8]| {
        whole
            .windows(text.len())
            .position(|window| window == text)
            .unwrap()
    };
    let (tokens, tensors) = (find(b"tokenizer.ggml.tokens"), find(b"output_norm.weight"));
    let places = prop_oneof![0..tokens + 60, tensors..tensors + 1300];
    proptest!(seeded(400), |(cut in prop_oneof![0..tensors + 1300, 0..whole.len() - 32], at in places, byte in prop_oneof![any::<u8>(), Just(255)])| {
        prop_assert_eq!(opens(&whole[..cut]).unwrap_err().kind(), ErrorKind::Checkpoint);
        let mut corrupted = whole.clone();
        corrupted[at] = byte;
        prop_assert!(opens(&corrupted).err().is_none_or(|error| error.kind() != ErrorKind::Device));
    });

    let changes: [(usize, &[u8]); 6] = [
        (0, b"GGML"),
        (4, &[9]),
        (8, &[255; 8]),
        (find(b"qwen3"), b"gemma"),
        (find(b"gpt2"), b"bert"),
        (tensors + 18 + 4 + 8, &[19]),
    ];
    let messages = changes.map(|(at, bytes)| {
        let changed = [&whole[..at], bytes, &whole[at + bytes.len()..]].concat();
        opens(&changed)
            .unwrap_err()
            .to_string()
            .replace(path.to_str().unwrap(), "FILE")
    });
    insta::assert_snapshot!(messages.join("\n"));
}
