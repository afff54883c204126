//! Finds a tensor by its name, checks its shape, and picks the decoder for its format.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use ::safetensors::Dtype;
use furcate_core::random::mix;
use furcate_core::{Error, Result};

use super::compressed::{CompressedMatrix, CompressedTensors};
use super::fp8::Fp8Matrix;
use super::gptq::{GptqMatrix, GptqTensors};
use super::mlx::{MlxMatrix, MlxTensors};
use super::packing::Packing;
use super::safetensors::list_tensors;
use super::stored::{Encoding, StoredTensor};
use super::view::{Source, View};
use crate::files::{damaged, unreadable};
use crate::settings::unsupported;

const SAME_MODEL_REMEDY: &str = "the config and the weights must come from the same model";
/// How much of each tensor a fingerprint covers.
const FINGERPRINT_BYTES: usize = 1024;

/// The tensors that may lie beside a quantized matrix. The last two describe its inputs, and are
/// not needed.
const COMPANION_SUFFIXES: [&str; 10] = [
    "scales",
    "biases",
    "qzeros",
    "g_idx",
    "weight_scale",
    "weight_shape",
    "weight_zero_point",
    "weight_g_idx",
    "input_scale",
    "input_zero_point",
];

/// The tensors of a checkpoint or an adapter, by names without their outer prefixes.
#[derive(Clone)]
pub struct Tensors {
    folder: PathBuf,
    /// Without these, whatever is asked for is made up from a seed.
    stored: Option<BTreeMap<String, StoredTensor>>,
    /// Whose conventions they follow.
    pub dialect: Dialect,
    /// How the config says that they are quantized. GGUF and MLX tensors say that themselves.
    pub packing: Option<Packing>,
}

/// Whose conventions the tensors follow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// Those of transformers.
    Transformers,
    /// Those of MLX's converter.
    Mlx,
    /// Those of llama.cpp's converter.
    Gguf,
}

impl Tensors {
    /// Seeded values for whatever is asked for.
    pub fn random() -> Self {
        Self {
            folder: PathBuf::new(),
            stored: None,
            dialect: Dialect::Transformers,
            packing: None,
        }
    }

    fn from_stored(path: &Path, stored: BTreeMap<String, StoredTensor>, dialect: Dialect) -> Self {
        Self {
            folder: path.to_owned(),
            stored: Some(stored),
            dialect,
            packing: None,
        }
    }

    /// A GGUF file's tensors, under the names that they will be asked for by.
    pub fn of_gguf(path: &Path, stored: BTreeMap<String, StoredTensor>) -> Self {
        Self::from_stored(path, stored, Dialect::Gguf)
    }

    /// Reads the headers of safetensors files.
    pub fn open(folder: &Path, files: impl IntoIterator<Item = String>) -> Result<Self> {
        let mut stored = BTreeMap::new();
        for file in files {
            let path = folder.join(file);
            for (name, tensor) in list_tensors(&path)? {
                let plain_name = without_prefixes(&name)
                    .replace(".qweight", ".weight")
                    .replace(".weight_packed", ".weight");
                if stored.insert(plain_name, tensor).is_some() {
                    let cause = format!("{name} is stored twice; the files do not belong together");
                    return Err(damaged(&path, cause));
                }
            }
        }
        // Only a convolution's shape tells: MLX has `[channels, taps, 1]`, and transformers has
        // `[channels, 1, taps]`.
        let is_mlx = stored.iter().any(|(name, tensor)| {
            name.ends_with("conv1d.weight") && tensor.shape.last() == Some(&1)
        });
        let dialect = if is_mlx {
            Dialect::Mlx
        } else {
            Dialect::Transformers
        };
        Ok(Self::from_stored(folder, stored, dialect))
    }

    /// The tensors of one file. Names that lack `prefix` get it.
    pub fn open_under(path: &Path, prefix: &str) -> Result<Self> {
        if !path.is_file() {
            let cause = "there is no such file; name a safetensors file";
            return Err(damaged(path, cause));
        }
        let mut stored = BTreeMap::new();
        for (name, tensor) in list_tensors(path)? {
            let name = without_prefixes(&name);
            let name = name.strip_prefix(prefix).unwrap_or(name);
            stored.insert(format!("{prefix}{name}"), tensor);
        }
        Ok(Self::from_stored(path, stored, Dialect::Transformers))
    }

