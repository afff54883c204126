//! Attention over a forest. Keys and values are read where they lie, once for a group of queries.
//!
//! A query attends to each chunk of 256 absolute positions on its own, and the chunks are merged in
//! order. So it does not matter how its path is cut into blocks and spans, or which thread takes a
//! chunk.

mod chunk;
pub(super) mod sparse;

use std::cell::Cell;
use std::ops::Range;

use self::chunk::{Partials, Piece, Scratch};
use super::buffer::{Buffer, Unfilled};
use super::isa::{Isa, LANES, Line};
use super::key_values::{KeyValues, Slab};
use super::team;
use crate::blocks::{BLOCK, CHUNK, to_half};
use crate::{HeadShape, RowLayout};

/// The most query vectors that share one reading of the keys and values.
const TASK_VECTORS: usize = 48;

thread_local! {
    static SCRATCH: Cell<Scratch> = Cell::default();
    static FRESH: Cell<Vec<Line>> = const { Cell::new(Vec::new()) };
}

struct Attention<'a> {
    isa: Isa,
    queries: &'a Buffer,
    query_rows: &'a [usize],
    heads: HeadShape,
    layout: &'a RowLayout,
    past: &'a [KeyValues],
    /// This pass's keys and values, one head after another.
    fresh: (Slab, &'a [Line]),
}

/// Query vectors of one tree that share a key/value head. They are numbered by their query row,
/// and then within its group of heads.
struct Group {
    tree: usize,
    head: usize,
    vectors: Range<usize>,
    chunks: usize,
}

pub(super) fn attend(
    isa: Isa,
    queries: &Buffer,
    query_rows: &[usize],
    fresh: &[Buffer; 2],
    heads: HeadShape,
    layout: &RowLayout,
    past: &[KeyValues],
) -> Buffer {
    // Room to read two panels from any row, in an odd number of lines to spread over the cache.
    // What lies past the rows is left from earlier calls, and reaches no result.
    let slab =
        Slab { positions: ((layout.rows() + BLOCK).div_ceil(LANES) | 1) * LANES, size: heads.size };
    let (mut lines, len) = (FRESH.take(), heads.key_value * slab.lines());
    lines.resize(lines.len().max(len), Line::default());
    team::chunks(&mut lines[..len], slab.lines(), |head, lines| {
        let round = |value| if heads.half { to_half(value).to_f32() } else { value };
        slab.fill(lines, round, 0, fresh, head, 0..layout.rows());
    });
    let output =
        Attention { isa, queries, query_rows, heads, layout, past, fresh: (slab, &lines) }.run();
    FRESH.set(lines);
    output
}

/// Gives `write` the attention of each group of query vectors, over its number of `chunks`.
fn merge_chunks(
    isa: Isa,
    chunks: &[usize],
    attend: impl Fn(usize, Range<usize>) -> Partials + Sync,
    write: impl Fn(usize, &Partials) + Sync,
) {
    if chunks.len() >= 4 * team::threads() || chunks.iter().all(|&count| count == 1) {
        return team::each(chunks.len(), |group| write(group, &attend(group, 0..chunks[group])));
    }
    // A few groups would leave threads idle, so each of their chunks is a task.
    let tasks = (0..chunks.len()).flat_map(|group| (0..chunks[group]).map(move |at| (group, at)));
    let tasks = Vec::from_iter(tasks);
    let partials = team::map(tasks.len(), 1, |task| {
        let (group, chunk) = tasks[task];
        attend(group, chunk..chunk + 1)
    });
    let firsts = Vec::from_iter((0..tasks.len()).filter(|&task| tasks[task].1 == 0));
    team::each(chunks.len(), |group| {
        let own = &partials[firsts[group]..][..chunks[group]];
        write(group, &Partials::merged(isa, own.iter().cloned()));
    });
}

/// The indices of those of the ascending `rows` that lie in `range`.
fn among(rows: &[usize], range: Range<usize>) -> Range<usize> {
    rows.partition_point(|&row| row < range.start)..rows.partition_point(|&row| row < range.end)
}

