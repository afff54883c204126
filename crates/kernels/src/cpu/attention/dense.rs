//! Attention over all earlier positions: finds the segments of each chunk, and runs a kernel on them.

use std::cell::Cell;
use std::ops::Range;

use smallvec::SmallVec;

use super::groups::{Attention, QueryGroup};
use super::merge::{ChunkedAttention, Merger, attend_all};
use super::segment::{PreparedQueries, Segment};
use super::{float, integer};
use crate::cpu::buffer::{Buffer, UninitBuffer};
use crate::cpu::isa::{LANES, Line};
use crate::cpu::kv_cache::KvCache;
use crate::cpu::slab::{NewHead, Slab};
use crate::cpu::thread_pool;
use crate::host::KvInput;
use crate::kv_blocks::{ATTENTION_CHUNK, KV_BLOCK};
use crate::kv_format::KvFormat;
use crate::layout::RowLayout;

/// The most query vectors that share one reading of the keys and values.
const MAX_GROUP_VECTORS: usize = 48;

// These keep their memory from call to call, so that a decode step allocates nothing.
thread_local! {
    static PREPARED_QUERIES: Cell<PreparedQueries> = Cell::default();
    static GROUPS: Cell<Vec<QueryGroup>> = const { Cell::new(Vec::new()) };
    static NEW_SLABS: Cell<Vec<Line>> = const { Cell::new(Vec::new()) };
}

type Segments<'a> = SmallVec<[Segment<'a>; 2 * ATTENTION_CHUNK / KV_BLOCK]>;

/// Where the keys and values are.
#[derive(Clone, Copy)]
enum KvSource<'a> {
    /// All are in the KV cache of their tree.
    Caches(&'a [KvCache]),
    /// Earlier ones are in the cache of their root, and this pass's are in a slab for each head.
    PastAndNew {
        past: &'a [KvCache],
        slab: Slab,
        new_slabs: &'a [Line],
    },
}

struct DenseAttention<'a> {
    attention: &'a Attention<'a>,
    source: KvSource<'a>,
    groups: &'a [QueryGroup],
    output: &'a UninitBuffer,
}

/// Attends in trees of one span each, whose `caches` have this pass's keys and values already.
pub(super) fn attend_to_caches(attention: &Attention, caches: &[KvCache]) -> Buffer {
    attend(attention, KvSource::Caches(caches))
}

/// Attends in any forest.
pub(super) fn attend_to_past_and_new(
    attention: &Attention,
    past: &[KvCache],
    kv: &KvInput<Buffer>,
) -> Buffer {
    let layout = attention.layout;
    // Each span may skip a slot, and a kernel may read two panels from any slot. What lies in unused
    // slots is left from earlier calls, and reaches no result.
    let min_slots = layout.rows() + layout.spans().len() + KV_BLOCK;
    // An odd number of vectors keeps the slab's rows from competing for the same sets of the cache.
    let slab = Slab {
        slots: (min_slots.div_ceil(LANES) | 1) * LANES,
        ..Slab::of_block(attention.heads)
    };
    let len = attention.heads.kv_heads * slab.lines();
    let mut new_slabs = NEW_SLABS.take();
    new_slabs.resize(new_slabs.len().max(len), Line::default());
    thread_pool::for_each_chunk(&mut new_slabs[..len], slab.lines(), |head, memory| {
        for (index, span) in layout.spans().iter().enumerate() {
            let slot = first_slot_of(layout, index);
            slab.fill(
                attention.isa,
                memory,
                slot,
                NewHead { kv, head },
                span.rows.clone(),
            );
        }
    });
    let source = KvSource::PastAndNew {
        past,
        slab,
        new_slabs: &new_slabs,
    };
    let output = attend(attention, source);
    NEW_SLABS.set(new_slabs);
    output
}

/// Where a span starts in the slabs of this pass. Values lie in pairs of positions, so a slot is
/// skipped wherever that gives an even position an even slot.
fn first_slot_of(layout: &RowLayout, span_index: usize) -> usize {
    let span = &layout.spans()[span_index];
    let earliest = span.rows.start + span_index;
    earliest + (earliest + span.position) % 2
}

fn attend(attention: &Attention, source: KvSource) -> Buffer {
    let output = UninitBuffer::new(attention.query_rows.len(), attention.queries.width());
    let mut groups = GROUPS.take();
    attention.make_groups(MAX_GROUP_VECTORS, &mut groups);
    let chunks: usize = groups.iter().map(QueryGroup::chunks).sum();
    if chunks < thread_pool::thread_count() {
        // Some threads would have no work, so each vector becomes a group.
        attention.make_groups(1, &mut groups);
    }
    let work = DenseAttention {
        attention,
        source,
        groups: &groups,
        output: &output,
    };
    attend_all(attention.isa, &work);
    GROUPS.set(groups);
    // SAFETY: the groups cover every query row and head, as `make_groups` asserts.
    unsafe { output.assume_init() }
}