    /// Gives a tensor another name, if it is there.
    pub fn rename(&mut self, name: &str, new_name: String) {
        if let Some(stored) = &mut self.stored
            && let Some(tensor) = stored.remove(name)
        {
            stored.insert(new_name, tensor);
        }
    }

    /// Whether they come from a seed.
    pub fn is_random(&self) -> bool {
        self.stored.is_none()
    }

    /// Their folder, or their one file.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The names of the tensors in the files.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.stored.iter().flatten().map(|(name, _)| name.as_str())
    }

    fn find(&self, name: &str) -> Option<&StoredTensor> {
        self.stored.as_ref()?.get(name)
    }

    /// A hash of the name, the shape and the first bytes of each wanted tensor. Training changes
    /// those bytes in every tensor that it touches. Stored files depend on this staying as it is.
    pub fn fingerprint(&self, is_wanted: impl Fn(&str) -> bool) -> Result<u64> {
        let mut hash = 0;
        for (name, tensor) in self.stored.iter().flatten() {
            if !is_wanted(name) {
                continue;
            }
            let mut first_bytes = vec![0; tensor.bytes.min(FINGERPRINT_BYTES)];
            let outcome = tensor.read_into(0, &mut first_bytes);
            outcome.map_err(|error| unreadable(&tensor.shard.path, error))?;
            for byte in name.bytes().chain(first_bytes) {
                hash = mix(hash, byte.into());
            }
            for &length in &tensor.shape {
                hash = mix(hash, length as u64);
            }
        }
        Ok(hash)
    }

    /// A tensor's name, with the names that its scales and zero points can have if it is quantized.
    pub fn with_companions(&self, name: &str) -> Vec<String> {
        if self.find(name).is_none_or(StoredTensor::is_float) {
            return vec![name.to_owned()];
        }
        let mut names = Vec::from(COMPANION_SUFFIXES.map(|suffix| companion_name(name, suffix)));
        names.push(name.to_owned());
        names.push(fp8_scales_name(name));
        names
    }

    /// The shape of a tensor that is in the files.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        Some(&self.find(name)?.shape)
    }

    /// The matrix `name` if it is FP8, for a caller that scales it itself.
    pub fn bare_fp8(&self, name: &str, shape: [usize; 2]) -> Option<View> {
        let tensor = self.find(name)?;
        if !matches!(tensor.encoding, Encoding::Fp8) || tensor.shape != shape {
            return None;
        }
        let [rows, columns] = shape;
        Some(View::new(rows, columns, Source::BareFp8(tensor.clone())))
    }

    /// The vector `name` if it is there, which must have `len` integers of 64 bits.
    pub fn integers(&self, name: &str, len: usize) -> Result<Option<Vec<i64>>> {
        let Some(tensor) = self.find(name) else {
            return Ok(None);
        };
        let path = &tensor.shard.path;
        if !matches!(tensor.encoding, Encoding::Other(Dtype::I64)) || tensor.shape != [len] {
            let cause = format!("{name} is not {len} integers of 64 bits; {SAME_MODEL_REMEDY}");
            return Err(damaged(path, cause));
        }
        let bytes = tensor.read_all().map_err(|error| unreadable(path, error))?;
        let (words, _) = bytes.as_chunks();
        Ok(Some(
            words.iter().copied().map(i64::from_le_bytes).collect(),
        ))
    }

    /// The tensor `name`, which must have `shape`. In floats, dimensions of one do not count.
    pub fn get(&self, name: &str, shape: &[usize]) -> Result<View> {
        self.get_with_remedy(name, shape, SAME_MODEL_REMEDY)
    }

    /// As [`get`](Self::get), with another remedy for a tensor that is missing or misshapen.
    pub fn get_with_remedy(&self, name: &str, shape: &[usize], remedy: &str) -> Result<View> {
        let (&columns, outer_shape) = shape.split_last().expect("a tensor has a dimension");
        let rows = outer_shape.iter().product();
        if self.is_random() {
            return Ok(View::new(rows, columns, Source::random(name)));
        }
        let require = |name: &str| {
            self.find(name).cloned().ok_or_else(|| {
                let cause = format!("the tensor {name} is missing; {remedy}");
                damaged(&self.folder, cause)
            })
        };
        let required = |suffix| require(&companion_name(name, suffix));
        let optional = |suffix| self.find(&companion_name(name, suffix)).cloned();

        let tensor = require(name)?;
        let has_shape = tensor.shape == shape;
        // Each arm gives `None` if the shapes do not fit.
        let source = match (tensor.encoding, self.packing) {
            (Encoding::Float(weight_type), _) => equal_when_squeezed(&tensor.shape, shape)
                .then(|| Source::Float(tensor.clone(), weight_type)),
            (Encoding::Blocks(block_type), _) => {
                has_shape.then(|| Source::Blocks(tensor.clone(), block_type))
            }
            (Encoding::U32, _) => {
                let tensors = MlxTensors {
                    codes: tensor.clone(),
                    scales: required("scales")?,
                    biases: required("biases")?,
                };
                MlxMatrix::new(rows, columns, tensors).map(Source::Mlx)
            }
            (Encoding::I32, Some(packing @ (Packing::Awq | Packing::Gptq { .. }))) => {
                let tensors = GptqTensors {
                    codes: tensor.clone(),
                    zero_points: required("qzeros")?,
                    scales: required("scales")?,
                    group_indices: optional("g_idx"),
                };
                GptqMatrix::new(rows, columns, tensors, packing).map(Source::Gptq)
            }
            (Encoding::I32 | Encoding::I8, Some(Packing::CompressedTensors { .. })) => {
                let tensors = CompressedTensors {
                    codes: tensor.clone(),
                    scales: required("weight_scale")?,
                    zero_points: optional("weight_zero_point"),
                    group_indices: optional("weight_g_idx"),
                };
                CompressedMatrix::new(rows, columns, tensors).map(Source::Compressed)
            }
            (Encoding::Fp8, Some(Packing::Fp8(block))) => {
                let scales = require(&fp8_scales_name(name))?;
                let matrix = Fp8Matrix::new(tensor.clone(), scales, block);
                matrix.filter(|_| has_shape).map(Source::Fp8)
            }
            (Encoding::Fp8, Some(Packing::CompressedTensors { block })) => {
                let scales = required("weight_scale")?;
                let matrix = Fp8Matrix::from_compressed_tensors(tensor.clone(), scales, block);
                matrix.filter(|_| has_shape).map(Source::Fp8)
            }
            (Encoding::I32, _) => return Err(unsupported_type(name, &tensor, "I32")),
            (Encoding::I8, _) => return Err(unsupported_type(name, &tensor, "I8")),
            (Encoding::Fp8, _) => return Err(unsupported_type(name, &tensor, "F8_E4M3")),
            (Encoding::Other(dtype), _) => {
                return Err(unsupported_type(name, &tensor, format!("{dtype:?}")));
            }
        };
        let Some(source) = source else {
            let found = &tensor.shape;
            let cause = format!("{name} has the shape {found:?}, not {shape:?}; {remedy}");
            return Err(damaged(&tensor.shard.path, cause));
        };
        Ok(View::new(rows, columns, source))
    }
}

