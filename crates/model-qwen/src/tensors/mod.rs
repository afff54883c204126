//! Named tensors, from files or from a seed. Nothing is read until a tensor's rows are asked for.

mod safetensors;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use furcate_core::Result;
use furcate_core::random::mix;
use furcate_kernels::{MatrixSource, Precision};

use self::safetensors::{Shard, Stored};
use crate::config::unsupported;
use crate::files::{damaged, unreadable};

/// The tensors of a checkpoint or an adapter, by names without their outer prefixes.
pub(crate) struct Tensors {
    folder: PathBuf,
    /// `None` makes up whatever is asked for.
    stored: Option<BTreeMap<String, Stored>>,
}

/// Rows of a tensor. Its last dimension is the columns.
#[derive(Clone)]
pub(crate) struct View {
    shape: [usize; 2],
    precision: Precision,
    /// In bytes, from the start of the file or of the random stream.
    offset: u64,
    data: Data,
}

#[derive(Clone)]
enum Data {
    File(Arc<Shard>),
    Random { key: u64, near_one: bool },
}

impl Tensors {
    pub fn random() -> Self {
        Self { folder: PathBuf::new(), stored: None }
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
        Ok(Self { folder: folder.to_owned(), stored: Some(stored) })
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
        Ok(Self { folder: path.to_owned(), stored: Some(stored.collect()) })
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
                let mut start =
                    vec![
                        0;
                        (tensor.shape.iter().product::<usize>() * tensor.dtype.bitsize() / 8)
                            .min(1024)
                    ];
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

    /// The tensor `name`, which must have `shape`.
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
            return Ok(View { shape: flat, precision: Precision::Bf16, offset: 0, data });
        };
        let Some(tensor) = stored.get(name) else {
            return Err(damaged(&self.folder, format!("the tensor {name} is missing; {remedy}")));
        };
        if tensor.shape != shape {
            let cause = format!("{name} has the shape {:?}, not {shape:?}; {remedy}", tensor.shape);
            return Err(damaged(&tensor.shard.path, cause));
        }
        let precision = tensor.precision().ok_or_else(|| {
            let what =
                format!("{}: the type {:?} of {name}", tensor.shard.path.display(), tensor.dtype);
            unsupported(what, "use a bf16, f16 or f32 checkpoint")
        })?;
        Ok(View {
            shape: flat,
            precision,
            offset: tensor.offset,
            data: Data::File(tensor.shard.clone()),
        })
    }
}

/// Checkpoints and adapters wrap the same names in different prefixes.
pub(crate) fn without_prefixes(mut name: &str) -> &str {
    let prefixes = ["base_model.", "model.", "language_model."];
    while let Some(rest) = prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)) {
        name = rest;
    }
    name
}

impl View {
    pub fn rows(&self, rows: Range<usize>) -> Self {
        let offset = self.offset + (rows.start * self.shape[1] * self.precision.bytes()) as u64;
        Self { shape: [rows.len(), self.shape[1]], offset, ..self.clone() }
    }

    pub fn values(&self) -> io::Result<Vec<f32>> {
        self.read_f32(0..self.shape[0])
    }
}

impl MatrixSource for View {
    fn shape(&self) -> [usize; 2] {
        self.shape
    }

    fn precision(&self) -> Precision {
        self.precision
    }

    fn read_rows(&self, rows: Range<usize>, bytes: &mut [u8]) -> io::Result<()> {
        let offset = self.rows(rows).offset;
        match self.data {
            Data::File(ref shard) => shard.read_at(offset, bytes),
            Data::Random { key, near_one } => {
                // Four bf16 values a draw: from 1 to 1.06, or from 1/128 to 1/32 with either sign.
                let (kept, set) = if near_one { (0x0007, 0x3f80) } else { (0x80ff, 0x3c00) };
                let [kept, set] = [kept, set].map(|bits: u64| bits * 0x0001_0001_0001_0001);
                let draw = |at: u64| (mix(key, at) & kept | set).to_le_bytes();
                let (words, rest) = bytes.as_chunks_mut::<8>();
                words.iter_mut().zip(offset / 8..).for_each(|(word, at)| *word = draw(at));
                rest.copy_from_slice(&draw(offset)[..rest.len()]);
                Ok(())
            }
        }
    }
}