impl ChunkedAttention for DenseAttention<'_> {
    fn group_count(&self) -> usize {
        self.groups.len()
    }

    fn head_size(&self) -> usize {
        self.attention.heads.head_size
    }

    fn vector_count(&self, group: usize) -> usize {
        self.groups[group].vectors.len()
    }

    fn chunk_count(&self, group: usize) -> usize {
        self.groups[group].chunks()
    }

    fn attend(&self, group: usize, chunks: Range<usize>, merger: &mut Merger) {
        let isa = self.attention.isa;
        let group = &self.groups[group];
        let kernel = match self.attention.heads.kv_format {
            KvFormat::F32 | KvFormat::F16 => float::attend,
            KvFormat::Int16 => integer::attend::<i16>,
            KvFormat::Int8 => integer::attend::<i8>,
        };
        let mut queries = PREPARED_QUERIES.take();
        self.prepare_queries(group, &mut queries);
        let mut segments = Segments::new();
        for chunk in chunks {
            segments.clear();
            self.add_cached_segments(group, chunk, &queries.context_lens, &mut segments);
            self.add_new_segments(group, chunk, &mut segments);
            merger.add_chunk(|partials| kernel(isa, &mut queries, chunk, &segments, partials));
        }
        PREPARED_QUERIES.set(queries);
    }

    fn write_output(&self, group: usize, vector: usize, values: &[f32]) {
        let group = &self.groups[group];
        let (row, column) = self
            .attention
            .row_and_column(group, group.vectors.start + vector);
        // SAFETY: only this group has this vector.
        unsafe { self.output.write(row, column, values) };
    }
}

impl<'a> DenseAttention<'a> {
    fn prepare_queries(&self, group: &QueryGroup, prepared: &mut PreparedQueries) {
        let attention = self.attention;
        let head_size = attention.heads.head_size;
        let kv_format = attention.heads.kv_format;
        let context_lens = group
            .vectors
            .clone()
            .map(|vector| attention.context_len(vector));
        prepared.head_size = head_size;
        prepared.score_scales.clear();
        prepared.context_lens.clear();
        prepared.context_lens.extend(context_lens);
        let vectors = group.vectors.clone().map(|vector| {
            let (row, column) = attention.row_and_column(group, vector);
            &attention.queries.row(row)[column..column + head_size]
        });
        if kv_format.is_integer() {
            integer::prepare(attention.isa, kv_format, prepared, vectors);
        } else {
            float::prepare(prepared, vectors);
        }
    }

    /// Adds a segment for each block of the KV cache in this chunk.
    fn add_cached_segments(
        &self,
        group: &QueryGroup,
        chunk: usize,
        context_lens: &[usize],
        segments: &mut Segments<'a>,
    ) {
        let Attention { heads, layout, .. } = *self.attention;
        let cache = match self.source {
            KvSource::Caches(caches) => &caches[group.tree],
            KvSource::PastAndNew { past, .. } => &past[layout.trees()[group.tree].root],
        };
        let slab = Slab::of_block(heads);
        let slab_lines = slab.lines();
        let slab_at = |position, head| &cache.block_at(position)[head * slab_lines..][..slab_lines];
        let len = cache.len.min(group.max_context_len);
        let chunk_start = chunk * ATTENTION_CHUNK;
        let chunk_end = len.min(chunk_start + ATTENTION_CHUNK);
        for start in (chunk_start..chunk_end).step_by(KV_BLOCK) {
            let end = len.min(start + KV_BLOCK);
            let first_to_see = context_lens.iter().take_while(|&&len| len <= start).count();
            let next_memory = if start + ATTENTION_CHUNK < len {
                slab_at(start + ATTENTION_CHUNK, group.kv_head)
            } else {
                // After its last chunk, a thread usually goes on to the first chunk of the next head.
                slab_at(start - chunk_start, (group.kv_head + 1) % heads.kv_heads)
            };
            segments.push(Segment {
                positions: start - chunk_start..end - chunk_start,
                slab,
                memory: slab_at(start, group.kv_head),
                first_slot: 0,
                seen_by: first_to_see..context_lens.len(),
                next_memory,
            });
        }
    }

    /// Adds this pass's rows that the group sees in this chunk, cut where blocks would end.
    fn add_new_segments(&self, group: &QueryGroup, chunk: usize, segments: &mut Segments<'a>) {
        let KvSource::PastAndNew {
            slab, new_slabs, ..
        } = self.source
        else {
            return;
        };
        let layout = self.attention.layout;
        let memory = &new_slabs[group.kv_head * slab.lines()..][..slab.lines()];
        let chunk_start = chunk * ATTENTION_CHUNK;
        let chunk_end = group.max_context_len.min(chunk_start + ATTENTION_CHUNK);
        for span_index in layout.trees()[group.tree].spans.clone() {
            let span = &layout.spans()[span_index];
            let span_end = chunk_end.min(span.position + span.rows.len());
            let mut start = chunk_start.max(span.position);
            while start < span_end {
                let offset = start - span.position;
                let rows_that_see = span.rows.start + offset..layout.subtree(span_index).end;
                let seen_by = self.attention.vectors_within(group, rows_that_see);
                if seen_by.is_empty() {
                    break;
                }
                let end = span_end.min((start + 1).next_multiple_of(KV_BLOCK));
                segments.push(Segment {
                    positions: start - chunk_start..end - chunk_start,
                    slab,
                    memory,
                    first_slot: first_slot_of(layout, span_index) + offset,
                    seen_by,
                    // These slabs were just written, so there is nothing worth prefetching.
                    next_memory: &memory[..1],
                });
                start = end;
            }
        }
    }
}
