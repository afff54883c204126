use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use furcate_core::Result;
use furcate_core::random::mix;
use furcate_kernels::{QUANTIZED_BLOCK, Quantized, Scales, WeightType};

use super::compressed::{Compressed, Parts};
use super::packed::{Floats, Integers, Packing};
use super::safetensors;
use super::stored::{Encoding, Stored};
use super::view::{Data, View};
use crate::files::{damaged, unreadable};
use crate::settings::unsupported;

const SAME_MODEL: &str = "the config and the weights must come from the same model";

/// The tensors of a checkpoint or an adapter, by names without their outer prefixes.
pub struct Tensors {
    folder: PathBuf,
    /// `None` makes up whatever is asked for.
    stored: Option<BTreeMap<String, Stored>>,
    /// Whose conventions they follow.
    pub dialect: Dialect,
    /// How the config says that they are quantized, unless they say it themselves.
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

    /// A GGUF file's tensors, under the names that they will be asked for by.
    pub fn of_gguf(path: &Path, stored: BTreeMap<String, Stored>) -> Self {
        Self {
            folder: path.to_owned(),
            stored: Some(stored),
            dialect: Dialect::Gguf,
            packing: None,
        }
    }

    /// Reads the headers of safetensors files.
    pub fn open(folder: &Path, files: impl IntoIterator<Item = String>) -> Result<Self> {
        let mut stored = BTreeMap::new();
        for path in files.into_iter().map(|file| folder.join(file)) {
            for (name, tensor) in safetensors::list(&path)? {
                let own = without_prefixes(&name).replace(".qweight", ".weight");
                let own = own.replace(".weight_packed", ".weight");
                if stored.insert(own, tensor).is_some() {
                    let cause = format!("{name} is stored twice; the files do not belong together");
                    return Err(damaged(&path, cause));
                }
            }
        }
        // Only the convolution's shape tells: MLX puts the taps before the one.
        let is_mlx = stored.iter().any(|(name, tensor)| {
            name.ends_with("conv1d.weight") && tensor.shape.last() == Some(&1)
        });
        Ok(Self {
            folder: folder.to_owned(),
            stored: Some(stored),
            dialect: if is_mlx {
                Dialect::Mlx
            } else {
                Dialect::Transformers
            },
            packing: None,
        })
    }

    /// The tensors of one file. Names that lack `prefix` get it.
    pub fn open_under(path: &Path, prefix: &str) -> Result<Self> {
        if !path.is_file() {
            return Err(damaged(
                path,
                "there is no such file; name a safetensors file",
            ));
        }
        let stored = safetensors::list(path)?.into_iter().map(|(name, tensor)| {
            let name = without_prefixes(&name);
            (
                format!("{prefix}{}", name.strip_prefix(prefix).unwrap_or(name)),
                tensor,
            )
        });
        Ok(Self {
            folder: path.to_owned(),
            stored: Some(stored.collect()),
            dialect: Dialect::Transformers,
            packing: None,
        })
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

    /// The names of those in the files.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.stored.iter().flatten().map(|(name, _)| name.as_str())
    }

    /// A hash of the name, the shape and the first bytes of each tensor that is `wanted`. Training
    /// changes those of every tensor that it touches. Stored files depend on this staying as it is.
    pub fn fingerprint(&self, wanted: impl Fn(&str) -> bool) -> Result<u64> {
        let mut hash = 0;
        for (name, tensor) in self
            .stored
            .iter()
            .flatten()
            .filter(|(name, _)| wanted(name))
        {
            let (shard, mut start) = (&tensor.shard, vec![0; tensor.bytes.min(1024)]);
            let read = shard.read_at(tensor.offset, &mut start);
            read.map_err(|error| unreadable(&shard.path, error))?;
            let shape = tensor.shape.iter().map(|&len| len as u64);
            hash = name
                .bytes()
                .chain(start)
                .map(u64::from)
                .chain(shape)
                .fold(hash, mix);
        }
        Ok(hash)
    }

