//! From a chunk's keys to its weights. Each warp has one slice of the positions, for all rows.
//!
//! A thread has eight scores of each of its rows: two neighbours in each fragment of the slice.
//! That is just how the next multiplication wants them, so it stores them as whole A operands.

use cubecl::prelude::*;
use half::f16;

use super::tile::{MmaAttentionTile, SLICE_FRAGMENTS, SLICE_POSITIONS, WARPS};
use crate::cube::attention::kv_storage::{head_address, read_stored};
use crate::cube::attention::rows::TileRows;
use crate::cube::math::{LOWEST, Vec2, Vec4};
use crate::cube::mma::{
    MMA_M, MMA_N, QUAD_SIZE, QUADS, WARP_SIZE, a_fragment, half_of, lane, member, multiply_add,
    pack, quad, warp, zero_sums,
};
use crate::cube::reduce::Reducer;
use crate::kv_blocks::{ATTENTION_CHUNK, KV_BLOCK};

/// What a workgroup keeps in shared memory for the chunk at hand.
#[derive(CubeType)]
pub(super) struct Chunk {
    /// Where each position's keys and values are.
    pub locations: SharedMemory<u32>,
    /// The weights as A operands: by half of a slice, then by fragment of rows, and then by lane.
    pub weights: SharedMemory<Vec4<u32>>,
    /// By slice and then by row.
    maxima: SharedMemory<f32>,
    totals: SharedMemory<f32>,
    #[cube(comptime)]
    height: usize,
}

#[cube]
impl Chunk {
    pub fn new(#[comptime] height: usize) -> Chunk {
        Chunk {
            locations: SharedMemory::<u32>::new(ATTENTION_CHUNK),
            weights: SharedMemory::<Vec4<u32>>::new(comptime!(WARPS * height * QUAD_SIZE)),
            maxima: SharedMemory::<f32>::new(comptime!(WARPS * height)),
            totals: SharedMemory::<f32>::new(comptime!(WARPS * height)),
            height,
        }
    }

    /// The index of this thread's operand of weights. `step` counts the halves of slices.
    pub fn weights_index(&self, step: usize, row_fragment: usize) -> usize {
        (step * comptime!(self.height / MMA_M) + row_fragment) * WARP_SIZE + lane()
    }

    pub fn maximum(&self, row: usize) -> f32 {
        let mut maximum = f32::new(LOWEST);
        #[unroll]
        for slice in 0..WARPS {
            maximum = f32::max(maximum, self.maxima[slice * self.height + row]);
        }
        maximum
    }

    pub fn total(&self, row: usize) -> f32 {
        let mut total = 0.0f32;
        #[unroll]
        for slice in 0..WARPS {
            total += self.totals[slice * self.height + row];
        }
        total
    }
}

/// The scores of this warp's slice: a fragment for each sixteen rows and, within those, for each
/// eight positions. They are zero if the chunk's `len` ends before the slice.
#[cube]
pub(super) fn compute_scores(
    queries: &SharedMemory<Vec4<u32>>,
    pool: &Array<Vec4<f16>>,
    transient: &Array<Vec4<f16>>,
    kv_head: usize,
    kv_heads: usize,
    chunk: &Chunk,
    len: usize,
    #[comptime] tile: MmaAttentionTile,
) -> Array<Vec4<f32>> {
    let head_vectors = comptime!(tile.head_vectors());
    let loads = comptime!(tile.steps_in_flight());
    let mut scores = zero_sums(comptime!(tile.row_fragments() * SLICE_FRAGMENTS));
    let slice_start = warp() * SLICE_POSITIONS;
    let steps = select(slice_start < len, comptime!(tile.score_steps()), 0);
    for first_step in range_stepped(0usize, steps, loads) {
        let mut keys = Array::<Vec2<u32>>::new(comptime!(loads * SLICE_FRAGMENTS));
        #[unroll]
        for fragment in 0..SLICE_FRAGMENTS {
            let location = chunk.locations[slice_start + fragment * MMA_N + quad()] as usize;
            let head = head_address(location, kv_head, kv_heads, head_vectors);
            #[unroll]
            for load in 0..loads {
                // Past the head's end the queries are zero, so any vector will do.
                let vector = (first_step + load) * QUAD_SIZE + member();
                let address = head + usize::min(vector, head_vectors - 1) * KV_BLOCK;
                let key = read_stored::<f16>(pool, transient, location, address);
                keys[comptime!(load * SLICE_FRAGMENTS + fragment)] = Vec2::<u32>::reinterpret(key);
            }
        }
        #[unroll]
        for load in 0..loads {
            #[unroll]
            for rows in 0..comptime!(tile.row_fragments()) {
                let step = comptime!(rows * tile.score_steps() + load) + first_step;
                let query = queries[step * WARP_SIZE + lane()];
                #[unroll]
                for fragment in 0..SLICE_FRAGMENTS {
                    let key = keys[comptime!(load * SLICE_FRAGMENTS + fragment)];
                    let index = comptime!(rows * SLICE_FRAGMENTS + fragment);
                    scores[index] = multiply_add::<f16>(query, key, scores[index]);
                }
            }
        }
    }
    scores
}