fn unsupported_type(name: &str, tensor: &StoredTensor, type_name: impl Display) -> Error {
    let path = tensor.shard.path.display();
    unsupported(
        format_args!("{path}: the type {type_name} of {name}"),
        "use a 16-bit, FP8, AWQ, GPTQ or MLX checkpoint with its own config, or GGUF",
    )
}

/// Whether two shapes differ only in dimensions of one.
fn equal_when_squeezed(first: &[usize], second: &[usize]) -> bool {
    let first = first.iter().filter(|&&length| length != 1);
    let second = second.iter().filter(|&&length| length != 1);
    first.eq(second)
}

fn companion_name(matrix: &str, suffix: &str) -> String {
    format!("{}.{suffix}", matrix.trim_end_matches(".weight"))
}

fn fp8_scales_name(matrix: &str) -> String {
    format!("{matrix}_scale_inv")
}

/// Strips the prefixes in which checkpoints and adapters wrap the same names.
pub fn without_prefixes(mut name: &str) -> &str {
    let prefixes = ["base_model.", "model.", "language_model.", "text_model."];
    while let Some(rest) = prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)) {
        name = rest;
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::weight_files;

    #[test]
    fn plain_bytes_are_not_taken_for_packed_codes_of_a_wider_matrix() {
        let folder = Path::new("../../tests/fixtures/formats/compressed-tensors");
        let mut tensors = Tensors::open(folder, weight_files(folder).unwrap()).unwrap();
        tensors.packing = Some(Packing::CompressedTensors { block: None });
        let name = "layers.0.self_attn.o_proj.weight";
        assert!(tensors.get(name, &[64, 64]).is_ok());
        let error = tensors.get(name, &[64, 256]).err().unwrap();
        assert!(error.message().contains("has the shape"), "{error}");
    }
}
