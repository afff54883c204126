//! Attention over a forest. Keys and values are read where they lie, once for a group of queries.
//!
//! A query attends to each chunk of 256 absolute positions on its own, and the chunks are merged in
//! order. So it does not matter how its path is cut into blocks and spans, or which thread takes a
//! chunk.

mod float;
mod int16_matmul;
pub(super) mod integer;
mod partials;
mod prefetch;
mod segment;
pub(super) mod sparse;

use std::cell::Cell;
use std::ops::Range;

use smallvec::SmallVec;

use self::partials::{Groups, Merger, attend_all};
use self::segment::{Queries, Segment};
use super::buffer::{Buffer, Unfilled};
use super::isa::{Isa, LANES, Line};
use super::key_values::KeyValues;
use super::slab::{NewHead, Slab};
use super::team;
use crate::blocks::{BLOCK, CHUNK};
use crate::{HeadShape, KvFormat, RowLayout};

/// The most query vectors that share one reading of the keys and values.
const TASK_VECTORS: usize = 48;

thread_local! {
    static QUERIES: Cell<Queries> = Cell::default();
    static GROUPS: Cell<Vec<Group>> = const { Cell::new(Vec::new()) };
    static UNCACHED: Cell<Vec<Line>> = const { Cell::new(Vec::new()) };
}

type Segments<'a> = SmallVec<[Segment<'a>; 2 * CHUNK / BLOCK]>;

/// One layer's attention in one pass.
pub(super) struct Attention<'a> {
    pub isa: Isa,
    pub queries: &'a Buffer,
    /// The row of each query, ascending.
    pub query_rows: &'a [usize],
    pub heads: HeadShape,
    pub layout: &'a RowLayout,
}

/// Where the keys and values are.
#[derive(Clone, Copy)]
enum Source<'a> {
    /// All in the KV cache: a state for each tree.
    Cached(&'a [KeyValues]),
    /// A state for each root, and this pass's own in a slab for each head.
    Split {
        past: &'a [KeyValues],
        slab: Slab,
        uncached: &'a [Line],
    },
}

/// Query vectors of one tree that share a key/value head. They are numbered by their query row,
/// and then within its group of heads.
struct Group {
    tree: usize,
    head: usize,
    vectors: Range<usize>,
    /// The most positions that one of them sees.
    longest: usize,
}

struct Work<'a> {
    attention: &'a Attention<'a>,
    source: Source<'a>,
    groups: &'a [Group],
    output: &'a Unfilled,
}

