//! Reads the header of a safetensors file: its length in eight bytes, and then JSON.

use std::path::Path;
use std::sync::Arc;

use furcate_core::Result;
use furcate_kernels::WeightType;
use safetensors::Dtype;
use safetensors::tensor::Metadata;

use super::shard::Shard;
use super::stored::{Encoding, StoredTensor};
use crate::files::unreadable;

const LENGTH_BYTES: u64 = 8;
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

struct Header {
    shard: Arc<Shard>,
    contents: Metadata,
    data_start: u64,
}

/// One entry of a file's metadata.
pub fn safetensors_metadata(path: &Path, key: &str) -> Result<Option<String>> {
    let header = read_header(path)?;
    let entries = header.contents.metadata().as_ref();
    Ok(entries.and_then(|entries| entries.get(key)).cloned())
}

/// A file's tensors, by name.
pub(super) fn list_tensors(path: &Path) -> Result<Vec<(String, StoredTensor)>> {
    let header = read_header(path)?;
    let mut tensors = Vec::new();
    for (name, info) in header.contents.tensors() {
        let (start, end) = info.data_offsets;
        let tensor = StoredTensor {
            shard: header.shard.clone(),
            offset: header.data_start + start as u64,
            bytes: end - start,
            shape: info.shape.clone(),
            encoding: encoding(info.dtype),
        };
        tensors.push((name, tensor));
    }
    Ok(tensors)
}

/// Whether the first `length` bytes of a file that is still being downloaded stop within its header.
#[cfg(feature = "hub")]
pub(crate) fn ends_in_header(path: &Path, length: u64) -> bool {
    let Ok(header_bytes) = crate::files::first_bytes(path).map(u64::from_le_bytes) else {
        return false;
    };
    (length - LENGTH_BYTES..=MAX_HEADER_BYTES).contains(&header_bytes)
}

/// Also checks that the file holds all that its header promises.
fn read_header(path: &Path) -> Result<Header> {
    let unreadable = |error| unreadable(path, error);
    let shard = Shard::open(path)?;
    let mut length = [0; LENGTH_BYTES as usize];
    shard.read_at(0, &mut length).map_err(unreadable)?;
    let header_bytes = u64::from_le_bytes(length);
    if header_bytes > MAX_HEADER_BYTES {
        return Err(shard.corrupt("this is not a safetensors file"));
    }
    let data_start = LENGTH_BYTES + header_bytes;
    shard.require_size(data_start)?;
    let mut json = vec![0; header_bytes as usize];
    shard.read_at(LENGTH_BYTES, &mut json).map_err(unreadable)?;
    let contents: Metadata = serde_json::from_slice(&json)
        .map_err(|error| shard.corrupt(format!("the safetensors header is damaged ({error})")))?;
    shard.require_size(data_start.saturating_add(contents.data_len() as u64))?;
    Ok(Header {
        shard,
        contents,
        data_start,
    })
}

fn encoding(dtype: Dtype) -> Encoding {
    match dtype {
        Dtype::BF16 => Encoding::Float(WeightType::Bf16),
        Dtype::F16 => Encoding::Float(WeightType::F16),
        Dtype::F32 => Encoding::Float(WeightType::F32),
        Dtype::U32 => Encoding::U32,
        Dtype::I32 => Encoding::I32,
        Dtype::I8 => Encoding::I8,
        Dtype::F8_E4M3 => Encoding::Fp8,
        other => Encoding::Other(other),
    }
}
