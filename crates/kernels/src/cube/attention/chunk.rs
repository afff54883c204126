//! One chunk's softmax, for a tile of query heads, and its merging with the chunks before it.

use cubecl::prelude::*;

use super::heads::{address, read};
use crate::blocks::{BLOCK, CHUNK};
use crate::cube::team::{LANES, TEAM_BYTES, Team, UNITS};
use crate::cube::values::{LOWEST, Quad, chain};

// A unit scores one position of a chunk.
const _: () = assert!(CHUNK == UNITS);
/// The units that take the softmax of four queries.
const SOFTMAX_LANES: usize = 32;
pub(super) const TALLEST: usize = 4 * UNITS / SOFTMAX_LANES;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tile {
    /// Its query heads: a multiple of four.
    pub height: usize,
    pub size: usize,
    pub plane: usize,
}

impl Tile {
    pub fn quads(self) -> usize {
        self.size.div_ceil(4)
    }

    /// The vectors of one position's weights. An odd number spreads them over the banks.
    fn stride(self) -> usize {
        (self.height / 4) | 1
    }

    /// How many times the cube's units go over a chunk's values, to cover a head.
    pub fn rounds(self) -> usize {
        self.quads().div_ceil(UNITS / LANES)
    }

    /// The outputs that a unit has in each round.
    pub fn share(self) -> usize {
        4 * self.height / LANES
    }

    /// A short tile has little to compute, so it needs more loads under way.
    fn loads(self) -> usize {
        TALLEST / self.height.next_power_of_two()
    }

    pub fn shared_bytes(self) -> usize {
        let vectors = self.height * self.quads() + CHUNK * self.stride();
        16 * vectors + 4 * (CHUNK + 7 * self.height) + TEAM_BYTES + 256
    }
}

/// What a cube holds for its tile, beside the queries.
#[derive(CubeType)]
pub(super) struct Softmax {
    /// For each position, a score and then a weight for each member.
    weights: SharedMemory<Quad<f32>>,
    pub places: SharedMemory<u32>,
    /// For each member: its position, and where its output and its first chunk's result start.
    pub positions: SharedMemory<u32>,
    pub outputs: SharedMemory<u32>,
    pub partials: SharedMemory<u32>,
    /// For each member: the largest score and the total weight so far, and what the last merge
    /// multiplies the earlier chunks and the new one by.
    pub tops: SharedMemory<f32>,
    pub totals: SharedMemory<f32>,
    earlier: SharedMemory<f32>,
    later: SharedMemory<f32>,
}

#[cube]
impl Softmax {
    pub fn new(#[comptime] tile: Tile) -> Softmax {
        Softmax {
            weights: SharedMemory::<Quad<f32>>::new(comptime!(CHUNK * tile.stride())),
            places: SharedMemory::<u32>::new(CHUNK),
            positions: SharedMemory::<u32>::new(tile.height),
            outputs: SharedMemory::<u32>::new(tile.height),
            partials: SharedMemory::<u32>::new(tile.height),
            tops: SharedMemory::<f32>::new(tile.height),
            totals: SharedMemory::<f32>::new(tile.height),
            earlier: SharedMemory::<f32>::new(tile.height),
            later: SharedMemory::<f32>::new(tile.height),
        }
    }
}

/// The weight of `score` against `top`.
#[cube]
fn weight(score: f32, top: f32) -> f32 {
    select(score == top, 1.0, f32::exp(f32::max(score - top, -100.0)))
}

#[cube]
fn merged(old: f32, earlier: f32, new: f32, later: f32) -> f32 {
    fma(old, earlier, new * later)
}

