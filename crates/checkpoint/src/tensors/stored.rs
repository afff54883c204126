use std::io;
use std::ops::Range;
use std::sync::Arc;

use furcate_kernels::WeightType;

use super::blocks::BlockType;
use super::shard::Shard;

/// Where a tensor lies in its file.
#[derive(Clone)]
pub struct Stored {
    pub(crate) shard: Arc<Shard>,
    pub(crate) offset: u64,
    pub(crate) bytes: usize,
    /// Its dimensions, outermost first.
    pub shape: Vec<usize>,
    pub(crate) encoding: Encoding,
}

#[derive(Clone, Copy)]
pub(crate) enum Encoding {
    Float(WeightType),
    Blocks(BlockType),
    /// MLX's: a stream of bits, with its scales and biases in two more tensors.
    Codes,
    /// Those of AWQ, GPTQ or compressed-tensors, likewise.
    Integers,
    /// Signed.
    Bytes,
    Fp8,
    Other(::safetensors::Dtype),
}

impl Stored {
    pub(super) fn row_bytes(&self) -> usize {
        self.bytes / self.shape.iter().rev().skip(1).product::<usize>().max(1)
    }

    pub(super) fn read(&self, rows: Range<usize>, row_bytes: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; rows.len() * row_bytes];
        self.shard
            .read_at(self.offset + (rows.start * row_bytes) as u64, &mut bytes)
            .map(|()| bytes)
    }

    pub(super) fn prefetch(&self, rows: &Range<usize>, row_bytes: usize) {
        self.shard.prefetch(
            self.offset + (rows.start * row_bytes) as u64,
            rows.len() * row_bytes,
        );
    }

    pub(super) fn is_float(&self) -> bool {
        matches!(self.encoding, Encoding::Float(_))
    }

    pub(super) fn words(&self) -> io::Result<Vec<u32>> {
        let bytes = self.read(0..1, self.bytes)?;
        Ok(bytes
            .as_chunks()
            .0
            .iter()
            .map(|&word| u32::from_le_bytes(word))
            .collect())
    }

    /// All its values, or none unless it [`is_float`](Self::is_float).
    pub(super) fn floats(&self) -> io::Result<Vec<f32>> {
        let Encoding::Float(weight_type) = self.encoding else {
            return Ok(Vec::new());
        };
        Ok(weight_type.widen(&self.read(0..1, self.bytes)?, 1))
    }

    /// The same for some of its rows.
    pub(super) fn float_rows(&self, rows: Range<usize>) -> io::Result<Vec<f32>> {
        let Encoding::Float(weight_type) = self.encoding else {
            return Ok(Vec::new());
        };
        Ok(weight_type.widen(&self.read(rows, self.row_bytes())?, 1))
    }

    /// Cuts a matrix or a vector into parts of these lengths, which must be all of it.
    pub fn split(&self, lengths: &[usize]) -> Option<Vec<Self>> {
        let (&all, rest) = self.shape.split_first()?;
        let (each, mut offset) = (self.bytes / all.max(1), self.offset);
        let parts = lengths.iter().map(|&len| {
            let (bytes, shape) = (len * each, [&[len], rest].concat());
            offset += bytes as u64;
            Self {
                offset: offset - bytes as u64,
                bytes,
                shape,
                ..self.clone()
            }
        });
        let sum = lengths
            .iter()
            .try_fold(0usize, |sum, &len| sum.checked_add(len));
        (sum == Some(all) && !lengths.contains(&0)).then(|| parts.collect())
    }
}
