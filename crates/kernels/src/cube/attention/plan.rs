//! Cuts a pass's attention into tasks. A task is a tile of queries that see the same keys, for one
//! chunk or for all that are left.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::blocks::{BLOCK, CHUNK};
use crate::cube::pool::SECOND;
use crate::cube::weights::pieces;
use crate::{HeadShape, Parent, RowLayout, Sparsity};

// A task's fields. The offsets among them point into the same table.
pub(super) const QUERIES: usize = 0;
pub(super) const FIRST_HEAD: usize = 1;
pub(super) const HEAD_COUNT: usize = 2;
pub(super) const SPAN: usize = 3;
pub(super) const FIRST_CHUNK: usize = 4;
/// One more than the last position that any of its queries sees.
pub(super) const END: usize = 5;
/// Whether it starts from the earlier chunks' results and ends with the output.
pub(super) const FINISHES: usize = 6;
pub(super) const TASK_FIELDS: usize = 7;

// A query's fields.
pub(super) const INDEX: usize = 0;
pub(super) const ROW: usize = 1;
/// Among the positions that it sees. Chunks are runs of those.
pub(super) const POSITION: usize = 2;
pub(super) const PARTIALS: usize = 3;
/// How many earlier positions it does not see.
pub(super) const DROPPED: usize = 4;
pub(super) const QUERY_FIELDS: usize = 5;

// A span's fields. A root has position zero and no parent, and its blocks in place of its rows.
pub(super) const SPAN_POSITION: usize = 0;
pub(super) const PLACES: usize = 1;
pub(super) const PARENT: usize = 2;

/// The most words of chunks' results that wait to be merged.
const MOST_PARTIAL_WORDS: usize = 16 << 20;

/// What the plan needs to know of the pass.
pub(super) struct Forest<'a> {
    pub layout: &'a RowLayout,
    pub heads: HeadShape,
    pub sparsity: Option<Sparsity>,
    /// The rows that have queries.
    pub rows: &'a [usize],
    /// Each root's blocks in the pool.
    pub blocks: &'a [Vec<usize>],
    /// Where each row's keys and values are put.
    pub places: &'a [usize],
}

/// The tasks of one launch.
#[derive(Default)]
pub(super) struct Tasks {
    pub fields: Vec<usize>,
    /// The most query heads that one has.
    pub height: usize,
}

pub(super) struct Plan {
    pub table: Vec<usize>,
    /// Single chunks, which run anywhere, and whether any has keys that this pass makes.
    pub early: Tasks,
    pub early_needs_rows: bool,
    pub last: Tasks,
    pub partial_words: usize,
}

impl Forest<'_> {
    /// A tile has up to `height` query heads. Fewer tiles than `cubes` do not fill the device.
    pub fn plan(&self, height: usize, cubes: usize) -> Plan {
        let Self {
            layout,
            heads,
            rows,
            ..
        } = *self;
        let group = heads.query / heads.key_value;
        let (table, spans) = self.paths();
        let (early, last) = Default::default();
        let mut plan = Plan {
            table,
            early,
            early_needs_rows: false,
            last,
            partial_words: 0,
        };

        let queries = Vec::from_iter(0..rows.len());
        let dropped = |row| {
            self.sparsity
                .map_or(0, |own| own.dropped(layout.position(row)))
        };
        let position = |row| layout.position(row) - dropped(row);
        let on_one_path = |&a: &usize, &b: &usize| {
            layout.subtree(layout.span_of(rows[a])).contains(&rows[b]) && dropped(rows[b]) == 0
        };
        let runs: Vec<&[usize]> = queries.chunk_by(on_one_path).collect();
        let tiles: usize = runs
            .iter()
            .map(|run| (run.len() * group).div_ceil(height))
            .sum();
        let (mut partials, mut slots) = (vec![0; rows.len()], 0);
        let slot_words = heads.query * (heads.size + 2);
        let add = |plan: &mut Plan, partials: &[usize], list: &[usize], chunks: Range<usize>| {
            let (start, finishes) = (plan.table.len(), chunks.end == usize::MAX);
            plan.table.extend(list.iter().flat_map(|&query| {
                let row = rows[query];
                [query, row, position(row), partials[query], dropped(row)]
            }));
            let tasks = if finishes {
                &mut plan.last
            } else {
                &mut plan.early
            };
            // The longest go first.
            for own in Vec::from_iter(pieces(list.len() * group, height))
                .into_iter()
                .rev()
            {
                let deepest = rows[list[(own.end - 1) / group]];
                let end = if finishes {
                    position(deepest) + 1
                } else {
                    chunks.end * CHUNK
                };
                let span = spans[layout.span_of(deepest)];
                let fields: [usize; TASK_FIELDS] = [
                    start,
                    own.start,
                    own.len(),
                    span,
                    chunks.start,
                    end,
                    finishes.into(),
                ];
                tasks.fields.extend(fields);
                tasks.height = tasks.height.max(own.len());
            }
        };

        // Paths that end a chunk in the same place share all of it.
        let mut readers = BTreeMap::<(usize, usize), Vec<usize>>::new();
        for run in runs {
            let (behind, drops) = (position(rows[run[0]]) / CHUNK, dropped(rows[run[0]]) > 0);
            let gains = (run.len() * group < height && !drops) || tiles * heads.key_value < cubes;
            let fits = (slots + run.len() * behind) * slot_words <= MOST_PARTIAL_WORDS;
            let early = if gains && fits { behind } else { 0 };
            for &query in run {
                (partials[query], slots) = (slots, slots + early);
            }
            for chunk in 0..early {
                if drops {
                    plan.early_needs_rows = true;
                    add(&mut plan, &partials, run, chunk..chunk + 1);
                    continue;
                }
                let (place, is_row) = self.place(rows[run[0]], (chunk + 1) * CHUNK - 1);
                plan.early_needs_rows |= is_row;
                readers.entry((chunk, place)).or_default().extend(run);
            }
            add(&mut plan, &partials, run, early..usize::MAX);
        }
        for ((chunk, _), list) in readers {
            add(&mut plan, &partials, &list, chunk..chunk + 1);
        }
        Plan {
            partial_words: slots * slot_words,
            ..plan
        }
    }

    /// A table that leads from any span to the place of each earlier position, and each span's
    /// offset in it.
    fn paths(&self) -> (Vec<usize>, Vec<usize>) {
        // Offset zero, which is a row's place, stands for no parent.
        let (mut table, mut offsets) = (self.places.to_vec(), Vec::new());
        for (root, tree) in self.layout.trees() {
            let root_offset = table.len();
            table.extend([0, root_offset + 3, 0]);
            table.extend(&self.blocks[*root]);
            for span in &self.layout.spans()[tree.clone()] {
                let parent = match span.parent {
                    Parent::Root(_) => root_offset,
                    Parent::Span(parent) => offsets[parent],
                };
                offsets.push(table.len());
                table.extend([span.position, span.rows.start, parent]);
            }
        }
        (table, offsets)
    }

    /// The place of `position` on the path to `row`, and whether this pass makes it.
    fn place(&self, row: usize, position: usize) -> (usize, bool) {
        let mut span = &self.layout.spans()[self.layout.span_of(row)];
        while span.position > position {
            match span.parent {
                Parent::Span(parent) => span = &self.layout.spans()[parent],
                Parent::Root(root) => {
                    let block = self.blocks[root][position / BLOCK];
                    return (SECOND + block * BLOCK + position % BLOCK, false);
                }
            }
        }
        (
            self.places[span.rows.start + position - span.position],
            true,
        )
    }
}
