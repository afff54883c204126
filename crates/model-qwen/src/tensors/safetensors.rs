//! Reads safetensors files by position. Unlike a mapping, that holds no second copy of the
//! weights in memory, and a file that shrinks gives an error and not a crash.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use furcate_core::Result;
use furcate_kernels::Precision;
use safetensors::Dtype;
use safetensors::tensor::Metadata;

use crate::files::{damaged, unreadable};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

pub(super) struct Shard {
    pub path: PathBuf,
    file: File,
}

pub(super) struct Stored {
    pub shard: Arc<Shard>,
    pub offset: u64,
    pub shape: Vec<usize>,
    pub dtype: Dtype,
}

/// Reads a file's header, and checks that the file holds all that it promises.
pub(super) fn list(path: &Path) -> Result<Vec<(String, Stored)>> {
    let failed = |error| unreadable(path, &error);
    let file = File::open(path).map_err(failed)?;
    let size = file.metadata().map_err(failed)?.len();
    let shard = Arc::new(Shard { path: path.to_owned(), file });
    let broken = |cause: &str| damaged(path, format!("{cause}; delete it and fetch it again"));
    let require = |needed: u64| match size >= needed {
        true => Ok(()),
        false => {
            Err(broken(&format!("the file is cut off: it has {size} bytes and needs {needed}")))
        }
    };

    let mut start = [0; 8];
    require(8)?;
    shard.read_at(0, &mut start).map_err(failed)?;
    let header_bytes = u64::from_le_bytes(start);
    if &start == b"version " {
        return Err(damaged(
            path,
            "this is a Git LFS pointer, not the weights; run `git lfs pull`",
        ));
    } else if header_bytes > MAX_HEADER_BYTES {
        return Err(broken("this is not a safetensors file"));
    }
    let data_start = 8 + header_bytes;
    require(data_start)?;
    let mut header = vec![0; header_bytes as usize];
    shard.read_at(8, &mut header).map_err(failed)?;
    let header: Metadata = serde_json::from_slice(&header)
        .map_err(|error| broken(&format!("the safetensors header is damaged ({error})")))?;
    require(data_start.saturating_add(header.data_len() as u64))?;

    let tensors = header.tensors().into_iter().map(|(name, info)| {
        let offset = data_start + info.data_offsets.0 as u64;
        (
            name,
            Stored { shard: shard.clone(), offset, shape: info.shape.clone(), dtype: info.dtype },
        )
    });
    Ok(tensors.collect())
}

impl Stored {
    pub fn precision(&self) -> Option<Precision> {
        match self.dtype {
            Dtype::BF16 => Some(Precision::Bf16),
            Dtype::F16 => Some(Precision::F16),
            Dtype::F32 => Some(Precision::F32),
            _ => None,
        }
    }
}

impl Shard {
    #[cfg(unix)]
    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(&self.file, bytes, offset)
    }

    #[cfg(windows)]
    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let mut done = 0;
        while done < bytes.len() {
            let at = offset + done as u64;
            match std::os::windows::fs::FileExt::seek_read(&self.file, &mut bytes[done..], at)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                read => done += read,
            }
        }
        Ok(())
    }
}
