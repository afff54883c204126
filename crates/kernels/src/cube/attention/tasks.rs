//! The table that tells the attention kernel what to do: its entries, and how they are read.
//!
//! A task is a tile of query heads that see the same keys, either for one chunk or for all the
//! chunks that are left. Every offset in an entry points into the same table.

use cubecl::prelude::*;

use crate::cube::math::read_usize;
use crate::cube::pool::IN_POOL;
use crate::kv_blocks::KV_BLOCK;

pub(super) struct TaskEntry {
    /// The offset of a list of [`QueryEntry`].
    pub queries: usize,
    /// The tile's first row and its number of rows, among the heads of that list which share one
    /// KV head.
    pub first_head: usize,
    pub head_count: usize,
    /// The offset of the [`SpanEntry`] of the deepest query.
    pub span: usize,
    pub first_chunk: usize,
    /// One more than the last position that any of its queries sees.
    pub end: usize,
    /// A final task starts from the earlier chunks' partial results, and writes the output. Any
    /// other task writes one chunk's partial result.
    pub is_final: bool,
}

const TASK_QUERIES: usize = 0;
const TASK_FIRST_HEAD: usize = 1;
pub(super) const TASK_HEAD_COUNT: usize = 2;
const TASK_SPAN: usize = 3;
pub(super) const TASK_FIRST_CHUNK: usize = 4;
pub(super) const TASK_END: usize = 5;
pub(super) const TASK_IS_FINAL: usize = 6;
pub(super) const TASK_FIELDS: usize = 7;

impl TaskEntry {
    pub fn words(&self) -> [usize; TASK_FIELDS] {
        [
            self.queries,
            self.first_head,
            self.head_count,
            self.span,
            self.first_chunk,
            self.end,
            self.is_final.into(),
        ]
    }
}

pub(super) struct QueryEntry {
    /// Its row in the queries and in the output.
    pub index: usize,
    /// Its row in the pass.
    pub row: usize,
    /// Its position among those that it sees. Chunks are runs of those positions.
    pub position: usize,
    /// The number of its first chunk's partial result.
    pub first_partial: usize,
    /// How many earlier positions sparse attention hides from it.
    pub dropped: usize,
}

pub(super) const QUERY_INDEX: usize = 0;
pub(super) const QUERY_ROW: usize = 1;
pub(super) const QUERY_POSITION: usize = 2;
pub(super) const QUERY_FIRST_PARTIAL: usize = 3;
const QUERY_DROPPED: usize = 4;
const QUERY_FIELDS: usize = 5;

impl QueryEntry {
    pub fn words(&self) -> [usize; QUERY_FIELDS] {
        [
            self.index,
            self.row,
            self.position,
            self.first_partial,
            self.dropped,
        ]
    }
}

/// A span of the forest, or a root.
pub(super) struct SpanEntry {
    /// The position of its first token, which is zero for a root.
    pub position: usize,
    /// The offset of its rows' locations, or of a root's block table.
    pub locations: usize,
    /// The offset of its parent's entry, or [`NO_PARENT`] for a root.
    pub parent: usize,
}

const SPAN_POSITION: usize = 0;
const SPAN_LOCATIONS: usize = 1;
const SPAN_PARENT: usize = 2;
pub(super) const SPAN_FIELDS: usize = 3;

/// The table starts with the rows' locations, so no span's entry is at offset zero.
pub(super) const NO_PARENT: usize = 0;

impl SpanEntry {
    pub fn words(&self) -> [usize; SPAN_FIELDS] {
        [self.position, self.locations, self.parent]
    }
}

/// The work of one launch. In its methods, `task` is the offset of a [`TaskEntry`].
#[derive(CubeLaunch, CubeType)]
pub(super) struct Work {
    pub table: Array<u32>,
    /// The offset of the writes to the KV cache, each a source and then a target.
    pub first_write: usize,
    pub write_count: usize,
    /// The first workgroups do the writes. Each of the rest does one task for one KV head.
    pub write_workgroups: usize,
    pub first_task: usize,
    pub task_count: usize,
    pub kv_heads: usize,
    /// How many query heads share a KV head.
    pub group_size: usize,
    /// In a layer with an indexer, each query's `group_budget` chosen groups of positions.
    chosen_groups: Array<f32>,
    group_budget: usize,
    positions_per_group: usize,
}

#[cube]
impl Work {
    pub fn task_field(&self, task: usize, #[comptime] field: usize) -> usize {
        read_usize(&self.table, task + field)
    }

    /// A field of the query that a row of the tile belongs to.
    pub fn query_field(&self, task: usize, tile_row: usize, #[comptime] field: usize) -> usize {
        let query = self.listed_head(task, tile_row) / self.group_size;
        let queries = self.task_field(task, TASK_QUERIES);
        read_usize(&self.table, queries + query * QUERY_FIELDS + field)
    }

    /// Which of the listed queries' heads a row of the tile is. Rows past the end repeat the last.
    fn listed_head(&self, task: usize, tile_row: usize) -> usize {
        let last_row = self.task_field(task, TASK_HEAD_COUNT) - 1;
        self.task_field(task, TASK_FIRST_HEAD) + usize::min(tile_row, last_row)
    }

    /// Where a row of the tile is among all the query heads of a matrix, in that matrix's `row`.
    pub fn head_index(&self, task: usize, tile_row: usize, kv_head: usize, row: usize) -> usize {
        let head_in_group = self.listed_head(task, tile_row) % self.group_size;
        (row * self.kv_heads + kv_head) * self.group_size + head_in_group
    }

    /// The position in the sequence that a task sees as number `index`. A task that drops any
    /// positions has a single query.
    fn sequence_position(&self, task: usize, index: usize) -> usize {
        let dropped = self.query_field(task, 0usize, QUERY_DROPPED);
        let mut position = index + dropped;
        if dropped > 0 && index / self.positions_per_group < self.group_budget {
            let query = self.query_field(task, 0usize, QUERY_INDEX);
            let choice = query * self.group_budget + index / self.positions_per_group;
            let group = usize::cast_from(self.chosen_groups[choice]);
            position = group * self.positions_per_group + index % self.positions_per_group;
        }
        position
    }

    /// The location of the keys and values that a task sees as number `index`.
    pub fn kv_location(&self, task: usize, index: usize) -> usize {
        let position = self.sequence_position(task, index);
        let mut span = self.task_field(task, TASK_SPAN);
        while read_usize(&self.table, span + SPAN_POSITION) > position {
            span = read_usize(&self.table, span + SPAN_PARENT);
        }
        let locations = read_usize(&self.table, span + SPAN_LOCATIONS);
        if read_usize(&self.table, span + SPAN_PARENT) == NO_PARENT {
            let block = read_usize(&self.table, locations + position / KV_BLOCK);
            IN_POOL + block * KV_BLOCK + position % KV_BLOCK
        } else {
            let span_position = read_usize(&self.table, span + SPAN_POSITION);
            read_usize(&self.table, locations + position - span_position)
        }
    }
}
