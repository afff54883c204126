//! Scores the groups on each query's path, and picks the best. The host never learns which.

use std::collections::{BTreeMap, HashMap};

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::attention::{KeyValues, append};
use super::context::{Bound, Context, Floats, launch};
use super::pool::{Pool, SECOND};
use super::team::{LANES, Team, UNITS};
use super::values::at;
use super::weights::pieces;
use crate::blocks::BLOCK;
use crate::sparsity::{slot, slots_a_block};
use crate::{IndexInput, List, RowLayout, Sparsity};

/// The most scores that exist at once.
const MOST_SCORES: usize = 8 << 20;

// A query's fields. The offsets among them point into the same table.
/// The groups that it chooses among, and how many of those its root has.
const GROUPS: usize = 0;
const SAVED: usize = 1;
/// The root's blocks, and the rows of this pass that end the other groups.
const BLOCKS: usize = 2;
const ROWS: usize = 3;
const FIELDS: usize = 4;

/// [`LANES`] units score one group for one query.
#[cube(launch)]
fn score_groups(
    queries: &Array<f32>,
    keys: &Array<f32>,
    pool: &Array<f32>,
    table: &Array<u32>,
    scores: &mut Array<f32>,
    first: usize,
    count: usize,
    stride: usize,
    heads: usize,
    size: usize,
    positions: usize,
    #[comptime] plane: usize,
) {
    let item = ABSOLUTE_POS / LANES;
    let query = first + usize::min(item / stride, count - 1);
    let group = item % stride;
    let exists = item < count * stride && group < at(table, query * FIELDS + GROUPS);
    let saved = at(table, query * FIELDS + SAVED);
    let mut row = 0usize;
    if group < saved {
        let end = (group + 1) * positions - 1;
        let block = at(table, at(table, query * FIELDS + BLOCKS) + end / BLOCK);
        row = block * ((positions + BLOCK - 1) / positions) + end % BLOCK / positions;
    } else if exists {
        row = at(table, at(table, query * FIELDS + ROWS) + group - saved);
    }
    let mut team = Team::new(plane);
    let mut score = 0.0f32;
    for head in query * heads..(query + 1) * heads {
        let mut sum = 0.0f32;
        for column in range_stepped(ABSOLUTE_POS % LANES, select(exists, size, 0), LANES) {
            let key = if group < saved {
                pool[row * size + column]
            } else {
                keys[row * size + column]
            };
            sum = fma(queries[head * size + column], key, sum);
        }
        sum = team.sum(sum, LANES);
        score += select(sum > 0.0, sum, 0.0);
    }
    if exists && ABSOLUTE_POS.is_multiple_of(LANES) {
        scores[item] = score;
    }
}

/// How many of the scores from `first` to `end` are at least `least`.
#[cube]
fn reaching(scores: &Array<u32>, first: usize, end: usize, least: u32) -> u32 {
    let mut count = 0u32;
    for index in first..end {
        count += u32::cast_from(scores[index] >= least);
    }
    count
}

/// A cube has a query, and a unit a run of its groups. No score is negative, so their bits are in
/// their order, and the last that is chosen is found bit by bit.
#[cube(launch)]
fn pick_groups(
    scores: &Array<u32>,
    table: &Array<u32>,
    chosen: &mut Array<f32>,
    first: usize,
    count: usize,
    stride: usize,
    budget: usize,
    #[comptime] plane: usize,
) {
    if CUBE_POS >= count {
        terminate!();
    }
    let unit = UNIT_POS as usize;
    let groups = at(table, (first + CUBE_POS) * FIELDS + GROUPS);
    let row = CUBE_POS * stride;
    let start = row + usize::min(unit * groups.div_ceil(UNITS), groups);
    let end = usize::min(start + groups.div_ceil(UNITS), row + groups);
    let mut team = Team::new(plane);
    let mut last = 0u32;
    for bit in 0..31u32 {
        let tried = last | (0x4000_0000u32 >> bit);
        let (_after, all) = team.sum_after(reaching(scores, start, end, tried));
        last = select(all as usize >= budget, tried, last);
    }
    let above = reaching(scores, start, end, last + 1);
    let tied = reaching(scores, start, end, last) - above;
    let (above_after, all_above) = team.sum_after(above);
    let (tied_after, all_tied) = team.sum_after(tied);
    let places = budget as u32 - all_above;
    let mut ties = all_tied - tied_after - tied;
    let output = (first + CUBE_POS) * budget;
    let mut place = output + (all_above - above_after - above + u32::min(ties, places)) as usize;
    for index in start..end {
        if scores[index] > last || (scores[index] == last && ties < places) {
            chosen[place] = (index - row) as f32;
            place += 1;
        }
        ties += u32::cast_from(scores[index] == last);
    }
    for group in range_stepped(unit, select(groups == 0, budget, 0), UNITS) {
        chosen[output + group] = group as f32;
    }
}

