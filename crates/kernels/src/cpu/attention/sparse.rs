//! Attention over the positions that an indexer chose. A query's chunks are runs of 256 of those.

use std::ops::Range;

use super::float::exponentiate;
use super::groups::Attention;
use super::merge::{ChunkedAttention, Merger, attend_all, partial_lines};
use crate::cpu::buffer::{Buffer, UninitBuffer};
use crate::cpu::isa::{LANES, Line, with_simd};
use crate::cpu::kv_cache::KvCache;
use crate::cpu::sparse_kv_cache::NewRows;
use crate::cpu::sparse_matmul::QueryHeads;
use crate::kv_blocks::ATTENTION_CHUNK;
use crate::sparsity::Sparse;

/// Each query sees other positions, so a group is the heads of one query that share a KV head.
struct SparseAttention<'a> {
    attention: &'a Attention<'a>,
    sparse: &'a Sparse<'a, Buffer>,
    past: &'a [KvCache],
    new_rows: &'a NewRows,
    output: &'a UninitBuffer,
}

pub(super) fn attend(
    attention: &Attention,
    sparse: &Sparse<Buffer>,
    past: &[KvCache],
    new_rows: &NewRows,
) -> Buffer {
    let rows = attention.query_rows.len();
    let width = attention.heads.kv_heads * attention.heads_per_kv() * attention.heads.head_size;
    assert_eq!(attention.queries.rows(), rows);
    assert_eq!(attention.queries.width(), width);
    let output = UninitBuffer::new(rows, width);
    let work = SparseAttention {
        attention,
        sparse,
        past,
        new_rows,
        output: &output,
    };
    attend_all(attention.isa, &work);
    // SAFETY: the groups cover every query and head, which is the whole shape as asserted above.
    unsafe { output.assume_init() }
}

impl SparseAttention<'_> {
    /// Successive groups have the same KV head, so that a thread reads much the same rows for each.
    fn query_and_kv_head(&self, group: usize) -> (usize, usize) {
        let queries = self.attention.query_rows.len();
        (group % queries, group / queries)
    }

    /// How many positions a query sees.
    fn visible_count(&self, query: usize) -> usize {
        let position = self.attention.position(query);
        position + 1 - self.sparse.sparsity.dropped(position)
    }

    /// Fills the partials of a group's heads for one chunk of encoded keys and values.
    fn attend_chunk(
        &self,
        heads: &QueryHeads,
        keys: &[&[u8]],
        values: &[&[u8]],
        partials: &mut [Line],
    ) {
        let head_size = self.head_size();
        let partial_lines = partial_lines(head_size);
        let scale = 1.0 / (head_size as f32).sqrt();

        let mut scores = heads.dot_products(keys, values);
        let scores_by_head = scores[..self.attention.heads_per_kv()].iter_mut();
        with_simd!(self.attention.isa, simd => for (head, scores) in scores_by_head.enumerate() {
            let stats = exponentiate(simd, scores, keys.len(), scale);
            stats.write(&mut partials[(head + 1) * partial_lines - 1]);
        });

        let sums = heads.weighted_sums(&mut scores, values);
        let sums_by_head = sums.chunks_exact(head_size.div_ceil(LANES));
        for (partial, sums) in partials.chunks_exact_mut(partial_lines).zip(sums_by_head) {
            partial[..sums.len()].copy_from_slice(sums);
        }
    }
}

impl ChunkedAttention for SparseAttention<'_> {
    fn group_count(&self) -> usize {
        self.attention.query_rows.len() * self.attention.heads.kv_heads
    }

    fn head_size(&self) -> usize {
        self.attention.heads.head_size
    }

    fn vector_count(&self, _group: usize) -> usize {
        self.attention.heads_per_kv()
    }

    fn chunk_count(&self, group: usize) -> usize {
        let (query, _) = self.query_and_kv_head(group);
        self.visible_count(query).div_ceil(ATTENTION_CHUNK)
    }

    fn attend(&self, group: usize, chunks: Range<usize>, merger: &mut Merger) {
        let attention = self.attention;
        let shape = attention.heads;
        let (query, kv_head) = self.query_and_kv_head(group);
        let group_width = attention.heads_per_kv() * shape.head_size;
        let heads = &attention.queries.row(query)[kv_head * group_width..][..group_width];
        let heads = QueryHeads::new(attention.isa, heads, shape.head_size, shape.kv_format);

        let row = attention.query_rows[query];
        let sequence = self.new_rows.sequence_of(attention.layout, self.past, row);
        let query_position = attention.position(query);
        let sparsity = self.sparse.sparsity;
        let chosen_groups = match self.sparse.chosen {
            Some(chosen) => chosen.row(query),
            None => &[],
        };
        for chunk in chunks {
            let start = chunk * ATTENTION_CHUNK;
            let end = self.visible_count(query).min(start + ATTENTION_CHUNK);
            let key_and_value = |index| {
                let position = sparsity.visible_position(query_position, chosen_groups, index);
                let key = sequence.head(position, kv_head);
                let value = sequence.head(position, shape.kv_heads + kv_head);
                (key, value)
            };
            let (keys, values): (Vec<_>, Vec<_>) = (start..end).map(key_and_value).unzip();
            merger.add_chunk(|partials| self.attend_chunk(&heads, &keys, &values, partials));
        }
    }

    fn write_output(&self, group: usize, vector: usize, values: &[f32]) {
        let (query, kv_head) = self.query_and_kv_head(group);
        let head = kv_head * self.attention.heads_per_kv() + vector;
        // SAFETY: only this group has these heads of this query.
        unsafe { self.output.write(query, head * values.len(), values) };
    }
}
