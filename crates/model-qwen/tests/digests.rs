//! A digest of the log-probabilities for each precision, weight form and type of KV cache. Every
//! instruction set must give it, on every architecture. A change to one is a change to users' bits.

use furcate_core::random::{Stream, mix};
use furcate_core::{Forest, Model, Read, Token};
use furcate_kernels::InstructionSet;
use furcate_model_qwen::{
    Checkpoint, Device, KeyValueType, LoadOptions, Precision, Quantize, Qwen,
};

const PRECISIONS: [Precision; 3] = [Precision::F32, Precision::F32Int8, Precision::Int16Int8];
/// Enough rows for AMX's tiles.
const SHORT_PROMPT: usize = 20;
/// Past attention's first chunk.
const LONG_PROMPT: usize = 259;

/// Hashes the bits after a prompt's last tokens, and after one step of decoding.
fn digest(model: &Qwen, prompt_tokens: usize) -> u64 {
    let all_tokens = Read::LogProbs((0..model.info().vocab_size as Token).collect());
    let mut state = model.empty_state();
    let mut digest = 0;
    for tokens in Stream::new(0)
        .tokens(prompt_tokens + 1, 256)
        .chunks(prompt_tokens)
    {
        let mut forest = Forest::new();
        let root = forest.root(state);
        let end = forest.extend(root, tokens);
        let rows = tokens.len().saturating_sub(SHORT_PROMPT)..tokens.len();
        let reads = Vec::from_iter(rows.map(|row| forest.read(end, row, all_tokens.clone())));
        let kept = forest.keep(end);
        let mut output = model.forward(forest).unwrap();
        for read in reads {
            for value in &output.reading(read).values {
                digest = mix(digest, value.to_bits().into());
            }
        }
        state = output.take_state(kept);
    }
    digest
}

/// The digest that all instruction sets give.
fn agreed_digest(fixture: &str, prompt_tokens: usize, change: impl Fn(&mut LoadOptions)) -> String {
    let path = format!(
        "{}/../../tests/fixtures/{fixture}",
        env!("CARGO_MANIFEST_DIR")
    );
    let mut digests = Vec::new();
    for instructions in InstructionSet::all() {
        let mut options = LoadOptions::default();
        options.device = Device::Cpu;
        options.threads = Some(1);
        options.instruction_set = Some(instructions.id().to_owned());
        change(&mut options);
        let checkpoint = Checkpoint::open(&path, &options).unwrap();
        assert_eq!(checkpoint.instruction_set(), instructions.name());
        let model = checkpoint.load().unwrap();
        digests.push((instructions.id(), digest(&model, prompt_tokens)));
    }
    let (_, first) = digests[0];
    assert!(
        digests.iter().all(|&(_, digest)| digest == first),
        "{fixture}: {digests:x?}"
    );
    format!("{first:016x}")
}

#[test]
fn each_weight_form_has_its_pinned_digest_at_each_precision() {
    let forms = [
        ("gguf/BF16.gguf", None),
        ("gguf/BF16.gguf", Some(Quantize::Q8)),
        ("gguf/BF16.gguf", Some(Quantize::Q4)),
        ("gguf/Q4_0.gguf", None),
        ("gguf/Q4_1.gguf", None),
        ("gguf/Q4_K_M.gguf", None),
        ("gguf/Q5_K_M.gguf", None),
        ("formats/types-00001-of-00002.gguf", None),
        ("formats/awq", None),
        ("formats/gptq", None),
        ("formats/fp8", None),
        ("mlx", None),
        ("llama", None),
        ("qwen3.5-moe", None),
        ("qwen3.5-moe", Some(Quantize::Q8)),
        ("qwen4-moe", None),
    ];
    let mut lines = Vec::new();
    for (fixture, quantize) in forms {
        for precision in PRECISIONS {
            let digest = agreed_digest(fixture, SHORT_PROMPT, |options| {
                options.precision = precision;
                options.quantize = quantize;
            });
            let rounded = quantize
                .map(|form| format!(" as {form}"))
                .unwrap_or_default();
            lines.push(format!("{digest} {fixture}{rounded}, {precision}"));
        }
    }
    insta::assert_snapshot!(lines.join("\n"));
}

#[test]
fn each_type_of_kv_cache_has_its_pinned_digest() {
    let types = [
        KeyValueType::F32,
        KeyValueType::F16,
        KeyValueType::Int16,
        KeyValueType::Q8,
    ];
    let mut lines = Vec::new();
    // Qwen4's attention has an indexer, and kernels of its own.
    for (fixture, prompt_tokens) in [
        ("qwen2", LONG_PROMPT),
        ("gguf/Q4_0.gguf", 35),
        ("qwen4", 35),
    ] {
        for key_values in types {
            let digest = agreed_digest(fixture, prompt_tokens, |options| {
                options.precision = Precision::Int16Int8;
                options.key_values = key_values;
            });
            lines.push(format!("{digest} {fixture}, {key_values}"));
        }
    }
    insta::assert_snapshot!(lines.join("\n"));
}
