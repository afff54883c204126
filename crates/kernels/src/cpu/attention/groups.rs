//! Numbers the query vectors of a pass, and cuts them into groups that read the same keys and values.

use std::ops::Range;

use crate::cpu::buffer::Buffer;
use crate::cpu::isa::Isa;
use crate::host::QueryInput;
use crate::inputs::HeadShape;
use crate::kv_blocks::ATTENTION_CHUNK;
use crate::layout::RowLayout;

/// One layer's attention in one pass.
pub(super) struct Attention<'a> {
    pub isa: Isa,
    pub queries: &'a Buffer,
    /// The row of each query, ascending.
    pub query_rows: &'a [usize],
    pub heads: HeadShape,
    pub layout: &'a RowLayout,
}

/// Query vectors of one tree that share a KV head.
pub(super) struct QueryGroup {
    pub tree: usize,
    pub kv_head: usize,
    /// The vectors of a KV head are numbered by their query, and then by their head.
    pub vectors: Range<usize>,
    /// The most positions that one of them sees.
    pub max_context_len: usize,
}

impl QueryGroup {
    pub fn chunks(&self) -> usize {
        self.max_context_len.div_ceil(ATTENTION_CHUNK)
    }
}

impl<'a> Attention<'a> {
    pub fn new(
        isa: Isa,
        queries: &QueryInput<'a, Buffer>,
        heads: HeadShape,
        layout: &'a RowLayout,
    ) -> Self {
        Self {
            isa,
            queries: queries.queries,
            query_rows: queries.rows,
            heads,
            layout,
        }
    }

    /// The query heads that share a KV head.
    pub fn heads_per_kv(&self) -> usize {
        self.heads.query_heads / self.heads.kv_heads
    }

    /// The position of a query in its sequence.
    pub fn position(&self, query: usize) -> usize {
        self.layout.position(self.query_rows[query])
    }

    /// How many positions a query vector sees.
    pub fn context_len(&self, vector: usize) -> usize {
        self.position(vector / self.heads_per_kv()) + 1
    }

    /// A query vector's row and first column, both among the queries and in the output.
    pub fn row_and_column(&self, group: &QueryGroup, vector: usize) -> (usize, usize) {
        let heads_per_kv = self.heads_per_kv();
        let head = group.kv_head * heads_per_kv + vector % heads_per_kv;
        (vector / heads_per_kv, head * self.heads.head_size)
    }

    /// The query vectors of a range of the pass's rows.
    fn vectors_of(&self, rows: Range<usize>) -> Range<usize> {
        let first_vector_from = |row| {
            let query = self
                .query_rows
                .partition_point(|&query_row| query_row < row);
            query * self.heads_per_kv()
        };
        first_vector_from(rows.start)..first_vector_from(rows.end)
    }

    /// Which of a group's vectors belong to a range of the pass's rows, counted from its first.
    pub fn vectors_within(&self, group: &QueryGroup, rows: Range<usize>) -> Range<usize> {
        let Range { start, end } = group.vectors;
        let vectors = self.vectors_of(rows);
        vectors.start.clamp(start, end) - start..vectors.end.clamp(start, end) - start
    }

    /// Replaces `groups` by groups of at most `max_vectors`, which cover every query vector once.
    pub fn make_groups(&self, max_vectors: usize, groups: &mut Vec<QueryGroup>) {
        groups.clear();
        for (tree_index, tree) in self.layout.trees().iter().enumerate() {
            let spans = &self.layout.spans()[tree.spans.clone()];
            let tree_rows = spans[0].rows.start..spans[spans.len() - 1].rows.end;
            let tree_vectors = self.vectors_of(tree_rows);
            for kv_head in 0..self.heads.kv_heads {
                for first in tree_vectors.clone().step_by(max_vectors) {
                    let vectors = first..tree_vectors.end.min(first + max_vectors);
                    let context_lens = vectors.clone().map(|vector| self.context_len(vector));
                    groups.push(QueryGroup {
                        tree: tree_index,
                        kv_head,
                        vectors,
                        max_context_len: context_lens.max().unwrap_or(0),
                    });
                }
            }
        }
        // The output is not initialised, so its safety rests on these two.
        let vector_count: usize = groups.iter().map(|group| group.vectors.len()).sum();
        assert!(self.query_rows.is_sorted());
        assert_eq!(
            vector_count * self.heads.head_size,
            self.query_rows.len() * self.queries.width()
        );
    }
}
