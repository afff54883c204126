//! The tiny checkpoints, and engines that run them.

use std::path::Path;

use furcate_core::Result;
use furcate_engine::{Checkpoint, Device, Engine, EngineOptions, Precision};

use super::files::{fixture, path_text};

/// One fixture for each architecture.
pub const FAMILIES: [&str; 9] = [
    "llama",
    "qwen2",
    "qwen3",
    "qwen3-moe",
    "qwen3-next",
    "qwen3.5",
    "qwen3.5-moe",
    "qwen4",
    "qwen4-moe",
];

/// The safetensors fixtures whose weights are quantized.
pub const PACKED: [&str; 4] = [
    "formats/awq",
    "formats/gptq",
    "formats/fp8",
    "formats/compressed-tensors",
];

/// The one fixture that was trained, together with its MTP head. It knows a small grammar.
pub const TRAINED: &str = "qwen3.5-mtp";

/// Every fixture has the token ids below this one.
pub const SHARED_VOCAB_SIZE: usize = 357;

/// Options for two CPU threads, as `change` then alters them.
pub fn options(change: impl FnOnce(&mut EngineOptions)) -> EngineOptions {
    let mut options = EngineOptions::default()
        .with_device(Device::Cpu)
        .with_threads(2);
    change(&mut options);
    options
}

/// Opens a fixture by its name, or any other checkpoint by its absolute path.
pub fn try_open(
    model: impl AsRef<Path>,
    change: impl FnOnce(&mut EngineOptions),
) -> Result<Engine> {
    Engine::open(path_text(&fixture("").join(model)), &options(change))
}

pub fn open_with(model: impl AsRef<Path>, change: impl FnOnce(&mut EngineOptions)) -> Engine {
    try_open(model, change).unwrap()
}

pub fn open(model: impl AsRef<Path>) -> Engine {
    open_with(model, |_| {})
}

/// Opens a model with f32 activations, as the references were computed.
pub fn open_in_f32(model: impl AsRef<Path>, change: impl FnOnce(&mut EngineOptions)) -> Engine {
    open_with(model, |options| {
        options.load.precision = Precision::F32;
        change(options);
    })
}

/// The `qwen3.5` fixture with its LoRA adapter.
pub fn open_with_lora() -> Engine {
    open_with("qwen3.5", |options| {
        options.load.adapter = Some(fixture("qwen3.5-lora"));
    })
}

/// Reads a checkpoint's headers, and loads no weight.
pub fn open_checkpoint(path: &Path) -> Result<Checkpoint> {
    Checkpoint::open(path_text(path), &options(|_| {}).load)
}

/// The same model, with at most `tokens` tokens in a forward pass.
pub fn with_pass_tokens(engine: &Engine, tokens: usize) -> Engine {
    engine.with_limits(|limits| limits.pass_tokens = tokens)
}

/// The message with which a model is refused. The adapter's folder, or else the model's, reads `DIR`.
pub fn refusal(model: &Path, adapter: Option<&Path>) -> String {
    let options = options(|options| options.load.adapter = adapter.map(Path::to_owned));
    let error = Engine::open(path_text(model), &options).unwrap_err();
    let folder = path_text(adapter.unwrap_or(model));
    error.to_string().replace(folder, "DIR").replace('\\', "/")
}
