//! Cuts a pass's attention into tasks, on the host.
//!
//! Queries that lie on one path of the forest form a run, and share tiles. A run's early chunks
//! become tasks of their own if that helps: to fill the device, or to let the queries of several
//! runs read a shared prefix once. The run's final tasks then merge those partial results.

use std::collections::BTreeMap;

use super::rows::partial_words;
use super::tasks::{NO_PARENT, QueryEntry, SPAN_FIELDS, SpanEntry, TaskEntry};
use crate::cube::pool::IN_POOL;
use crate::cube::util::split_range;
use crate::kv_blocks::{ATTENTION_CHUNK, KV_BLOCK};
use crate::{HeadShape, Parent, RowLayout, Sparsity};

/// Bounds the memory of the partial results that wait to be merged, at 64 MiB.
const MAX_PARTIAL_WORDS: usize = 16 << 20;

/// What the plan depends on. A query is an index into `query_rows`.
pub(super) struct Planner<'a> {
    pub layout: &'a RowLayout,
    pub heads: HeadShape,
    pub sparsity: Option<Sparsity>,
    pub query_rows: &'a [usize],
    /// Each root's blocks in the pool.
    pub block_tables: &'a [Vec<usize>],
    /// Where each row's keys and values are written.
    pub row_locations: &'a [usize],
    /// The most query heads in one task.
    pub tile_height: usize,
    pub workgroups_to_fill: usize,
}

/// The tasks of one launch.
#[derive(Default)]
pub(super) struct TaskList {
    pub words: Vec<usize>,
    /// The most query heads that one task has.
    pub max_height: usize,
}

#[derive(Default)]
pub(super) struct Plan {
    /// All that the tasks point to.
    pub table: Vec<usize>,
    /// Tasks of one chunk each, which can run in any order.
    pub partial_tasks: TaskList,
    /// Whether any of those reads keys that this pass writes.
    pub partials_read_new_rows: bool,
    pub final_tasks: TaskList,
    /// The size of the buffer for partial results.
    pub partial_words: usize,
    /// The offset of each span's entry in the table.
    span_entries: Vec<usize>,
    /// For each query, the number of its first partial result.
    first_partials: Vec<usize>,
}

/// The chunks that a task covers.
#[derive(Clone, Copy)]
enum Chunks {
    /// This chunk alone, which gives a partial result.
    Only(usize),
    /// This chunk and all later ones, which gives the output.
    From(usize),
}

/// Paths whose chunks end at the same location share that whole chunk.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SharedChunk {
    chunk: usize,
    last_location: usize,
}

/// Where the keys and values of one position are.
struct Located {
    location: usize,
    /// Whether this pass writes them.
    is_new: bool,
}

