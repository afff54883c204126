//! The tiny embedders and rerankers, and random adapters.

use std::fs;
use std::path::Path;

use furcate_core::random::Stream;
use serde_json::json;
use tempfile::TempDir;

use super::files::{entries, fixture};
use super::tensors::{Tensor, Tensors, read_tensors, write_tensors};

/// A copy of the fixture `retrieval/{base}`, with the files of `retrieval/{variant}` laid over it.
pub fn retrieval_variant(base: &str, variant: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    for name in [base, variant] {
        copy_tree(&fixture("retrieval").join(name), folder.path());
    }
    folder
}

pub fn copy_tree(source: &Path, destination: &Path) {
    fs::create_dir_all(destination).unwrap();
    for path in entries(source) {
        let copy = destination.join(path.file_name().unwrap());
        if path.is_dir() {
            copy_tree(&path, &copy);
        } else {
            fs::copy(path, copy).unwrap();
        }
    }
}

/// An adapter for the fixture `model`, on each of its projections whose name `is_adapted`.
pub fn random_adapter(model: &str, seed: u64, is_adapted: impl Fn(&str) -> bool) -> TempDir {
    let rank = 2 + seed as usize;
    let mut random = Stream::new(seed);
    let mut matrix = |rows: usize, columns: usize| Tensor {
        shape: vec![rows, columns],
        values: (0..rows * columns)
            .map(|_| random.below(100) as f32 / 500.0 - 0.1)
            .collect(),
    };
    let mut factors = Tensors::new();
    let files = entries(&fixture(model));
    for file in files.iter().filter(|file| {
        file.extension()
            .is_some_and(|ending| ending == "safetensors")
    }) {
        for (name, weight) in read_tensors(file) {
            let is_projection = name.ends_with("_proj.weight") || name.contains("input_mix_weight");
            if let [outputs, inputs] = weight.shape[..]
                && is_projection
                && is_adapted(&name)
            {
                let module = name.trim_end_matches(".weight");
                factors.insert(format!("{module}.lora_A.weight"), matrix(rank, inputs));
                factors.insert(format!("{module}.lora_B.weight"), matrix(outputs, rank));
            }
        }
    }
    let adapter = TempDir::new().unwrap();
    write_tensors(&adapter.path().join("adapter_model.safetensors"), &factors);
    let config = json!({"peft_type": "LORA", "r": rank, "lora_alpha": 4});
    fs::write(
        adapter.path().join("adapter_config.json"),
        config.to_string(),
    )
    .unwrap();
    adapter
}