impl Attention<'_> {
    fn run(&self) -> Buffer {
        let (threads, output) =
            (team::threads(), Unfilled::new(self.query_rows.len(), self.queries.width()));
        let mut groups = self.groups(TASK_VECTORS);
        if groups.iter().map(|group| group.chunks).sum::<usize>() < threads {
            groups = self.groups(1);
        }
        merge_chunks(
            self.isa,
            &Vec::from_iter(groups.iter().map(|group| group.chunks)),
            |index, chunks| self.attend(&groups[index], chunks),
            |index, merged| self.write(&groups[index], merged, &output),
        );
        // SAFETY: the groups cover every query row and head, as `groups` asserts.
        unsafe { output.finish() }
    }

    fn heads_a_group(&self) -> usize {
        self.heads.query / self.heads.key_value
    }

    /// How many positions a query vector sees.
    fn len(&self, vector: usize) -> usize {
        self.layout.position(self.query_rows[vector / self.heads_a_group()]) + 1
    }

    /// A query vector's row and first column, among the queries and in the output.
    fn place(&self, group: &Group, vector: usize) -> [usize; 2] {
        let heads = self.heads_a_group();
        [vector / heads, (group.head * heads + vector % heads) * self.heads.size]
    }

    fn groups(&self, most_vectors: usize) -> Vec<Group> {
        let (mut groups, heads) = (Vec::new(), self.heads_a_group());
        for (tree, (_, spans)) in self.layout.trees().iter().enumerate() {
            let spans = &self.layout.spans()[spans.clone()];
            let asked =
                among(self.query_rows, spans[0].rows.start..spans[spans.len() - 1].rows.end);
            let (first, count) = (asked.start * heads, asked.len() * heads);
            let parts = count.div_ceil(most_vectors);
            for head in 0..self.heads.key_value {
                groups.extend((0..parts).map(|part| {
                    let vectors = first + part * count / parts..first + (part + 1) * count / parts;
                    let longest = vectors.clone().map(|vector| self.len(vector)).max().unwrap_or(0);
                    Group { tree, head, vectors, chunks: longest.div_ceil(CHUNK) }
                }));
            }
        }
        let covered: usize = groups.iter().map(|group| group.vectors.len()).sum();
        assert!(self.query_rows.is_sorted());
        assert_eq!(covered * self.heads.size, self.query_rows.len() * self.queries.width());
        groups
    }

    /// The group's attention over some chunks, merged.
    fn attend(&self, group: &Group, chunks: Range<usize>) -> Partials {
        let (size, mut scratch) = (self.heads.size, SCRATCH.take());
        let queries = group.vectors.clone().map(|vector| {
            let [row, column] = self.place(group, vector);
            (&self.queries.row(row)[column..column + size], self.len(vector))
        });
        scratch.start(size, queries);
        let fresh = self.fresh_pieces(group);
        let partials = chunks.map(|chunk| {
            let own = fresh.iter().filter(|piece| piece.positions.start / CHUNK == chunk);
            let pieces = Vec::from_iter(self.saved_pieces(group, chunk).chain(own.cloned()));
            scratch.attend(self.isa, chunk * CHUNK, &pieces)
        });
        let merged = Partials::merged(self.isa, partials);
        SCRATCH.set(scratch);
        merged
    }

    fn saved_pieces(&self, group: &Group, chunk: usize) -> impl Iterator<Item = Piece<'_>> {
        let (past, half) = (&self.past[self.layout.trees()[group.tree].0], self.heads.half);
        let (slab, seen_by) =
            (Slab { positions: BLOCK, size: self.heads.size }, 0..group.vectors.len());
        let blocks = chunk * CHUNK / BLOCK..(chunk + 1) * CHUNK / BLOCK;
        past.slabs(blocks, group.head, self.heads).map(move |(positions, lines)| Piece {
            positions,
            keys_values: slab.starting_at(lines, 0, if half { 2 } else { 4 }),
            half,
            slab,
            seen_by: seen_by.clone(),
        })
    }

    /// This pass's rows that the group sees, cut where blocks would be.
    fn fresh_pieces(&self, group: &Group) -> Vec<Piece<'_>> {
        let (layout, heads, (slab, lines)) = (self.layout, self.heads_a_group(), self.fresh);
        let rows =
            Vec::from_iter(group.vectors.clone().map(|vector| self.query_rows[vector / heads]));
        let (lines, mut pieces) = (&lines[group.head * slab.lines()..][..slab.lines()], Vec::new());
        for index in layout.trees()[group.tree].1.clone() {
            let (span, reach) = (&layout.spans()[index], layout.subtree(index).end);
            let mut first = span.rows.start;
            while first < span.rows.end
                && let seen_by = among(&rows, first..reach)
                && !seen_by.is_empty()
            {
                let position = layout.position(first);
                let end = span
                    .rows
                    .end
                    .min(first + BLOCK - position % BLOCK)
                    .min(rows[seen_by.end - 1] + 1);
                let keys_values = slab.starting_at(lines, first, 4);
                pieces.push(Piece {
                    positions: position..position + end - first,
                    keys_values,
                    half: false,
                    slab,
                    seen_by,
                });
                first = end;
            }
        }
        pieces
    }

    fn write(&self, group: &Group, merged: &Partials, output: &Unfilled) {
        let mut values = vec![0.0; self.heads.size];
        for (index, vector) in group.vectors.clone().enumerate() {
            let [row, column] = self.place(group, vector);
            merged.finish(index, &mut values);
            // SAFETY: only this group has this vector.
            unsafe { output.write(row, column, &values) };
        }
    }
}