/// Each unit scores its position against every member.
#[cube]
pub(super) fn score<E: Float>(
    queries: &SharedMemory<Quad<f32>>,
    pool: &Array<Quad<E>>,
    passing: &Array<Quad<E>>,
    place: usize,
    first: usize,
    is_seen: bool,
    softmax: &mut Softmax,
    #[comptime] tile: Tile,
) {
    let quads = comptime!(tile.quads());
    let loads = comptime!(1usize << quads.trailing_zeros().min(tile.loads().ilog2()));
    let mut scores = Array::<f32>::new(tile.height);
    #[unroll]
    for member in 0..tile.height {
        scores[member] = 0.0;
    }
    if is_seen {
        for start in range_stepped(0usize, quads, loads) {
            let mut keys = Array::<Quad<f32>>::new(loads);
            #[unroll]
            for load in 0..loads {
                keys[load] = read::<E>(pool, passing, place, first + (start + load) * BLOCK);
            }
            #[unroll]
            for load in 0..loads {
                #[unroll]
                for member in 0..tile.height {
                    let query = queries[member * quads + start + load];
                    scores[member] = chain(query, keys[load], scores[member]);
                }
            }
        }
    }
    #[unroll]
    for four in 0..comptime!(tile.height / 4) {
        let mut quad = Quad::<f32>::new(0.0);
        #[unroll]
        for index in 0..4usize {
            quad[index] =
                scores[comptime!(4 * four + index)] * comptime!(1.0 / (tile.size as f32).sqrt());
        }
        softmax.weights[UNIT_POS as usize * comptime!(tile.stride()) + four] = quad;
    }
}

/// Turns the scores of the chunk at `start` into weights, and merges its totals.
#[cube]
pub(super) fn weigh(start: usize, softmax: &mut Softmax, team: &mut Team, #[comptime] tile: Tile) {
    let stride = comptime!(tile.stride());
    let lane = UNIT_POS as usize % SOFTMAX_LANES;
    let four = UNIT_POS as usize / SOFTMAX_LANES;
    let end = select(4 * four < tile.height, CHUNK, 0);
    let mut tops = Quad::<f32>::new(LOWEST);
    for position in range_stepped(lane, end, SOFTMAX_LANES) {
        let scores = softmax.weights[position * stride + four];
        #[unroll]
        for index in 0..4usize {
            if start + position <= softmax.positions[4 * four + index] as usize {
                tops[index] = f32::max(tops[index], scores[index]);
            }
        }
    }
    #[unroll]
    for index in 0..4usize {
        tops[index] = team.max(tops[index], SOFTMAX_LANES);
    }
    let mut totals = Quad::<f32>::new(0.0);
    for position in range_stepped(lane, end, SOFTMAX_LANES) {
        let mut weights = softmax.weights[position * stride + four];
        #[unroll]
        for index in 0..4usize {
            let is_seen = start + position <= softmax.positions[4 * four + index] as usize;
            weights[index] = select(is_seen, f32::exp(weights[index] - tops[index]), 0.0);
        }
        softmax.weights[position * stride + four] = weights;
        totals += weights;
    }
    #[unroll]
    for index in 0..4usize {
        let total = team.sum(totals[index], SOFTMAX_LANES);
        let member = 4 * four + index;
        if lane == 0 && member < tile.height {
            let top = f32::max(softmax.tops[member], tops[index]);
            let earlier = weight(softmax.tops[member], top);
            let later = weight(tops[index], top);
            softmax.totals[member] = merged(softmax.totals[member], earlier, total, later);
            softmax.tops[member] = top;
            softmax.earlier[member] = earlier;
            softmax.later[member] = later;
        }
    }
}

/// The member and the column of one of a unit's outputs, as [`Team::deal_sums`] deals them.
#[cube]
pub(super) fn output_of(round: usize, index: usize) -> (usize, usize) {
    let unit = UNIT_POS as usize;
    (
        2 * index + unit % LANES / 4,
        (round * UNITS + unit) / LANES * 4 + unit % 4,
    )
}

