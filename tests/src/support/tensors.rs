//! Reading, writing and damaging safetensors files.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use furcate_kernels::WeightType;
use safetensors::tensor::{TensorInfo, TensorView};
use safetensors::{Dtype, SafeTensors};
use tempfile::TempDir;

use super::files::{copy_fixture, edit_file, entries};

/// A safetensors file starts with the length of its header, in this many bytes.
pub const LENGTH_BYTES: usize = size_of::<u64>();

/// These are NaN in every float type.
const NAN_BYTES: [u8; 4] = [0xff; 4];

pub struct Tensor {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

/// Tensors by their names.
pub type Tensors = BTreeMap<String, Tensor>;

pub fn read_tensors(path: &Path) -> Tensors {
    let file = fs::read(path).unwrap();
    let mut tensors = Tensors::new();
    for (name, view) in SafeTensors::deserialize(&file).unwrap().tensors() {
        let weight_type = match view.dtype() {
            Dtype::BF16 => WeightType::Bf16,
            Dtype::F16 => WeightType::F16,
            _ => WeightType::F32,
        };
        let shape = view.shape().to_vec();
        let values = weight_type.widen(view.data(), 1);
        tensors.insert(name, Tensor { shape, values });
    }
    tensors
}

/// Writes every tensor in f32.
pub fn write_tensors(path: &Path, tensors: &Tensors) {
    let mut buffers = Vec::new();
    for tensor in tensors.values() {
        let bytes = tensor.values.iter().flat_map(|value| value.to_le_bytes());
        buffers.push(Vec::from_iter(bytes));
    }
    let mut views = Vec::new();
    for ((name, tensor), bytes) in tensors.iter().zip(&buffers) {
        let view = TensorView::new(Dtype::F32, tensor.shape.clone(), bytes).unwrap();
        views.push((name, view));
    }
    safetensors::serialize_to_file(views, None, path).unwrap();
}

/// Calls `change` with the name, the description and the bytes of each tensor in a checkpoint's
/// folder, and writes the bytes back into the same files.
pub fn edit_tensors(folder: &TempDir, mut change: impl FnMut(&str, &TensorInfo, &mut [u8])) {
    for path in entries(folder.path()) {
        let mut bytes = fs::read(&path).unwrap();
        let Ok((header_len, header)) = SafeTensors::read_metadata(&bytes) else {
            continue;
        };
        let data = &mut bytes[LENGTH_BYTES + header_len..];
        for (name, tensor) in header.tensors() {
            let (start, end) = tensor.data_offsets;
            change(&name, tensor, &mut data[start..end]);
        }
        fs::write(path, bytes).unwrap();
    }
}

/// A copy of a fixture in which only the sequences that hold `token` give NaN.
pub fn copy_with_nan_embedding(name: &str, token: usize) -> TempDir {
    let folder = copy_fixture(name);
    edit_tensors(&folder, |name, tensor, bytes| {
        if name.ends_with("embed_tokens.weight") {
            let row_bytes = bytes.len() / tensor.shape[0];
            bytes[token * row_bytes..][..NAN_BYTES.len()].copy_from_slice(&NAN_BYTES);
        }
    });
    folder
}

/// A copy of a fixture whose last weight is NaN.
pub fn copy_with_nan_weight(name: &str) -> TempDir {
    let folder = copy_fixture(name);
    edit_file(&folder.path().join("model.safetensors"), |bytes| {
        *bytes.last_chunk_mut().unwrap() = NAN_BYTES;
    });
    folder
}
