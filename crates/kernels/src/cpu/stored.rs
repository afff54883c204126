//! The CPU's states as bytes. They lie in the same way under every instruction set.

use std::io;
use std::sync::Arc;

use super::Cpu;
use super::buffer::Buffer;
use super::delta_rule::{LoggedToken, RecurrentState, StripRow};
use super::isa::{LANES, Line};
use super::kv_cache::KvCache;
use super::slab::Slab;
use crate::kv_blocks::KV_BLOCK;
use crate::sparsity::slots_per_block;
use crate::stored::{
    KvKind, PartReader, PartWriter, StoreStates, clear_slots, filled_group_slots, filled_positions,
};

/// Zeroes what block number `index` has beyond a cache of `len` positions.
fn clear_unused(block: &mut [u8], kind: KvKind, index: usize, len: usize) {
    let filled = filled_positions(index, len);
    match kind {
        KvKind::Dense(heads) => {
            let slab = Slab::of_block(heads);
            for head in block.chunks_exact_mut(slab.lines() * size_of::<Line>()) {
                slab.clear_after(head, filled);
            }
        }
        KvKind::Sparse(heads) => {
            let padded_size = heads.head_size.next_multiple_of(LANES);
            clear_slots(
                block,
                KV_BLOCK,
                heads.kv_format.head_bytes(padded_size),
                filled,
            );
        }
        KvKind::GroupKeys(group) => {
            let slots = slots_per_block(group);
            let filled = filled_group_slots(index, len, group);
            clear_slots(block, slots, block.len() / slots, filled);
        }
    }
}

fn write_row(row: &Buffer, writer: &mut PartWriter) {
    writer.bytes(bytemuck::cast_slice(row.values()));
}

fn read_row(reader: &mut PartReader) -> io::Result<Buffer> {
    let values = reader.values::<f32>()?;
    let width = values.len();
    Ok(Buffer::new(values, width))
}

fn read_block(reader: &mut PartReader) -> io::Result<Arc<[Line]>> {
    let lines = reader.bytes_of::<Line>()?.chunks_exact(size_of::<Line>());
    Ok(lines.map(bytemuck::pod_read_unaligned).collect())
}

impl StoreStates for Cpu {
    fn arithmetic_name(&self) -> String {
        concat!("cpu, kernels ", env!("SOURCE_DIGEST")).to_owned()
    }

    fn transfer<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        work()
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
        writer.count(indices.len());
        for index in indices {
            let block = writer.bytes(bytemuck::cast_slice(cache.block_at(index * KV_BLOCK)));
            clear_unused(block, kind, index, len);
        }
    }

    fn read_kv(&self, _pool: &(), cache: &mut KvCache, reader: &mut PartReader) -> io::Result<()> {
        let len = reader.count()?;
        cache.extend_to(len, reader.list(read_block)?)
    }

    fn write_rows(&self, rows: &[Buffer], writer: &mut PartWriter) {
        writer.count(rows.len());
        for row in rows {
            write_row(row, writer);
        }
    }

    fn read_rows(&self, _pool: &(), reader: &mut PartReader) -> io::Result<Vec<Buffer>> {
        reader.list(read_row)
    }

    fn write_recurrent(&self, state: &RecurrentState, writer: &mut PartWriter) {
        let strips = state.checkpoint.as_deref().unwrap_or_default();
        writer.count(strips.len());
        for strip in strips {
            writer.bytes(bytemuck::cast_slice(strip));
        }
        writer.count(state.log.len());
        for token in &state.log {
            write_row(&token.keys_values, writer);
            write_row(&token.gates, writer);
        }
    }

    fn read_recurrent(&self, _pool: &(), reader: &mut PartReader) -> io::Result<RecurrentState> {
        let strips = reader.list(PartReader::values::<StripRow>)?;
        let log = reader.list(|reader| {
            Ok(LoggedToken {
                keys_values: read_row(reader)?,
                gates: read_row(reader)?,
            })
        })?;
        Ok(RecurrentState {
            checkpoint: (!strips.is_empty()).then(|| strips.into()),
            log,
        })
    }
}
