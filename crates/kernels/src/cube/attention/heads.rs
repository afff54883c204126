//! Norms and turns queries and keys, and puts keys and values where attention reads them.

use cubecl::prelude::*;

use crate::blocks::BLOCK;
use crate::cube::pool::SECOND;
use crate::cube::team::{LANES, Team, UNITS};
use crate::cube::values::{Quad, at, inverse_rms};

/// The heads that a cube prepares at once.
pub(super) const HEADS_A_CUBE: usize = UNITS / LANES;

#[derive(CubeLaunch, CubeType)]
pub(super) struct Rotation {
    cos: Array<f32>,
    sin: Array<f32>,
    pairs: usize,
    /// Negative if heads are not normed.
    epsilon: f32,
}

/// Queries or keys, with their norm's weight.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Heads {
    x: Array<f32>,
    weight: Array<f32>,
}

#[cube]
impl Heads {
    /// What the norm multiplies the head at `start` by. [`LANES`] units have one head.
    pub fn scale(
        &self,
        rotation: &Rotation,
        start: usize,
        team: &mut Team,
        #[comptime] size: usize,
    ) -> f32 {
        let mut squares = 0.0f32;
        for column in range_stepped(UNIT_POS as usize % LANES, size, LANES) {
            let value = self.x[start + column];
            squares = fma(value, value, squares);
        }
        inverse_rms(team.sum(squares, LANES), size, f32::abs(rotation.epsilon))
    }

    fn normed(&self, rotation: &Rotation, start: usize, column: usize, scale: f32) -> f32 {
        let mut value = self.x[start + column];
        if rotation.epsilon >= 0.0 {
            value = value * scale * self.weight[column];
        }
        value
    }

    /// One vector of the head at `start`, turned by the angles of `row`, with zeros past its end.
    pub fn turned(
        &self,
        rotation: &Rotation,
        start: usize,
        row: usize,
        quad: usize,
        scale: f32,
        #[comptime] size: usize,
    ) -> Quad {
        let pairs = rotation.pairs;
        let mut turned = Quad::<f32>::new(0.0);
        #[unroll]
        for index in 0..4usize {
            let column = 4 * quad + index;
            if column < size {
                let mut own = self.normed(rotation, start, column, scale);
                if column < 2 * pairs {
                    let is_first = column < pairs;
                    let partner = select(is_first, column + pairs, column - pairs);
                    let other = self.normed(rotation, start, partner, scale);
                    let angle = row * pairs + usize::min(column, partner);
                    let signed = select(is_first, -other, other);
                    own = fma(signed, rotation.sin[angle], own * rotation.cos[angle]);
                }
                turned[index] = own;
            }
        }
        turned
    }
}

/// A place is a position in a block of this pass's own or, marked as `SECOND`, of the pool. A block
/// has its keys and then its values, by head, then by vector, then by position.
#[cube]
pub(super) fn address(place: usize, head: usize, heads: usize, #[comptime] quads: usize) -> usize {
    (place % SECOND / BLOCK * 2 * heads + head) * quads * BLOCK + place % BLOCK
}

/// Every place that is read was written by an earlier launch.
#[cube]
pub(super) fn read<E: Float>(
    pool: &Array<Quad<E>>,
    passing: &Array<Quad<E>>,
    place: usize,
    address: usize,
) -> Quad {
    let stored = if place < SECOND {
        passing.read_unchecked(address)
    } else {
        pool.read_unchecked(address)
    };
    Quad::<f32>::cast_from(stored)
}

/// As [`to_half`](crate::blocks::to_half) does, if `E` is f16.
#[cube]
fn rounded<E: Float>(quad: Quad) -> Quad<E> {
    let mut within = quad;
    let bytes = E::type_size();
    if comptime!(bytes == 2) {
        #[unroll]
        for index in 0..4usize {
            let value = quad[index];
            within[index] = select(
                value > 65504.0,
                65504.0,
                select(value < -65504.0, -65504.0, value),
            );
        }
    }
    Quad::<E>::cast_from(within)
}

/// Does one cube's share of `count` moves, each from a row or a place in the pool to a place.
#[cube]
pub(super) fn remember<E: Float>(
    keys: &Heads,
    values: &Array<f32>,
    rotation: &Rotation,
    table: &Array<u32>,
    moves: usize,
    count: usize,
    heads: usize,
    pool: &mut Array<Quad<E>>,
    passing: &mut Array<Quad<E>>,
    team: &mut Team,
    #[comptime] size: usize,
) {
    let quads = comptime!(size.div_ceil(4));
    let item = CUBE_POS * HEADS_A_CUBE + UNIT_POS as usize / LANES;
    let head = usize::min(item / count, heads - 1);
    let from = at(table, moves + 2 * (item % count));
    let to = at(table, moves + 2 * (item % count) + 1);
    let start = (select(from < SECOND, from, 0) * heads + head) * size;
    let scale = keys.scale(rotation, start, team, size);
    if item < count * heads {
        for quad in range_stepped(UNIT_POS as usize % LANES, quads, LANES) {
            #[unroll]
            for half in 0..2usize {
                let own = half * heads + head;
                let mut made = Quad::<f32>::new(0.0);
                if from >= SECOND {
                    let source = address(from, own, heads, quads) + quad * BLOCK;
                    made = Quad::<f32>::cast_from(pool[source]);
                } else if comptime!(half == 0) {
                    made = keys.turned(rotation, start, from, quad, scale, size);
                } else {
                    #[unroll]
                    for index in 0..4usize {
                        if 4 * quad + index < size {
                            made[index] = values[start + 4 * quad + index];
                        }
                    }
                }
                let stored = rounded::<E>(made);
                let target = address(to, own, heads, quads) + quad * BLOCK;
                if to < SECOND {
                    passing[target] = stored;
                } else {
                    pool[target] = stored;
                }
            }
        }
    }
}