fn ends_group(layout: &RowLayout, sparsity: Sparsity, row: usize) -> bool {
    (layout.position(row) + 1).is_multiple_of(sparsity.group)
}

/// Each query's fields, and then what they point to. One that drops nothing has no groups.
fn paths(layout: &RowLayout, rows: &[usize], sparsity: Sparsity, past: &[KeyValues]) -> Vec<usize> {
    let mut table = vec![0; rows.len() * FIELDS];
    let (mut roots, mut spans) = (HashMap::new(), HashMap::new());
    for (query, &row) in rows.iter().enumerate() {
        let (position, span) = (layout.position(row), layout.span_of(row));
        if sparsity.dropped(position) == 0 {
            continue;
        }
        let (root, ends) = *spans.entry(span).or_insert_with(|| {
            let ((root, path), offset) =
                (layout.path(layout.spans()[span].rows.end - 1), table.len());
            table.extend(
                path.into_iter()
                    .filter(|&row| ends_group(layout, sparsity, row)),
            );
            (root, offset)
        });
        let blocks = *roots.entry(root).or_insert_with(|| {
            let offset = table.len();
            table.extend(past[root].iter().map(|block| block.index));
            offset
        });
        let fields = [
            sparsity.groups(position),
            past[root].len / sparsity.group,
            blocks,
            ends,
        ];
        table[query * FIELDS..][..FIELDS].copy_from_slice(&fields);
    }
    table
}

impl<R: CubeRuntime> Context<R> {
    pub fn choose_groups(
        &self,
        pool: &Pool,
        input: &IndexInput<Floats<R>>,
        layout: &RowLayout,
        past: List<KeyValues>,
    ) -> (Option<Floats<R>>, List<KeyValues>) {
        let &IndexInput {
            ref queries,
            rows,
            ref keys,
            sparsity,
        } = input;
        let (Sparsity { group, budget }, size) = (sparsity, keys.dims()[1]);
        let slots = pool.of_width(slots_a_block(group) * size);
        let chosen = queries.as_ref().map(|queries| {
            let table = paths(layout, rows, sparsity, &past);
            let stride = (0..rows.len())
                .map(|query| table[query * FIELDS + GROUPS])
                .fold(1, usize::max);
            let (table, pool, chosen) = (
                self.table(table),
                slots.buffer(self),
                self.unfilled([rows.len(), budget]),
            );
            let (heads, plane) = (queries.dims()[1] / size, self.abilities.plane);
            for part in pieces(rows.len(), (MOST_SCORES / stride).max(1)) {
                let (first, count) = (part.start, part.len());
                let scores = self.empty(count * stride);
                launch!(
                    self,
                    score_groups,
                    (count * stride * LANES).div_ceil(UNITS),
                    queries.arg(),
                    keys.arg(),
                    pool.arg(),
                    table.arg(),
                    scores.arg(),
                    first,
                    count,
                    stride,
                    heads,
                    size,
                    group,
                    plane
                );
                let (scores, table) = (scores.arg(), table.arg());
                launch!(
                    self,
                    pick_groups,
                    count,
                    scores,
                    table,
                    chosen.arg(),
                    first,
                    count,
                    stride,
                    budget,
                    plane
                );
            }
            chosen
        });

        // Of the positions that the pass writes or copies, only those that end a group hold a key.
        let (appended, mut sources) = (append(&slots, layout, past), BTreeMap::new());
        let pool_row =
            |place: usize| (place - SECOND) / BLOCK * slots_a_block(group) + slot(place, group);
        for (&to, &from) in appended.sources.range(SECOND..) {
            if from >= SECOND {
                sources
                    .entry(pool_row(to))
                    .or_insert(SECOND + pool_row(from));
            } else if ends_group(layout, sparsity, from) {
                sources.insert(pool_row(to), from);
            }
        }
        if let count @ 1.. = sources.len() {
            let (pool, from) = (
                slots.buffer(self),
                Vec::from_iter(sources.values().copied()),
            );
            let moved = self.collect([&keys.handle(), &pool], &from, [count, size]);
            let moves = self.table(sources.keys().zip(0..).flat_map(|(&to, from)| [from, to]));
            self.copy([&moved.handle(); 2], &pool, &moves, count, size);
        }
        (chosen, appended.kept)
    }
}
