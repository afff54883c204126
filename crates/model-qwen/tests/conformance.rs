//! The exactness contract for each precision and weight form, on any number of threads. It is
//! here, and not among the other integration tests, so that it builds quickly for an emulator.

use furcate_core::random::Stream;
use furcate_core::{Forest, Model, Read, conformance};
use furcate_model_qwen::{
    Checkpoint, Device, KeyValueType, LoadOptions, Precision, Quantize, Qwen,
};

fn fixture(name: &str) -> String {
    format!("{}/../../tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// The logits after a prompt, and after one step of decoding.
fn logits(model: &Qwen) -> Vec<f32> {
    let mut state = model.empty_state();
    let mut logits = Vec::new();
    for tokens in Stream::new(0).tokens(20, 256).chunks(19) {
        let mut forest = Forest::new();
        let root = forest.root(state);
        let end = forest.extend(root, tokens);
        let read = forest.read_last(end, Read::Logits);
        let kept = forest.keep(end);
        let mut output = model.forward(forest).unwrap();
        logits.extend(&output.reading(read).values);
        state = output.take_state(kept);
    }
    logits
}

/// Each precision must conform and give the bits of one thread. The three must give `distinct`
/// different results.
fn assert_exact(name: &str, threads: usize, change: impl Fn(&mut LoadOptions), distinct: usize) {
    let mut results = Vec::new();
    for precision in [Precision::F32, Precision::F32Int8, Precision::Int16Int8] {
        let [on_one_thread, model] = [1, threads].map(|threads| {
            let mut options = LoadOptions::default();
            options.device = Device::Cpu;
            options.precision = precision;
            options.threads = Some(threads);
            // By default the KV cache's type follows the precision, and that alone would make
            // every precision differ.
            options.key_values = KeyValueType::Int16;
            change(&mut options);
            Checkpoint::open(name, &options).unwrap().load().unwrap()
        });
        conformance::check(&model, threads as u64)
            .unwrap_or_else(|error| panic!("{name}, {precision}: {error}"));
        let found = logits(&model);
        assert!(found == logits(&on_one_thread), "{name}, {precision}");
        results.push(found);
    }
    results.dedup();
    assert_eq!(results.len(), distinct, "{name}");
}

fn assert_every_form_is_exact(threads: usize) {
    for name in [
        "qwen3.5-moe",
        "qwen4-moe",
        "gguf/Q4_0.gguf",
        "gguf/Q4_1.gguf",
        "gguf/Q4_K_M.gguf",
        "gguf/Q5_K_M.gguf",
        "mlx",
    ] {
        assert_exact(&fixture(name), threads, |_| {}, 2);
    }
    for key_values in [KeyValueType::F32, KeyValueType::F16, KeyValueType::Q8] {
        assert_exact(
            &fixture("qwen2"),
            threads,
            |options| options.key_values = key_values,
            2,
        );
    }
    assert_exact(
        &fixture("qwen4"),
        threads,
        |options| options.key_values = KeyValueType::Q8,
        2,
    );
    for form in [Quantize::Q8, Quantize::Q4] {
        assert_exact(
            &fixture("gguf/BF16.gguf"),
            threads,
            |options| options.quantize = Some(form),
            2,
        );
    }
    // Routers and gates stay 16-bit, so all three precisions differ.
    assert_exact(
        "random:tiny-qwen3.5-moe",
        threads,
        |options| options.quantize = Some(Quantize::Q8),
        3,
    );
}

#[test]
fn every_form_is_exact_on_1_thread() {
    assert_every_form_is_exact(1);
}

#[test]
fn every_form_is_exact_on_2_threads() {
    assert_every_form_is_exact(2);
}

#[test]
fn every_form_is_exact_on_3_threads() {
    assert_every_form_is_exact(3);
}

#[test]
fn every_form_is_exact_on_64_threads() {
    assert_every_form_is_exact(64);
}
