//! Named tensors, from files or from a seed. Nothing is read until a tensor's rows are asked for.

mod safetensors;
mod shard;
mod view;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use furcate_core::Result;
use furcate_core::random::mix;
use furcate_kernels::{QUANTIZED_BLOCK, Quantized, Scales, WeightType};

pub(crate) use self::safetensors::metadata;
pub(crate) use self::shard::Shard;
use self::view::Data;
pub(crate) use self::view::View;
use crate::config::unsupported;
use crate::files::{damaged, unreadable};
use crate::gguf::BlockType;

/// The tensors of a checkpoint or an adapter, by names without their outer prefixes.
pub(crate) struct Tensors {
    folder: PathBuf,
    /// `None` makes up whatever is asked for.
    stored: Option<BTreeMap<String, Stored>>,
    pub dialect: Dialect,
}

/// Whose conventions the tensors follow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Transformers,
    /// A hybrid's norms hold the one that is otherwise added to them.
    Mlx,
    /// So they do here. Also, decays are stored as `-exp(A_log)`, value heads are tiled, and Llama's
    /// queries and keys have the two halves of each head interleaved.
    Gguf,
}

#[derive(Clone)]
pub(crate) struct Stored {
    pub shard: Arc<Shard>,
    pub offset: u64,
    pub bytes: usize,
    pub shape: Vec<usize>,
    pub encoding: Encoding,
}

#[derive(Clone, Copy)]
pub(crate) enum Encoding {
    Float(WeightType),
    Blocks(BlockType),
    /// MLX's: a stream of bits, with its scales and biases in two more tensors.
    Codes,
    Other(::safetensors::Dtype),
}

impl Stored {
    fn row_bytes(&self) -> usize {
        self.bytes / self.shape.iter().rev().skip(1).product::<usize>().max(1)
    }

    fn read(&self, rows: Range<usize>, row_bytes: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; rows.len() * row_bytes];
        self.shard
            .read_at(self.offset + (rows.start * row_bytes) as u64, &mut bytes)
            .map(|()| bytes)
    }

    /// Cuts a matrix in two, after `rows` rows.
    pub fn split(&self, rows: usize) -> Option<[Self; 2]> {
        let &[all, columns] = &self.shape[..] else { return None };
        let parts = (rows < all).then_some([(0, rows), (rows, all.saturating_sub(rows))])?;
        Some(parts.map(|(first, count)| Self {
            offset: self.offset + (first * self.row_bytes()) as u64,
            bytes: count * self.row_bytes(),
            shape: vec![count, columns],
            ..self.clone()
        }))
    }
}

impl Tensors {
    pub fn random() -> Self {
        Self { folder: PathBuf::new(), stored: None, dialect: Dialect::Transformers }
    }

    pub fn of_gguf(path: &Path, stored: BTreeMap<String, Stored>) -> Self {
        Self { folder: path.to_owned(), stored: Some(stored), dialect: Dialect::Gguf }
    }

    pub fn open(folder: &Path, files: impl IntoIterator<Item = String>) -> Result<Self> {
        let mut stored = BTreeMap::new();
        for path in files.into_iter().map(|file| folder.join(file)) {
            for (name, tensor) in safetensors::list(&path)? {
                if stored.insert(without_prefixes(&name).to_owned(), tensor).is_some() {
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
            dialect: if is_mlx { Dialect::Mlx } else { Dialect::Transformers },
        })
    }

    /// The tensors of one file. Names that lack `prefix` get it.
    pub fn open_under(path: &Path, prefix: &str) -> Result<Self> {
        if !path.is_file() {
            return Err(damaged(path, "there is no such file; name a safetensors file"));
        }
        let stored = safetensors::list(path)?.into_iter().map(|(name, tensor)| {
            let name = without_prefixes(&name);
            (format!("{prefix}{}", name.strip_prefix(prefix).unwrap_or(name)), tensor)
        });
        Ok(Self {
            folder: path.to_owned(),
            stored: Some(stored.collect()),
            dialect: Dialect::Transformers,
        })
    }

    pub fn is_random(&self) -> bool {
        self.stored.is_none()
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.stored.iter().flatten().map(|(name, _)| name.as_str())
    }

    /// A hash of the name, the shape and the first bytes of each tensor that is `wanted`. Training
    /// changes those of every tensor that it touches. Stored files depend on this staying as it is.
    pub fn fingerprint(&self, wanted: impl Fn(&str) -> bool) -> Result<u64> {
        self.stored.iter().flatten().filter(|(name, _)| wanted(name)).try_fold(
            0,
            |hash, (name, tensor)| {
                let mut start = vec![0; tensor.bytes.min(1024)];
                tensor
                    .shard
                    .read_at(tensor.offset, &mut start)
                    .map_err(|error| unreadable(&tensor.shard.path, &error))?;
                let shape = tensor.shape.iter().map(|&len| len as u64);
                Ok(name.bytes().chain(start).map(u64::from).chain(shape).fold(hash, mix))
            },
        )
    }

    /// The shape of a tensor that is in the files.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        Some(&self.stored.as_ref()?.get(name)?.shape)
    }

