//! Attention over the positions that an indexer chose. A query's chunks are runs of 256 of those.

use std::ops::Range;

use super::float::exponentiate;
use super::partials::{Groups, Merger, attend_all, partial_lines};
use crate::Sparse;
use crate::blocks::CHUNK;
use crate::cpu::attention::Attention;
use crate::cpu::buffer::{Buffer, Unfilled};
use crate::cpu::isa::{LANES, with_simd};
use crate::cpu::key_values::KeyValues;
use crate::cpu::row_blocks::Fresh;
use crate::cpu::scattered::Query;

/// A group is the heads of one query that share a key/value head.
struct Work<'a> {
    attention: &'a Attention<'a>,
    sparse: &'a Sparse<'a, Buffer>,
    past: &'a [KeyValues],
    /// The pass's keys and then its values.
    fresh: &'a Fresh,
    output: &'a Unfilled,
}

pub(in crate::cpu) fn attend(
    attention: &Attention,
    sparse: &Sparse<Buffer>,
    past: &[KeyValues],
    fresh: &Fresh,
) -> Buffer {
    let Attention {
        isa,
        queries,
        query_rows,
        heads,
        ..
    } = *attention;
    let width = heads.key_value * attention.sharing_heads() * heads.size;
    assert_eq!([queries.rows(), queries.width()], [query_rows.len(), width]);
    let output = Unfilled::new(query_rows.len(), width);
    attend_all(
        isa,
        &Work {
            attention,
            sparse,
            past,
            fresh,
            output: &output,
        },
    );
    // SAFETY: the groups cover every query and head, which is the whole shape as asserted above.
    unsafe { output.finish() }
}

impl Work<'_> {
    /// A thread's groups follow each other in one head, and so read much the same rows.
    fn query_and_head(&self, group: usize) -> (usize, usize) {
        let queries = self.attention.query_rows.len();
        (group % queries, group / queries)
    }

    fn position(&self, query: usize) -> usize {
        self.attention
            .layout
            .position(self.attention.query_rows[query])
    }

    /// How many positions a query sees.
    fn len(&self, query: usize) -> usize {
        let position = self.position(query);
        position + 1 - self.sparse.sparsity.dropped(position)
    }
}

impl Groups for Work<'_> {
    fn count(&self) -> usize {
        self.attention.query_rows.len() * self.attention.heads.key_value
    }

    fn head_size(&self) -> usize {
        self.attention.heads.size
    }

    fn vectors(&self, _: usize) -> usize {
        self.attention.sharing_heads()
    }

    fn chunks(&self, group: usize) -> usize {
        self.len(self.query_and_head(group).0).div_ceil(CHUNK)
    }

    fn attend(&self, group: usize, chunks: Range<usize>, merger: &mut Merger) {
        let Attention {
            isa,
            queries,
            query_rows,
            heads,
            layout,
        } = *self.attention;
        let (index, head) = self.query_and_head(group);
        let vectors = self.vectors(group);
        let size = heads.size;
        let scale = 1.0 / (size as f32).sqrt();
        let sharing_heads = &queries.row(index)[head * vectors * size..][..vectors * size];
        let query = Query::new(isa, sharing_heads, size, heads.kv);
        let path = self.fresh.path(layout, self.past, query_rows[index]);
        let position = self.position(index);
        let chosen = self.sparse.chosen.map_or(&[][..], |all| all.row(index));
        for chunk in chunks {
            let listed = chunk * CHUNK..self.len(index).min((chunk + 1) * CHUNK);
            let (keys, values): (Vec<_>, Vec<_>) = listed
                .map(|nth| self.sparse.sparsity.seen(position, chosen, nth))
                .map(|seen| (path.row(seen, head), path.row(seen, heads.key_value + head)))
                .unzip();
            let mut scores = query.scores(&keys, &values);
            merger.add_chunk(|partials| {
                let partial_lines = partial_lines(size);
                with_simd!(isa, simd => for (vector, scores) in scores[..vectors].iter_mut().enumerate() {
                    let softmax = exponentiate(simd, scores, keys.len(), scale);
                    softmax.write(&mut partials[(vector + 1) * partial_lines - 1]);
                });
                let sums = query.mix(&mut scores, &values);
                let sums = sums.chunks_exact(size.div_ceil(LANES));
                for (partial, sums) in partials.chunks_exact_mut(partial_lines).zip(sums) {
                    partial[..sums.len()].copy_from_slice(sums);
                }
            });
        }
    }

    fn write(&self, group: usize, vector: usize, values: &[f32]) {
        let (query, head) = self.query_and_head(group);
        let column = (head * self.vectors(group) + vector) * values.len();
        // SAFETY: only this group has these heads of this query.
        unsafe { self.output.write(query, column, values) };
    }
}
