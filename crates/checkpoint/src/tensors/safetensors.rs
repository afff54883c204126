use std::path::Path;
use std::sync::Arc;

use furcate_core::Result;
use furcate_kernels::WeightType;
use safetensors::Dtype;
use safetensors::tensor::Metadata;

use super::shard::Shard;
use super::stored::{Encoding, Stored};
use crate::files::unreadable;

/// The format's own limit.
pub(crate) const MAX_HEADER_BYTES: u64 = 100_000_000;

/// One entry of a file's metadata.
pub fn safetensors_metadata(path: &Path, key: &str) -> Result<Option<String>> {
    Ok(header(path)?
        .1
        .metadata()
        .as_ref()
        .and_then(|entries| entries.get(key).cloned()))
}

/// Reads a file's header, and checks that the file holds all that it promises. Its data starts at
/// the offset.
fn header(path: &Path) -> Result<(Arc<Shard>, Metadata, u64)> {
    let (shard, failed, mut start) = (Shard::open(path)?, |error| unreadable(path, error), [0; 8]);
    shard.read_at(0, &mut start).map_err(failed)?;
    let header_bytes = u64::from_le_bytes(start);
    if header_bytes > MAX_HEADER_BYTES {
        return Err(shard.broken("this is not a safetensors file"));
    }
    let data_start = 8 + header_bytes;
    shard.require(data_start)?;
    let mut header = vec![0; header_bytes as usize];
    shard.read_at(8, &mut header).map_err(failed)?;
    let header: Metadata = serde_json::from_slice(&header).map_err(|error| {
        shard.broken(format_args!("the safetensors header is damaged ({error})"))
    })?;
    shard.require(data_start.saturating_add(header.data_len() as u64))?;
    Ok((shard, header, data_start))
}

pub(super) fn list(path: &Path) -> Result<Vec<(String, Stored)>> {
    let (shard, header, data_start) = header(path)?;
    let tensors = header.tensors().into_iter().map(|(name, info)| {
        let encoding = match info.dtype {
            Dtype::BF16 => Encoding::Float(WeightType::Bf16),
            Dtype::F16 => Encoding::Float(WeightType::F16),
            Dtype::F32 => Encoding::Float(WeightType::F32),
            Dtype::U32 => Encoding::Codes,
            Dtype::I32 => Encoding::Integers,
            Dtype::I8 => Encoding::Bytes,
            Dtype::F8_E4M3 => Encoding::Fp8,
            other => Encoding::Other(other),
        };
        let (offset, bytes) = (
            data_start + info.data_offsets.0 as u64,
            info.data_offsets.1 - info.data_offsets.0,
        );
        (
            name,
            Stored {
                shard: shard.clone(),
                offset,
                bytes,
                shape: info.shape.clone(),
                encoding,
            },
        )
    });
    Ok(tensors.collect())
}
