//! A GPU's states as bytes. Each transfer takes its turn on the device, between two passes.

use std::io;
use std::sync::Arc;

use burn_cubecl::CubeRuntime;

use super::delta_rule::RecurrentState;
use super::kernels::Gpu;
use super::kv_cache::KvCache;
use super::pool::{LayerPools, Slot};
use crate::kv_blocks::KV_BLOCK;
use crate::sparsity::slots_per_block;
use crate::state_part::malformed;
use crate::stored::{
    KvKind, PartReader, PartWriter, StoreStates, clear_slots, filled_group_slots, filled_positions,
};
use crate::{Kernels, RowSource};

/// Zeroes what block number `index` has beyond a cache of `len` positions.
fn clear_unused(block: &mut [u8], kind: KvKind, index: usize, len: usize) {
    match kind {
        KvKind::Dense(heads) | KvKind::Sparse(heads) => {
            let vector_bytes = 4 * heads.kv_format.element_bytes();
            clear_slots(block, KV_BLOCK, vector_bytes, filled_positions(index, len));
        }
        KvKind::GroupKeys(group) => {
            let slots = slots_per_block(group);
            let filled = filled_group_slots(index, len, group);
            clear_slots(block, slots, block.len() / slots, filled);
        }
    }
}

impl<R: CubeRuntime> Gpu<R> {
    pub(crate) fn with_target(mut self, target: String) -> Self {
        self.context.target = target;
        self
    }

    /// Writes slots of one pool. `finish` gets each one's place in the list, and its bytes.
    fn write_slots<'a>(
        &self,
        slots: impl Iterator<Item = &'a Arc<Slot>>,
        writer: &mut PartWriter,
        finish: impl Fn(usize, &mut [u8]),
    ) {
        let sources = Vec::from_iter(slots.map(RowSource::Cached));
        writer.count(sources.len());
        if sources.is_empty() {
            return;
        }
        let words = self.download(self.gather(None, &sources));
        for (place, slot) in words.chunks(words.len() / sources.len()).enumerate() {
            finish(place, writer.bytes(bytemuck::cast_slice(slot)));
        }
    }
}

impl<R: CubeRuntime> StoreStates for Gpu<R> {
    fn arithmetic_name(&self) -> String {
        format!("{}, kernels {}", self.context.target, env!("SOURCE_DIGEST"))
    }

    fn transfer<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.enter(work)
    }

    fn write_kv(
        &self,
        cache: &KvCache,
        kind: KvKind,
        start: usize,
        end: Option<usize>,
        writer: &mut PartWriter,
    ) {
        let (indices, len) = cache.blocks_between(start, end);
        writer.count(len);
        let blocks = indices
            .clone()
            .map(|index| cache.block_at(index * KV_BLOCK));
        self.write_slots(blocks, writer, |place, block| {
            clear_unused(block, kind, indices.start + place, len);
        });
    }

    fn read_kv(
        &self,
        pools: &LayerPools,
        cache: &mut KvCache,
        reader: &mut PartReader,
    ) -> io::Result<()> {
        let len = reader.count()?;
        cache.extend_to(len, self.read_rows(pools, reader)?)
    }

    fn write_rows(&self, rows: &[Arc<Slot>], writer: &mut PartWriter) {
        self.write_slots(rows.iter(), writer, |_, _| {});
    }

    fn read_rows(&self, pools: &LayerPools, reader: &mut PartReader) -> io::Result<Vec<Arc<Slot>>> {
        // Slots are only ever copied, so their words can pass for floats.
        let slots = reader.list(PartReader::values::<f32>)?;
        let Some(width) = slots.first().map(Vec::len) else {
            return Ok(Vec::new());
        };
        if slots.iter().any(|slot| slot.len() != width) {
            return Err(malformed());
        }
        let all_rows = Vec::from_iter(0..slots.len());
        let rows = self.upload(slots.concat(), [slots.len(), width]);
        Ok(self.cache_rows(pools, &rows, &all_rows).into_vec())
    }

    fn write_recurrent(&self, state: &RecurrentState, writer: &mut PartWriter) {
        self.write_rows(state.checkpoint.as_slice(), writer);
        self.write_rows(&state.log, writer);
    }

    fn read_recurrent(
        &self,
        pools: &LayerPools,
        reader: &mut PartReader,
    ) -> io::Result<RecurrentState> {
        Ok(RecurrentState {
            checkpoint: self.read_rows(pools, reader)?.pop(),
            log: self.read_rows(pools, reader)?,
        })
    }
}
