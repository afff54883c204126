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