/// Merges a chunk's weighted values into `mixed`. A unit has one vector of every eighth position.
#[cube]
pub(super) fn mix<E: Float>(
    pool: &Array<Quad<E>>,
    passing: &Array<Quad<E>>,
    head: usize,
    heads: usize,
    count: usize,
    softmax: &Softmax,
    mixed: &mut Array<f32>,
    team: &mut Team,
    #[comptime] tile: Tile,
) {
    let quads = comptime!(tile.quads());
    let loads = comptime!(tile.loads());
    let mut sums = Array::<f32>::new(comptime!(4 * tile.height));
    #[unroll]
    for round in 0..comptime!(tile.rounds()) {
        #[unroll]
        for index in 0..comptime!(4 * tile.height) {
            sums[index] = 0.0;
        }
        let quad = (round * UNITS + UNIT_POS as usize) / LANES;
        let end = select(quad < quads, count, 0);
        for start in range_stepped(UNIT_POS as usize % LANES, end, comptime!(loads * LANES)) {
            let mut values = Array::<Quad<f32>>::new(loads);
            #[unroll]
            for load in 0..loads {
                let place = softmax.places[start + load * LANES] as usize;
                let first = address(place, heads + head, heads, quads);
                values[load] = read::<E>(pool, passing, place, first + quad * BLOCK);
            }
            #[unroll]
            for load in 0..loads {
                let value = values[load];
                #[unroll]
                for four in 0..comptime!(tile.height / 4) {
                    let position = start + load * LANES;
                    let weights = softmax.weights[position * comptime!(tile.stride()) + four];
                    #[unroll]
                    for index in 0..16usize {
                        let own = comptime!(16 * four + index);
                        let weight = weights[comptime!(index / 4)];
                        sums[own] = fma(weight, value[comptime!(index % 4)], sums[own]);
                    }
                }
            }
        }
        team.deal_sums(&mut sums, comptime!(4 * tile.height));
        #[unroll]
        for index in 0..comptime!(tile.share()) {
            let (member, _column) = output_of(round, index);
            let own = comptime!(round * tile.share() + index);
            mixed[own] = merged(
                mixed[own],
                softmax.earlier[member],
                sums[index],
                softmax.later[member],
            );
        }
    }
}

/// Starts from the results of the first `chunks` chunks. Each has its top and its total at its end.
#[cube]
pub(super) fn resume(
    chunks: usize,
    chunk_words: usize,
    partials: &Array<f32>,
    softmax: &mut Softmax,
    mixed: &mut Array<f32>,
    #[comptime] tile: Tile,
) {
    let share = comptime!(tile.share());
    let mut tops = Array::<f32>::new(share);
    let mut totals = Array::<f32>::new(share);
    #[unroll]
    for index in 0..share {
        tops[index] = f32::new(LOWEST);
        totals[index] = 0.0;
        #[unroll]
        for round in 0..comptime!(tile.rounds()) {
            mixed[comptime!(round * share + index)] = 0.0;
        }
    }
    for chunk in 0..chunks {
        #[unroll]
        for index in 0..share {
            let (member, _column) = output_of(0usize, index);
            let start = softmax.partials[member] as usize + chunk * chunk_words;
            let own_top = partials[start + tile.size];
            let top = f32::max(tops[index], own_top);
            let earlier = weight(tops[index], top);
            let later = weight(own_top, top);
            totals[index] = merged(
                totals[index],
                earlier,
                partials[start + tile.size + 1],
                later,
            );
            tops[index] = top;
            #[unroll]
            for round in 0..comptime!(tile.rounds()) {
                let (_member, column) = output_of(round, index);
                let own = comptime!(round * share + index);
                mixed[own] = merged(mixed[own], earlier, partials[start + column], later);
            }
        }
    }
    #[unroll]
    for index in 0..share {
        let (member, column) = output_of(0usize, index);
        if column == 0 {
            softmax.tops[member] = tops[index];
            softmax.totals[member] = totals[index];
        }
    }
}
