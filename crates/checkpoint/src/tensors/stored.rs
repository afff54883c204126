//! Where a tensor lies in its file, and how its raw bytes are read.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use furcate_kernels::WeightType;

use super::blocks::BlockType;
use super::shard::Shard;

/// Where a tensor lies in its file.
#[derive(Clone)]
pub struct StoredTensor {
    pub(crate) shard: Arc<Shard>,
    pub(crate) offset: u64,
    pub(crate) bytes: usize,
    /// Its dimensions, outermost first.
    pub shape: Vec<usize>,
    pub(crate) encoding: Encoding,
}

/// The type that a file gives a tensor.
#[derive(Clone, Copy)]
pub(crate) enum Encoding {
    Float(WeightType),
    /// GGUF's blocks, which hold their own scales. The types below have those in other tensors.
    Blocks(BlockType),
    /// The packed codes of MLX.
    U32,
    /// The packed codes of AWQ, GPTQ or compressed-tensors.
    I32,
    /// The plain codes of compressed-tensors.
    I8,
    Fp8,
    Other(::safetensors::Dtype),
}

impl StoredTensor {
    /// Cuts it along its outermost dimension. Gives `None` unless the lengths add up to that.
    pub fn split(&self, lengths: &[usize]) -> Option<Vec<Self>> {
        let (&outer_length, inner_shape) = self.shape.split_first()?;
        let bytes_per_index = self.bytes / outer_length.max(1);
        let mut remaining = outer_length;
        let mut offset = self.offset;
        let mut parts = Vec::new();
        for &length in lengths {
            if length == 0 {
                return None;
            }
            remaining = remaining.checked_sub(length)?;
            let bytes = length * bytes_per_index;
            parts.push(Self {
                shard: self.shard.clone(),
                offset,
                bytes,
                shape: [&[length], inner_shape].concat(),
                encoding: self.encoding,
            });
            offset += bytes as u64;
        }
        (remaining == 0).then_some(parts)
    }

    pub(super) fn is_float(&self) -> bool {
        matches!(self.encoding, Encoding::Float(_))
    }

    pub(super) fn element_count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The bytes of one row. Every dimension but the last counts as rows.
    pub(super) fn row_bytes(&self) -> usize {
        let row_count: usize = self.shape.iter().rev().skip(1).product();
        self.bytes / row_count.max(1)
    }

    /// Fills `output` from byte number `start` of the tensor.
    pub(super) fn read_into(&self, start: usize, output: &mut [u8]) -> io::Result<()> {
        self.shard.read_at(self.offset + start as u64, output)
    }

    pub(super) fn read_all(&self) -> io::Result<Vec<u8>> {
        self.read_rows_of_size(0..1, self.bytes)
    }

    pub(super) fn read_rows(&self, rows: Range<usize>) -> io::Result<Vec<u8>> {
        self.read_rows_of_size(rows, self.row_bytes())
    }

    pub(super) fn read_rows_of_size(
        &self,
        rows: Range<usize>,
        row_bytes: usize,
    ) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; rows.len() * row_bytes];
        self.read_into(rows.start * row_bytes, &mut bytes)?;
        Ok(bytes)
    }

    pub(super) fn read_words(&self) -> io::Result<Vec<u32>> {
        Ok(little_endian_words(&self.read_all()?))
    }

    /// All its values. Unless it [`is_float`](Self::is_float), there are none.
    pub(super) fn read_floats(&self) -> io::Result<Vec<f32>> {
        Ok(self.widen(&self.read_all()?))
    }

    /// As [`read_floats`](Self::read_floats), for some of its rows.
    pub(super) fn read_float_rows(&self, rows: Range<usize>) -> io::Result<Vec<f32>> {
        Ok(self.widen(&self.read_rows(rows)?))
    }

    fn widen(&self, bytes: &[u8]) -> Vec<f32> {
        match self.encoding {
            Encoding::Float(weight_type) => weight_type.widen(bytes, 1),
            _ => Vec::new(),
        }
    }

    pub(super) fn prefetch_rows(&self, rows: &Range<usize>) {
        self.prefetch_rows_of_size(rows, self.row_bytes());
    }

    pub(super) fn prefetch_rows_of_size(&self, rows: &Range<usize>, row_bytes: usize) {
        let start = self.offset + (rows.start * row_bytes) as u64;
        self.shard.prefetch(start, rows.len() * row_bytes);
    }

    /// The error for contents that cannot be used. `cause` goes on from the file's name.
    pub(super) fn invalid_data(&self, cause: &str) -> io::Error {
        let message = format!("{} {cause}", self.shard.path.display());
        io::Error::new(io::ErrorKind::InvalidData, message)
    }
}

pub(super) fn little_endian_words(bytes: &[u8]) -> Vec<u32> {
    let (words, _) = bytes.as_chunks();
    words.iter().copied().map(u32::from_le_bytes).collect()
}