/// One of this thread's two scores in a fragment of the slice. Its rows are eight apart, and `step`
/// counts them.
#[cube]
fn score_at(
    scores: &Array<Vec4<f32>>,
    #[comptime] step: usize,
    #[comptime] fragment: usize,
    #[comptime] neighbour: usize,
) -> f32 {
    let sums = scores[comptime!(step / 2 * SLICE_FRAGMENTS + fragment)];
    sums[comptime!(step % 2 * 2 + neighbour)]
}

/// Weights are rounded to f16 anyway, so the hardware's coarse exponential is enough.
#[cube(fast_math = FastMath::all())]
fn coarse_exp(x: f32) -> f32 {
    f32::exp(x)
}

/// Turns the scores of the chunk at `chunk_start` into weights against the chunk's maximum, under
/// the causal mask. It has a barrier, and its results can be read after another.
#[cube]
pub(super) fn scores_to_weights(
    scores: &Array<Vec4<f32>>,
    chunk_start: usize,
    rows: &TileRows,
    chunk: &mut Chunk,
    #[comptime] tile: MmaAttentionTile,
) {
    let mut reducer = Reducer::new(WARP_SIZE);
    let first_position = chunk_start + warp() * SLICE_POSITIONS + 2 * member();
    let row_steps = comptime!(tile.height / QUADS);
    #[unroll]
    for step in 0..row_steps {
        let row = step * QUADS + quad();
        let last_seen = rows.positions[row] as usize;
        let mut maximum = f32::new(LOWEST);
        #[unroll]
        for fragment in 0..SLICE_FRAGMENTS {
            #[unroll]
            for neighbour in 0..2usize {
                let is_seen = first_position + comptime!(fragment * MMA_N + neighbour) <= last_seen;
                let score = score_at(scores, step, fragment, neighbour);
                maximum = f32::max(maximum, select(is_seen, score, LOWEST));
            }
        }
        maximum = reducer.max(maximum, QUAD_SIZE);
        if member() == 0 {
            chunk.maxima[warp() * tile.height + row] = maximum;
        }
    }
    sync_cube();

    let mut upper_words = Vec4::<u32>::new(0u32);
    #[unroll]
    for step in 0..row_steps {
        let row = step * QUADS + quad();
        let last_seen = rows.positions[row] as usize;
        let maximum = chunk.maximum(row);
        let mut words = Vec4::<u32>::empty();
        let mut total = 0.0f32;
        #[unroll]
        for fragment in 0..SLICE_FRAGMENTS {
            let mut weights = Vec2::<f32>::empty();
            #[unroll]
            for neighbour in 0..2usize {
                let is_seen = first_position + comptime!(fragment * MMA_N + neighbour) <= last_seen;
                let score = score_at(scores, step, fragment, neighbour);
                let weight = select(is_seen, coarse_exp(score - maximum), 0.0);
                weights[neighbour] = weight;
                // The total is of the weights as the tensor cores will see them.
                total += f32::cast_from(f16::cast_from(weight));
            }
            words[fragment] = pack::<f16>(weights[0], weights[1]);
        }
        // Two steps give a fragment's upper and lower rows.
        if comptime!(step.is_multiple_of(2)) {
            upper_words = words;
        } else {
            #[unroll]
            for half in 0..2usize {
                let index = chunk.weights_index(2 * warp() + half, comptime!(step / 2));
                chunk.weights[index] = a_fragment(half_of(upper_words, half), half_of(words, half));
            }
        }
        total = reducer.sum(total, QUAD_SIZE);
        if member() == 0 {
            chunk.totals[warp() * tile.height + row] = total;
        }
    }
}
