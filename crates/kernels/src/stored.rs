//! The parts of a state as bytes: a series of counts and of byte strings, in little-endian order.
//!
//! A block of a KV cache can hold positions past the cache's end, which belong to another sequence.
//! Those are written as zeros, so that a file reveals nothing but its own text.

use std::io;

use crate::inputs::HeadShape;
use crate::kv_blocks::KV_BLOCK;
use crate::sparsity::slot_in_block;
use crate::state_part::malformed;

/// What the blocks of a KV cache hold.
#[derive(Clone, Copy, Debug)]
pub enum KvKind {
    /// The keys and values of attention.
    Dense(HeadShape),
    /// The same for attention with an indexer.
    Sparse(HeadShape),
    /// An indexer's key for each group of this many positions.
    GroupKeys(usize),
}

/// How many of the first slots of a block have the key of a group, in a cache of `len` positions.
pub(crate) fn filled_group_slots(block: usize, len: usize, group: usize) -> usize {
    let positions = block * KV_BLOCK..len.min((block + 1) * KV_BLOCK);
    let mut group_ends = positions.filter(|position| (position + 1).is_multiple_of(group));
    group_ends
        .next_back()
        .map_or(0, |last| slot_in_block(last, group) + 1)
}

/// How many positions of a block belong to a cache of `len`.
pub(crate) fn filled_positions(block: usize, len: usize) -> usize {
    (len - block * KV_BLOCK).min(KV_BLOCK)
}

/// `bytes` has rows of `slots` slots of `slot_bytes`. This zeroes all but each row's first `filled`.
pub(crate) fn clear_slots(bytes: &mut [u8], slots: usize, slot_bytes: usize, filled: usize) {
    if filled < slots {
        for row in bytes.chunks_exact_mut(slots * slot_bytes) {
            row[filled * slot_bytes..].fill(0);
        }
    }
}

/// Collects the parts.
#[derive(Debug, Default)]
pub struct PartWriter(Vec<u8>);

impl PartWriter {
    /// Adds a number.
    pub fn count(&mut self, count: usize) {
        self.0.extend((count as u64).to_le_bytes());
    }

    /// Adds a byte string, and returns the copy, which may still be changed.
    pub fn bytes(&mut self, bytes: &[u8]) -> &mut [u8] {
        self.count(bytes.len());
        let start = self.0.len();
        self.0.extend_from_slice(bytes);
        &mut self.0[start..]
    }

    /// All that was added.
    pub fn finish(self) -> Vec<u8> {
        self.0
    }
}

/// Reads what a [`PartWriter`] wrote, in the same order.
#[derive(Debug)]
pub struct PartReader<'a>(pub &'a [u8]);

impl<'a> PartReader<'a> {
    /// The next number.
    pub fn count(&mut self) -> io::Result<usize> {
        let (count, rest) = self.0.split_first_chunk().ok_or_else(malformed)?;
        self.0 = rest;
        usize::try_from(u64::from_le_bytes(*count)).map_err(|_| malformed())
    }

    /// The next byte string, as values of the type `T`. There is at least one.
    pub fn values<T: bytemuck::Pod>(&mut self) -> io::Result<Vec<T>> {
        Ok(bytemuck::pod_collect_to_vec(self.bytes_of::<T>()?))
    }

    /// The same as bytes, which need not be aligned.
    pub(crate) fn bytes_of<T>(&mut self) -> io::Result<&'a [u8]> {
        let len = self.count()?;
        if len == 0 || !len.is_multiple_of(size_of::<T>()) {
            return Err(malformed());
        }
        self.0.split_off(..len).ok_or_else(malformed)
    }

    /// A count, and then that many items.
    pub fn list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> io::Result<T>,
    ) -> io::Result<Vec<T>> {
        (0..self.count()?).map(|_| item(self)).collect()
    }
}

/// Turns the parts of a device's states into bytes and back, within [`transfer`](Self::transfer).
pub trait StoreStates: crate::Kernels {
    /// Names whatever in the device, its driver or its kernels changes a bit of a state.
    fn arithmetic_name(&self) -> String;

    /// Runs `work`, which writes or reads parts, on this thread. A pass may be under way.
    fn transfer<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T;

    /// Writes the blocks of `cache` that hold any of the positions from `start` up to `end`. A block
    /// that `end` cuts is left for the next call. Without an end, all the rest is written.
    fn write_kv(
        &self,
        cache: &Self::KvCache,
        kind: KvKind,
        start: usize,
        end: Option<usize>,
        writer: &mut PartWriter,
    );

    /// Appends the blocks of one such call to `cache`.
    fn read_kv(
        &self,
        pool: &Self::StatePool,
        cache: &mut Self::KvCache,
        reader: &mut PartReader,
    ) -> io::Result<()>;

    /// Writes rows that are all of one pool.
    fn write_rows(&self, rows: &[Self::CachedRow], writer: &mut PartWriter);

    /// Reads them.
    fn read_rows(
        &self,
        pool: &Self::StatePool,
        reader: &mut PartReader,
    ) -> io::Result<Vec<Self::CachedRow>>;

    /// Writes a state of the delta rule.
    fn write_recurrent(&self, state: &Self::RecurrentState, writer: &mut PartWriter);

    /// Reads it.
    fn read_recurrent(
        &self,
        pool: &Self::StatePool,
        reader: &mut PartReader,
    ) -> io::Result<Self::RecurrentState>;
}