impl Attention<'_> {
    /// For trees of one span each, whose keys and values `states` have already.
    pub fn over_cache(&self, states: &[KeyValues]) -> Buffer {
        self.run(Source::Cached(states))
    }

    /// For any forest.
    pub fn over_past_and_new(&self, past: &[KeyValues], [keys, values]: [&Buffer; 2]) -> Buffer {
        let spans = self.layout.spans();
        // Room to read two panels from any slot, in an odd number of lines to spread over the
        // cache. What lies in unused slots is left from earlier calls, and reaches no result.
        let slots = ((self.layout.rows() + spans.len() + BLOCK).div_ceil(LANES) | 1) * LANES;
        let slab = Slab {
            slots,
            ..Slab::of_block(self.heads)
        };
        let len = self.heads.key_value * slab.lines();
        let mut uncached = UNCACHED.take();
        uncached.resize(uncached.len().max(len), Line::default());
        team::chunks(&mut uncached[..len], slab.lines(), |head, memory| {
            for (index, span) in spans.iter().enumerate() {
                let new = NewHead { keys, values, head };
                slab.fill(
                    self.isa,
                    memory,
                    self.first_slot(index),
                    new,
                    span.rows.clone(),
                );
            }
        });
        let output = self.run(Source::Split {
            past,
            slab,
            uncached: &uncached,
        });
        UNCACHED.set(uncached);
        output
    }

    /// Where a span starts among the uncached keys and values. Values lie in pairs of positions, so
    /// a slot is skipped wherever that gives an even position an even slot.
    fn first_slot(&self, span_index: usize) -> usize {
        let span = &self.layout.spans()[span_index];
        let earliest = span.rows.start + span_index;
        earliest + (earliest + span.position) % 2
    }

    fn run(&self, source: Source) -> Buffer {
        let output = Unfilled::new(self.query_rows.len(), self.queries.width());
        let mut groups = GROUPS.take();
        self.make_groups(TASK_VECTORS, &mut groups);
        let chunks: usize = groups
            .iter()
            .map(|group| group.longest.div_ceil(CHUNK))
            .sum();
        if chunks < team::threads() {
            self.make_groups(1, &mut groups);
        }
        attend_all(
            self.isa,
            &Work {
                attention: self,
                source,
                groups: &groups,
                output: &output,
            },
        );
        GROUPS.set(groups);
        // SAFETY: the groups cover every query row and head, as `make_groups` asserts.
        unsafe { output.finish() }
    }

    /// The query heads that share a key/value head.
    fn sharing_heads(&self) -> usize {
        self.heads.query / self.heads.key_value
    }

    /// How many positions a query vector sees.
    fn len(&self, vector: usize) -> usize {
        self.layout
            .position(self.query_rows[vector / self.sharing_heads()])
            + 1
    }

    /// A query vector's row and first column, among the queries and in the output.
    fn place(&self, group: &Group, vector: usize) -> [usize; 2] {
        let heads = self.sharing_heads();
        [
            vector / heads,
            (group.head * heads + vector % heads) * self.heads.size,
        ]
    }

    /// The query vectors of a range of the pass's rows.
    fn vectors_of(&self, rows: Range<usize>) -> Range<usize> {
        let first_from = |row| {
            self.query_rows
                .partition_point(|&query_row| query_row < row)
        };
        first_from(rows.start) * self.sharing_heads()..first_from(rows.end) * self.sharing_heads()
    }

    fn make_groups(&self, most_vectors: usize, groups: &mut Vec<Group>) {
        groups.clear();
        for (tree, (_, spans)) in self.layout.trees().iter().enumerate() {
            let spans = &self.layout.spans()[spans.clone()];
            let all = self.vectors_of(spans[0].rows.start..spans[spans.len() - 1].rows.end);
            for head in 0..self.heads.key_value {
                for first in all.clone().step_by(most_vectors) {
                    let vectors = first..all.end.min(first + most_vectors);
                    let longest = vectors
                        .clone()
                        .map(|vector| self.len(vector))
                        .max()
                        .unwrap_or(0);
                    groups.push(Group {
                        tree,
                        head,
                        vectors,
                        longest,
                    });
                }
            }
        }
        let covered: usize = groups.iter().map(|group| group.vectors.len()).sum();
        assert!(self.query_rows.is_sorted());
        assert_eq!(
            covered * self.heads.size,
            self.query_rows.len() * self.queries.width()
        );
    }

    /// Which of a group's vectors belong to a range of the pass's rows, counted from its first.
    fn within(&self, group: &Group, rows: Range<usize>) -> Range<usize> {
        let vectors = self.vectors_of(rows);
        let index = |vector: usize| {
            vector.clamp(group.vectors.start, group.vectors.end) - group.vectors.start
        };
        index(vectors.start)..index(vectors.end)
    }
}

impl Groups for Work<'_> {
    fn count(&self) -> usize {
        self.groups.len()
    }

    fn head_size(&self) -> usize {
        self.attention.heads.size
    }

    fn vectors(&self, group: usize) -> usize {
        self.groups[group].vectors.len()
    }

    fn chunks(&self, group: usize) -> usize {
        self.groups[group].longest.div_ceil(CHUNK)
    }

    fn attend(&self, group: usize, chunks: Range<usize>, merger: &mut Merger) {
        let Attention { isa, heads, .. } = *self.attention;
        let group = &self.groups[group];
        let mut queries = self.prepared_queries(group);
        let attend_chunk = match heads.kv {
            KvFormat::F32 | KvFormat::F16 => float::attend,
            KvFormat::Int16 => integer::attend::<i16>,
            KvFormat::Int8 => integer::attend::<i8>,
        };
        let mut segments = Segments::new();
        for chunk in chunks {
            segments.clear();
            self.add_cached_segments(group, chunk, &queries.lens, &mut segments);
            self.add_uncached_segments(group, chunk, &mut segments);
            merger
                .add_chunk(|partials| attend_chunk(isa, &mut queries, chunk, &segments, partials));
        }
        QUERIES.set(queries);
    }

    fn write(&self, group: usize, vector: usize, values: &[f32]) {
        let group = &self.groups[group];
        let [row, column] = self.attention.place(group, group.vectors.start + vector);
        // SAFETY: only this group has this vector.
        unsafe { self.output.write(row, column, values) };
    }
}