    /// The names of a tensor and of those that it is decoded with.
    pub fn parts(&self, name: &str) -> Vec<String> {
        let tensor = self.stored.as_ref().and_then(|stored| stored.get(name));
        if tensor.is_none_or(Stored::is_float) {
            return vec![name.to_owned()];
        }
        let names = COMPANIONS.into_iter().map(|part| beside(name, part));
        names
            .chain([name.to_owned(), format!("{name}_scale_inv")])
            .collect()
    }

    /// The shape of a tensor that is in the files.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        Some(&self.stored.as_ref()?.get(name)?.shape)
    }

    /// The tensor `name`, which must have `shape`, but for dimensions of one.
    pub fn get(&self, name: &str, shape: &[usize]) -> Result<View> {
        self.get_or(name, shape, SAME_MODEL)
    }

    /// The matrix `name` if it is FP8, for a caller that scales it itself.
    pub fn bare_fp8(&self, name: &str, shape: [usize; 2]) -> Option<View> {
        let tensor = self.stored.as_ref()?.get(name)?;
        let fits = matches!(tensor.encoding, Encoding::Fp8) && tensor.shape == shape;
        fits.then(|| View::new(shape, Data::BareFp8(tensor.clone())))
    }

    /// The vector `name` if it is there, which must have `len` integers of 64 bits.
    pub fn integers(&self, name: &str, len: usize) -> Result<Option<Vec<i64>>> {
        let Some(tensor) = self.stored.as_ref().and_then(|all| all.get(name)) else {
            return Ok(None);
        };
        let path = &tensor.shard.path;
        if !matches!(tensor.encoding, Encoding::Other(::safetensors::Dtype::I64))
            || tensor.shape != [len]
        {
            return Err(damaged(
                path,
                format!("{name} is not {len} integers of 64 bits; {SAME_MODEL}"),
            ));
        }
        let bytes = tensor
            .read(0..1, tensor.bytes)
            .map_err(|error| unreadable(path, error))?;
        Ok(Some(
            bytes
                .as_chunks()
                .0
                .iter()
                .map(|&own| i64::from_le_bytes(own))
                .collect(),
        ))
    }

    /// As [`get`](Self::get), with another remedy for a tensor that is missing or misshapen.
    pub fn get_or(&self, name: &str, shape: &[usize], remedy: &str) -> Result<View> {
        let (columns, rows) = shape.split_last().expect("a tensor has a dimension");
        let flat = [rows.iter().product(), *columns];
        let Some(stored) = &self.stored else {
            let key = name.bytes().fold(0, |key, byte| mix(key, byte.into()));
            let data = Data::Random {
                key,
                near_one: name.ends_with("norm.weight"),
            };
            return Ok(View::new(flat, data));
        };
        let find = |name: &str| {
            stored.get(name).ok_or_else(|| {
                damaged(
                    &self.folder,
                    format!("the tensor {name} is missing; {remedy}"),
                )
            })
        };
        let tensor = find(name)?;
        let mismatch = || {
            damaged(
                &tensor.shard.path,
                format!(
                    "{name} has the shape {:?}, not {shape:?}; {remedy}",
                    tensor.shape
                ),
            )
        };
        let alike = |a: &[usize], b: &[usize]| {
            a.iter()
                .filter(|&&len| len != 1)
                .eq(b.iter().filter(|&&len| len != 1))
        };
        let companion = |part: &str| find(&beside(name, part)).cloned();
        let refusal = |kind: &dyn std::fmt::Display| {
            let what = format!("{}: the type {kind} of {name}", tensor.shard.path.display());
            unsupported(
                what,
                "use a 16-bit, FP8, AWQ, GPTQ or MLX checkpoint with its own config, or GGUF",
            )
        };
        let data = match (tensor.encoding, self.packing) {
            (Encoding::Float(weight_type), _) if alike(&tensor.shape, shape) => {
                Some(Data::Float(tensor.clone(), weight_type))
            }
            (Encoding::Blocks(kind), _) if tensor.shape == shape => {
                Some(Data::Blocks(tensor.clone(), kind))
            }
            (Encoding::Float(_) | Encoding::Blocks(_), _) => None,
            (Encoding::Codes, _) => {
                let parts = [tensor.clone(), companion("scales")?, companion("biases")?];
                affine_form(flat, parts.each_ref()).map(|form| Data::Affine(parts, form))
            }
            (Encoding::Integers, Some(packing @ (Packing::Awq | Packing::Gptq { .. }))) => {
                let parts = [tensor.clone(), companion("qzeros")?, companion("scales")?];
                Integers::new(flat, (parts, companion("g_idx").ok()), packing).map(Data::Integers)
            }
            (Encoding::Integers | Encoding::Bytes, Some(Packing::CompressedTensors { .. })) => {
                let parts = Parts {
                    codes: tensor.clone(),
                    scales: companion("weight_scale")?,
                    zero_points: companion("weight_zero_point").ok(),
                    group_indices: companion("weight_g_idx").ok(),
                };
                Compressed::new(flat, parts).map(Data::Compressed)
            }
            (Encoding::Fp8, Some(Packing::Fp8(block))) => {
                let scales = find(&format!("{name}_scale_inv"))?.clone();
                let matrix = Floats::new(tensor.clone(), scales, block);
                matrix.filter(|_| tensor.shape == shape).map(Data::Fp8)
            }
            (Encoding::Fp8, Some(Packing::CompressedTensors { block })) => {
                let matrix =
                    Floats::of_any_block(tensor.clone(), companion("weight_scale")?, block);
                matrix.filter(|_| tensor.shape == shape).map(Data::Fp8)
            }
            (Encoding::Integers, _) => return Err(refusal(&"I32")),
            (Encoding::Bytes, _) => return Err(refusal(&"I8")),
            (Encoding::Fp8, _) => return Err(refusal(&"F8_E4M3")),
            (Encoding::Other(dtype), _) => return Err(refusal(&format_args!("{dtype:?}"))),
        };
        let data = data.ok_or_else(mismatch)?;
        Ok(View::new(flat, data))
    }
}

