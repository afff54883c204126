//! A cube takes a tile of query heads through chunks of one key head. Each chunk has its own softmax,
//! and the chunks are merged in order, so it does not matter which cube did which.

use cubecl::prelude::*;

use super::chunk::{Softmax, Tile, mix, output_of, resume, score, weigh};
use super::heads::{Heads, Rotation, address, remember};
use super::plan::*;
use crate::blocks::{BLOCK, CHUNK};
use crate::cube::pool::SECOND;
use crate::cube::team::{LANES, Team};
use crate::cube::values::{Quad, at};

#[derive(CubeLaunch, CubeType)]
pub(super) struct Work {
    table: Array<u32>,
    moves: usize,
    move_count: usize,
    /// The first cubes do the moves, and each of the rest one task for one key head.
    move_cubes: usize,
    tasks: usize,
    task_count: usize,
    key_heads: usize,
    group: usize,
    /// In a layer with an indexer: each query's groups, their number, and the positions of one.
    chosen: Array<f32>,
    budget: usize,
    grouped: usize,
}

#[cube]
impl Work {
    fn field(&self, task: usize, #[comptime] field: usize) -> usize {
        at(&self.table, task + field)
    }

    /// A field of the query that a tile's `member` belongs to. Members past the end repeat the last.
    fn query(&self, task: usize, member: usize, #[comptime] field: usize) -> usize {
        let query = self.listed(task, member) / self.group;
        at(
            &self.table,
            self.field(task, QUERIES) + query * QUERY_FIELDS + field,
        )
    }

    fn listed(&self, task: usize, member: usize) -> usize {
        self.field(task, FIRST_HEAD) + usize::min(member, self.field(task, HEAD_COUNT) - 1)
    }

    /// Which head a member is, among all those of rows like `row`.
    fn head(&self, task: usize, member: usize, key_head: usize, row: usize) -> usize {
        (row * self.key_heads + key_head) * self.group + self.listed(task, member) % self.group
    }

    /// The position that a task sees as number `index`. One that drops any has a single query.
    fn position(&self, task: usize, index: usize) -> usize {
        let dropped = self.query(task, 0usize, DROPPED);
        let mut position = index + dropped;
        if dropped > 0 && index / self.grouped < self.budget {
            let chosen = self.query(task, 0usize, INDEX) * self.budget + index / self.grouped;
            position = usize::cast_from(self.chosen[chosen]) * self.grouped + index % self.grouped;
        }
        position
    }

    fn place(&self, task: usize, index: usize) -> usize {
        let position = self.position(task, index);
        let mut span = self.field(task, SPAN);
        while at(&self.table, span + SPAN_POSITION) > position {
            span = at(&self.table, span + PARENT);
        }
        let first = at(&self.table, span + PLACES);
        if at(&self.table, span + PARENT) == 0 {
            SECOND + at(&self.table, first + position / BLOCK) * BLOCK + position % BLOCK
        } else {
            at(
                &self.table,
                first + position - at(&self.table, span + SPAN_POSITION),
            )
        }
    }
}

#[cube(launch)]
pub(super) fn attend<E: Float>(
    queries: &Heads,
    keys: &Heads,
    values: &Array<f32>,
    rotation: &Rotation,
    work: &Work,
    pool: &mut Array<Quad<E>>,
    passing: &mut Array<Quad<E>>,
    partials: &mut Array<f32>,
    output: &mut Array<f32>,
    #[comptime] tile: Tile,
) {
    let mut team = Team::new(tile.plane);
    let heads = work.key_heads;
    if CUBE_POS < work.move_cubes {
        let (table, count) = (&work.table, work.move_count);
        remember::<E>(
            keys, values, rotation, table, work.moves, count, heads, pool, passing, &mut team,
            tile.size,
        );
        terminate!();
    }
    let cube = CUBE_POS - work.move_cubes;
    if cube >= work.task_count * heads {
        terminate!();
    }
    let task = work.tasks + cube / heads * TASK_FIELDS;
    let key_head = cube % heads;
    let unit = UNIT_POS as usize;
    let quads = comptime!(tile.quads());
    let mut softmax = Softmax::new(tile);

    let mut staged = SharedMemory::<Quad<f32>>::new(comptime!(tile.height * quads));
    let own = unit / LANES;
    let start = work.head(task, own, key_head, work.query(task, own, INDEX)) * tile.size;
    let scale = queries.scale(rotation, start, &mut team, tile.size);
    if own < tile.height {
        let row = work.query(task, own, ROW);
        for quad in range_stepped(unit % LANES, quads, LANES) {
            staged[own * quads + quad] =
                queries.turned(rotation, start, row, quad, scale, tile.size);
        }
        if unit.is_multiple_of(LANES) {
            softmax.positions[own] = work.query(task, own, POSITION) as u32;
            softmax.outputs[own] = start as u32;
            let head = work.head(task, own, key_head, work.query(task, own, PARTIALS));
            softmax.partials[own] = (head * comptime!(tile.size + 2)) as u32;
        }
    }
    sync_cube();

    let chunk_words = heads * work.group * comptime!(tile.size + 2);
    let first_chunk = work.field(task, FIRST_CHUNK);
    let finishes = work.field(task, FINISHES) != 0;
    let mut mixed = Array::<f32>::new(comptime!(tile.rounds() * tile.share()));
    let done = select(finishes, first_chunk, 0);
    resume(done, chunk_words, partials, &mut softmax, &mut mixed, tile);
    let end = work.field(task, END);
    for first in range_stepped(first_chunk * CHUNK, end, CHUNK) {
        sync_cube();
        // Positions past the end repeat the last, with no weight.
        let place = work.place(task, usize::min(first + unit, end - 1));
        softmax.places[unit] = place as u32;
        let key = address(place, key_head, heads, quads);
        score::<E>(
            &staged,
            pool,
            passing,
            place,
            key,
            first + unit < end,
            &mut softmax,
            tile,
        );
        sync_cube();
        weigh(first, &mut softmax, &mut team, tile);
        sync_cube();
        let count = usize::min(end - first, CHUNK);
        mix::<E>(
            pool, passing, key_head, heads, count, &softmax, &mut mixed, &mut team, tile,
        );
    }

    let count = work.field(task, HEAD_COUNT);
    #[unroll]
    for own in 0..comptime!(tile.rounds() * tile.share()) {
        let (member, column) =
            output_of(comptime!(own / tile.share()), comptime!(own % tile.share()));
        if member < count && column < tile.size {
            if finishes {
                let start = softmax.outputs[member] as usize;
                output[start + column] = mixed[own] / softmax.totals[member];
            } else {
                let start = softmax.partials[member] as usize + first_chunk * chunk_words;
                partials[start + column] = mixed[own];
            }
        }
    }
    if !finishes && unit < count {
        let end = softmax.partials[unit] as usize + first_chunk * chunk_words + tile.size;
        partials[end] = softmax.tops[unit];
        partials[end + 1] = softmax.totals[unit];
    }
}