impl Planner<'_> {
    pub fn plan(&self) -> Plan {
        let mut plan = Plan {
            first_partials: vec![0; self.query_rows.len()],
            ..Plan::default()
        };
        self.add_spans(&mut plan);

        let queries = Vec::from_iter(0..self.query_rows.len());
        let runs: Vec<&[usize]> = queries
            .chunk_by(|&a, &b| self.continues_run(a, b))
            .collect();
        let tiles_of = |run: &&[usize]| (run.len() * self.group_size()).div_ceil(self.tile_height);
        let tiles: usize = runs.iter().map(tiles_of).sum();
        let leaves_device_idle = tiles * self.heads.kv_heads < self.workgroups_to_fill;
        let words_per_partial = self.heads.query_heads * partial_words(self.heads.head_size);

        let mut partial_count = 0;
        let mut readers = BTreeMap::<SharedChunk, Vec<usize>>::new();
        for run in runs {
            let first_row = self.query_rows[run[0]];
            let whole_chunks = self.visible_position(first_row) / ATTENTION_CHUNK;
            let is_sparse = self.dropped(first_row) > 0;
            let can_share_tiles = run.len() * self.group_size() < self.tile_height && !is_sparse;
            let needed_words = (partial_count + run.len() * whole_chunks) * words_per_partial;
            let splits =
                (can_share_tiles || leaves_device_idle) && needed_words <= MAX_PARTIAL_WORDS;
            let early_chunks = if splits { whole_chunks } else { 0 };
            for &query in run {
                plan.first_partials[query] = partial_count;
                partial_count += early_chunks;
            }
            for chunk in 0..early_chunks {
                if is_sparse {
                    // The host does not know which positions the indexer chose.
                    plan.partials_read_new_rows = true;
                    self.add_tasks(&mut plan, run, Chunks::Only(chunk));
                } else {
                    let last = self.locate(first_row, (chunk + 1) * ATTENTION_CHUNK - 1);
                    plan.partials_read_new_rows |= last.is_new;
                    let shared = SharedChunk {
                        chunk,
                        last_location: last.location,
                    };
                    readers.entry(shared).or_default().extend(run);
                }
            }
            self.add_tasks(&mut plan, run, Chunks::From(early_chunks));
        }
        for (shared, queries) in readers {
            self.add_tasks(&mut plan, &queries, Chunks::Only(shared.chunk));
        }
        plan.partial_words = partial_count * words_per_partial;
        plan
    }

    /// How many query heads share a KV head.
    fn group_size(&self) -> usize {
        self.heads.query_heads / self.heads.kv_heads
    }

    /// How many earlier positions sparse attention hides from `row`.
    fn dropped(&self, row: usize) -> usize {
        let position = self.layout.position(row);
        self.sparsity
            .map_or(0, |sparsity| sparsity.dropped(position))
    }

    /// The position of `row` among those that it sees.
    fn visible_position(&self, row: usize) -> usize {
        self.layout.position(row) - self.dropped(row)
    }

    /// Whether `next` descends from `query`, and sees all that it sees.
    fn continues_run(&self, query: usize, next: usize) -> bool {
        let subtree = self
            .layout
            .subtree(self.layout.span_of(self.query_rows[query]));
        let next_row = self.query_rows[next];
        subtree.contains(&next_row) && self.dropped(next_row) == 0
    }

    /// Starts the table with what leads from any span to the location of each earlier position.
    fn add_spans(&self, plan: &mut Plan) {
        let table = &mut plan.table;
        table.extend(self.row_locations);
        for tree in self.layout.trees() {
            let root_entry = table.len();
            let root = SpanEntry {
                position: 0,
                locations: root_entry + SPAN_FIELDS,
                parent: NO_PARENT,
            };
            table.extend(root.words());
            table.extend(&self.block_tables[tree.root]);
            for span in &self.layout.spans()[tree.spans.clone()] {
                let entry = SpanEntry {
                    position: span.position,
                    locations: span.rows.start,
                    parent: match span.parent {
                        Parent::Root(_) => root_entry,
                        Parent::Span(parent) => plan.span_entries[parent],
                    },
                };
                plan.span_entries.push(table.len());
                table.extend(entry.words());
            }
        }
    }

    /// Lists `queries` in the table, and adds a task for each tile of their heads.
    fn add_tasks(&self, plan: &mut Plan, queries: &[usize], chunks: Chunks) {
        let query_list = plan.table.len();
        for &query in queries {
            let row = self.query_rows[query];
            let entry = QueryEntry {
                index: query,
                row,
                position: self.visible_position(row),
                first_partial: plan.first_partials[query],
                dropped: self.dropped(row),
            };
            plan.table.extend(entry.words());
        }
        let (tasks, first_chunk) = match chunks {
            Chunks::Only(chunk) => (&mut plan.partial_tasks, chunk),
            Chunks::From(chunk) => (&mut plan.final_tasks, chunk),
        };
        // Later queries see more positions, so this starts the longest tasks first.
        for heads in split_range(queries.len() * self.group_size(), self.tile_height).rev() {
            let last_query = queries[(heads.end - 1) / self.group_size()];
            let deepest_row = self.query_rows[last_query];
            let entry = TaskEntry {
                queries: query_list,
                first_head: heads.start,
                head_count: heads.len(),
                span: plan.span_entries[self.layout.span_of(deepest_row)],
                first_chunk,
                end: match chunks {
                    Chunks::Only(chunk) => (chunk + 1) * ATTENTION_CHUNK,
                    Chunks::From(_) => self.visible_position(deepest_row) + 1,
                },
                is_final: matches!(chunks, Chunks::From(_)),
            };
            tasks.words.extend(entry.words());
            tasks.max_height = tasks.max_height.max(heads.len());
        }
    }

    /// Finds `position` on the path to `row`.
    fn locate(&self, row: usize, position: usize) -> Located {
        let spans = self.layout.spans();
        let mut span = &spans[self.layout.span_of(row)];
        while span.position > position {
            match span.parent {
                Parent::Span(parent) => span = &spans[parent],
                Parent::Root(root) => {
                    let block = self.block_tables[root][position / KV_BLOCK];
                    return Located {
                        location: IN_POOL + block * KV_BLOCK + position % KV_BLOCK,
                        is_new: false,
                    };
                }
            }
        }
        Located {
            location: self.row_locations[span.rows.start + position - span.position],
            is_new: true,
        }
    }
}
