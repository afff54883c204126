use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use furcate_core::{Cursor, Token, Trie};
use furcate_engine::{
    Decider, DecisionBatch, Device, Engine, EngineOptions, Precision, Reply, Request, Result,
    Strategy,
};
use furcate_kernels::WeightType;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;
use tempfile::TempDir;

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
/// Each model with its adapter.
pub const ADAPTED: [(&str, &str); 2] = [("qwen2", "qwen2-lora"), ("qwen3.5", "qwen3.5-lora")];

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("fixtures")
        .join(name)
}

/// A file among other people's configs, templates and tasks.
pub fn reference(name: &str) -> PathBuf {
    let folder = std::env::var_os("FURCATE_REFERENCE_DIR");
    Path::new(&folder.expect("this test needs FURCATE_REFERENCE_DIR")).join(name)
}

pub fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

pub fn list<T: std::str::FromStr<Err: std::fmt::Debug>>(numbers: &Value) -> Vec<T> {
    numbers
        .as_array()
        .unwrap()
        .iter()
        .map(|number| number.to_string().parse().unwrap())
        .collect()
}

pub fn options(change: impl FnOnce(&mut EngineOptions)) -> EngineOptions {
    let mut options = EngineOptions::default();
    (options.load.device, options.load.threads) = (Device::Cpu, Some(2));
    change(&mut options);
    options
}

pub fn open_with(name: &str, change: impl FnOnce(&mut EngineOptions)) -> Engine {
    Engine::open(fixture(name).to_str().unwrap(), &options(change)).unwrap()
}

pub fn open(name: &str) -> Engine {
    open_with(name, |_| {})
}

/// With f32 activations, as the references were computed.
pub fn open_in_f32(name: &str, change: impl FnOnce(&mut EngineOptions)) -> Engine {
    open_with(name, |options| {
        options.load.precision = Precision::F32;
        change(options);
    })
}

/// A copy of a fixture, to damage.
pub fn copy(name: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    let entries = fs::read_dir(fixture(name))
        .unwrap()
        .map(|entry| entry.unwrap());
    for entry in entries.filter(|entry| entry.path().is_file()) {
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    folder
}

/// Changes one field of a JSON file.
pub fn set(path: &Path, key: &str, value: &Value) {
    let mut json = read_json(path);
    json[key] = value.clone();
    fs::write(path, json.to_string()).unwrap();
}

/// The log-probability of each token after the first.
pub fn following(engine: &Engine, tokens: &[Token]) -> Vec<f32> {
    let mut trie = Trie::new();
    let start = trie.extend(Cursor::START, &tokens[..1]);
    trie.score(start, &tokens[1..]);
    engine.evaluate(trie, Strategy::Shared).unwrap().values
}

#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32], what: &str) {
    assert_eq!(found.len(), expected.len(), "{what}");
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(
            (found - expected).abs() < 1e-3,
            "{what}, value {index}: {found} is not {expected}"
        );
    }
}

pub fn mean_gap(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).sum::<f32>() / a.len() as f32
}

pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}

/// The shape and the values of each tensor, by its name.
pub type Tensors = BTreeMap<String, (Vec<usize>, Vec<f32>)>;

pub fn write_tensors(path: &Path, tensors: &Tensors) {
    let bytes = tensors.values().map(|(_, values)| {
        values
            .iter()
            .flat_map(|value| value.to_le_bytes())
            .collect()
    });
    let bytes: Vec<Vec<u8>> = bytes.collect();
    let views = tensors
        .iter()
        .zip(&bytes)
        .map(|((name, (shape, _)), bytes)| {
            (
                name,
                TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap(),
            )
        });
    safetensors::serialize_to_file(views, None, path).unwrap();
}

pub fn read_tensors(path: &Path) -> Tensors {
    let file = fs::read(path).unwrap();
    let tensors = SafeTensors::deserialize(&file)
        .unwrap()
        .tensors()
        .into_iter();
    let widened = tensors.map(|(name, tensor)| {
        let weight_type = match tensor.dtype() {
            Dtype::BF16 => WeightType::Bf16,
            Dtype::F16 => WeightType::F16,
            _ => WeightType::F32,
        };
        (
            name,
            (tensor.shape().to_vec(), weight_type.widen(tensor.data(), 1)),
        )
    });
    widened.collect()
}

/// Answers `requests` as one batch.
pub fn decide_all(
    engine: &Engine,
    decider: &Decider,
    requests: &[Request],
    strategy: Strategy,
) -> Vec<Result<Reply>> {
    let batch = DecisionBatch::new(decider.clone(), requests.to_vec()).with_strategy(strategy);
    futures_lite::future::block_on(batch.run(engine.handle()))
}