    /// The tensor `name`, which must have `shape`, but for dimensions of one.
    pub fn get(&self, name: &str, shape: &[usize]) -> Result<View> {
        let remedy = match name.starts_with(crate::head::PREFIX) {
            true => "the MTP head must be made for this model",
            false => "the config and the weights must come from the same model",
        };
        let (columns, rows) = shape.split_last().expect("a tensor has a dimension");
        let flat = [rows.iter().product(), *columns];
        let Some(stored) = &self.stored else {
            let key = name.bytes().fold(0, |key, byte| mix(key, byte.into()));
            let data = Data::Random { key, near_one: name.ends_with("norm.weight") };
            return Ok(View::new(flat, data));
        };
        let find = |name: &str| {
            stored.get(name).ok_or_else(|| {
                damaged(&self.folder, format!("the tensor {name} is missing; {remedy}"))
            })
        };
        let tensor = find(name)?;
        let mismatch = || {
            damaged(
                &tensor.shard.path,
                format!("{name} has the shape {:?}, not {shape:?}; {remedy}", tensor.shape),
            )
        };
        let alike = |a: &[usize], b: &[usize]| {
            a.iter().filter(|&&len| len != 1).eq(b.iter().filter(|&&len| len != 1))
        };
        let data = match tensor.encoding {
            Encoding::Float(weight_type) if alike(&tensor.shape, shape) => {
                Data::Float(tensor.clone(), weight_type)
            }
            Encoding::Blocks(kind) if tensor.shape == shape => Data::Blocks(tensor.clone(), kind),
            Encoding::Float(_) | Encoding::Blocks(_) => return Err(mismatch()),
            Encoding::Codes => {
                let [scales, biases] = companions(name).map(|name| find(&name).cloned());
                let (scales, biases) = (scales?, biases?);
                let form = affine_form(flat, [tensor, &scales, &biases]).ok_or_else(mismatch)?;
                Data::Affine([tensor.clone(), scales, biases], form)
            }
            Encoding::Other(dtype) => {
                let what = format!("{}: the type {dtype:?} of {name}", tensor.shard.path.display());
                return Err(unsupported(
                    what,
                    "use a bf16, f16 or f32 checkpoint, MLX's affine one, or GGUF",
                ));
            }
        };
        Ok(View::new(flat, data))
    }
}

/// The names that an MLX matrix's scales and biases have.
pub(crate) fn companions(name: &str) -> [String; 2] {
    ["scales", "biases"].map(|part| format!("{}.{part}", name.trim_end_matches(".weight")))
}

/// The shapes give the bits and the size of a group, whatever the config says of this module.
fn affine_form(
    [rows, columns]: [usize; 2],
    [codes, scales, biases]: [&Stored; 3],
) -> Option<Quantized> {
    let (words, groups) = (*codes.shape.last()?, *scales.shape.last()?);
    let bits = [2, 3, 4, 5, 6, 8].into_iter().find(|bits| bits * columns == 32 * words)?;
    let run = [1, 2, 4].into_iter().find(|run| run * QUANTIZED_BLOCK * groups == columns)?;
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
    fits.then_some(Quantized { bits, scales })
}

/// Checkpoints and adapters wrap the same names in different prefixes.
pub(crate) fn without_prefixes(mut name: &str) -> &str {
    let prefixes = ["base_model.", "model.", "language_model."];
    while let Some(rest) = prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)) {
        name = rest;
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As `scripts/quantized_checkpoints.py` computes it, from the makers' own decoders.
    fn checksum(tensors: &Tensors, matrices: impl Iterator<Item = (String, Vec<usize>)>) -> u64 {
        let terms = matrices.flat_map(|(name, shape)| {
            let values = tensors.get(&name, &shape).unwrap().values().unwrap();
            values.into_iter().zip((1..=shape[shape.len() - 1] as u64).cycle())
        });
        terms
            .map(|(value, column)| u64::from((value + 0.0).to_bits()) * column)
            .fold(0, u64::wrapping_add)
    }

    #[test]
    fn quantized_weights_decode_exactly_as_in_llama_cpp_and_mlx() {
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures");
        let expected: BTreeMap<String, u64> =
            serde_json::from_slice(&std::fs::read(fixtures.join("checksums.json")).unwrap())
                .unwrap();
        assert_eq!(expected.len(), 5);
        for (name, expected) in expected {
            let path = fixtures.join(&name);
            let tensors = if path.is_file() {
                crate::gguf::open(&path).unwrap().1
            } else {
                Tensors::open(&path, ["model.safetensors".to_owned()]).unwrap()
            };
            let config =
                crate::files::read_json(&fixtures.join("mlx/config.json")).unwrap().unwrap();
            let matrices = tensors.stored.iter().flatten().filter_map(|(name, tensor)| {
                let mut shape = tensor.shape.clone();
                if let Encoding::Codes = tensor.encoding {
                    let modules = config.get("quantization")?.as_object().ok()?;
                    let (_, settings) = modules.iter().find(|(module, _)| {
                        format!("{}.weight", without_prefixes(module)) == *name
                    })?;
                    *shape.last_mut()? =
                        tensor.shape.last()? * 32 / settings.get("bits")?.to::<usize>("").ok()?;
                    return Some((name.clone(), shape));
                }
                (path.is_file() && shape.len() == 2).then(|| (name.clone(), shape))
            });
            assert_eq!(checksum(&tensors, matrices), expected, "{name}");
        }
    }
}
