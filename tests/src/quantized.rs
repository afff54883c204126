//! GGUF and MLX files from their own converters, `--quantize` and `--kv`.

use std::fs;

use furcate_core::random::Stream;
use furcate_core::{Model, Token, conformance};
use furcate_engine::{
    Checkpoint, Device, Engine, ErrorKind, GenerateRequest, KeyValueType, Quantize, Speculate,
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
        let (file, folder) =
            (open_in_f32(&format!("gguf/{name}.gguf"), |_| {}), open_in_f32(name, |_| {}));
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
    let rounded = |form| open_with("gguf/BF16.gguf", |options| options.load.quantize = Some(form));
    let half = open_with("gguf/BF16.gguf", |options| options.load.key_values = KeyValueType::F16);
    assert_eq!(2 * half.model().info().state_token_bytes, whole.model().info().state_token_bytes);
    let cases = [
        (half, 0.002, 100),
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
fn every_form_conforms_and_speculates_bit_for_bit() {
    let (mut random, requests) = (Stream::new(0), generation_requests());
    for engine in all_forms(Device::Cpu) {
        (0..2).for_each(|seed| conformance::check(engine.model(), seed).unwrap());
        let plain = generate(&engine.without_cache(), &requests, &speculating(Speculate::Off, 0));
        assert_eq!(
            generate(&varied(&engine, &mut random), &requests, &speculating(Speculate::Forced, 4)),
            plain
        );
    }
}

#[test]
fn a_cut_or_corrupted_gguf_never_panics() {
    let (folder, whole) = (TempDir::new().unwrap(), fs::read(fixture("gguf/Q4_K_M.gguf")).unwrap());
    let path = folder.path().join("model.gguf");
    let opens = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        Checkpoint::open(path.to_str().unwrap(), &options(|_| {}).load)
            .and_then(|checkpoint| checkpoint.load())
    };
    let find = |text: &[u8]| whole.windows(text.len()).position(|window| window == text).unwrap();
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
        opens(&changed).unwrap_err().to_string().replace(path.to_str().unwrap(), "FILE")
    });
    insta::assert_snapshot!(messages.join("\n"));
}