/// The tensors that may lie beside a quantized matrix. Those of its inputs are not needed.
const COMPANIONS: [&str; 10] = [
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

fn beside(matrix: &str, part: &str) -> String {
    format!("{}.{part}", matrix.trim_end_matches(".weight"))
}

/// The shapes give the bits and the size of a group, whatever the config says of this module.
fn affine_form(
    [rows, columns]: [usize; 2],
    [codes, scales, biases]: [&Stored; 3],
) -> Option<Quantized> {
    let (words, groups) = (*codes.shape.last()?, *scales.shape.last()?);
    let bits = [2, 3, 4, 5, 6, 8]
        .into_iter()
        .find(|bits| bits * columns == 32 * words)?;
    let run = [1, 2, 4]
        .into_iter()
        .find(|run| run * QUANTIZED_BLOCK * groups == columns)?;
    let count = |tensor: &Stored| tensor.shape.iter().product::<usize>();
    let fits = count(codes) == rows * words
        && count(scales) == rows * groups
        && biases.shape == scales.shape;
    let scales = match (scales.encoding, biases.encoding) {
        (Encoding::Float(WeightType::F16), Encoding::Float(WeightType::F16)) => Scales::F16(run),
        (Encoding::Float(WeightType::Bf16), Encoding::Float(WeightType::Bf16)) => Scales::Bf16(run),
        (Encoding::Float(WeightType::F32), Encoding::Float(WeightType::F32)) => Scales::F32(run),
        _ => return None,
    };
    fits.then_some(Quantized::linear(bits, scales))
}

/// Checkpoints and adapters wrap the same names in different prefixes.
pub fn without_prefixes(mut name: &str) -> &str {
    let prefixes = ["base_model.", "model.", "language_model."];
    while let Some(rest) = prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)) {
        name = rest;
    }
    name
}