impl<'a> Work<'a> {
    fn prepared_queries(&self, group: &Group) -> Queries {
        let attention = self.attention;
        let HeadShape { size, kv, .. } = attention.heads;
        let mut queries = QUERIES.take();
        queries.size = size;
        queries.scales.clear();
        queries.lens.clear();
        queries
            .lens
            .extend(group.vectors.clone().map(|vector| attention.len(vector)));
        let vectors = group.vectors.clone().map(|vector| {
            let [row, column] = attention.place(group, vector);
            &attention.queries.row(row)[column..column + size]
        });
        if kv.is_integer() {
            integer::prepare(attention.isa, kv, &mut queries, vectors);
        } else {
            float::prepare(&mut queries, vectors);
        }
        queries
    }

    /// `lens` has the number of positions that each of the group's vectors sees.
    fn add_cached_segments(
        &self,
        group: &Group,
        chunk: usize,
        lens: &[usize],
        segments: &mut Segments<'a>,
    ) {
        let Attention { heads, layout, .. } = *self.attention;
        let state = match self.source {
            Source::Cached(states) => &states[group.tree],
            Source::Split { past, .. } => &past[layout.trees()[group.tree].0],
        };
        let slab = Slab::of_block(heads);
        let slab_lines = slab.lines();
        let memory_at = |position, head| &state.at(position)[head * slab_lines..][..slab_lines];
        let len = state.len.min(group.longest);
        let chunk_start = chunk * CHUNK;
        for start in (chunk_start..len.min(chunk_start + CHUNK)).step_by(BLOCK) {
            let first_to_see = lens.iter().take_while(|&&len| len <= start).count();
            // After its last chunk, a thread usually goes on to the next head.
            let next_memory = match start + CHUNK < len {
                true => memory_at(start + CHUNK, group.head),
                false => memory_at(start - chunk_start, (group.head + 1) % heads.key_value),
            };
            segments.push(Segment {
                positions: start - chunk_start..len.min(start + BLOCK) - chunk_start,
                slab,
                memory: memory_at(start, group.head),
                first_slot: 0,
                seen_by: first_to_see..lens.len(),
                next_memory,
            });
        }
    }

    /// This pass's rows that the group sees, cut where blocks would be.
    fn add_uncached_segments(&self, group: &Group, chunk: usize, segments: &mut Segments<'a>) {
        let Source::Split { slab, uncached, .. } = self.source else {
            return;
        };
        let attention = self.attention;
        let layout = attention.layout;
        let memory = &uncached[group.head * slab.lines()..][..slab.lines()];
        let chunk_start = chunk * CHUNK;
        let chunk_end = group.longest.min(chunk_start + CHUNK);
        for index in layout.trees()[group.tree].1.clone() {
            let span = &layout.spans()[index];
            let end = chunk_end.min(span.position + span.rows.len());
            let mut start = chunk_start.max(span.position);
            while start < end {
                let offset = start - span.position;
                let seen_by =
                    attention.within(group, span.rows.start + offset..layout.subtree(index).end);
                if seen_by.is_empty() {
                    break;
                }
                let block_end = end.min((start + 1).next_multiple_of(BLOCK));
                segments.push(Segment {
                    positions: start - chunk_start..block_end - chunk_start,
                    slab,
                    memory,
                    first_slot: attention.first_slot(index) + offset,
                    seen_by,
                    next_memory: &memory[..1],
                });
                start = block_end;
            }
        }
    }
}
