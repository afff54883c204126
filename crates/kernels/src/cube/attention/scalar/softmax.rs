//! The online softmax of one tile. For each chunk it computes the scores, turns them into weights
//! against the chunk's own maximum, sums the weighted values, and merges that with earlier chunks.

use cubecl::prelude::*;

use super::tile::{SOFTMAX_LANES, ScalarTile};
use crate::cube::attention::kv_storage::{head_address, read_kv};
use crate::cube::attention::rows::{TileRows, merge, rescaling};
use crate::cube::math::{LOWEST, Vec4, add_dot4};
use crate::cube::reduce::Reducer;
use crate::cube::workgroup::{LANES, WORKGROUP_SIZE};
use crate::kv_blocks::{ATTENTION_CHUNK, KV_BLOCK};

/// What a workgroup keeps in shared memory for its tile, beside the queries.
#[derive(CubeType)]
pub(super) struct Softmax {
    /// For each position of the chunk, a score for each row, which then becomes a weight.
    weights: SharedMemory<Vec4<f32>>,
    /// Where each position's keys and values are.
    pub locations: SharedMemory<u32>,
    pub rows: TileRows,
}

#[cube]
impl Softmax {
    pub fn new(#[comptime] tile: ScalarTile) -> Softmax {
        let weight_vectors = comptime!(ATTENTION_CHUNK * tile.weights_stride());
        Softmax {
            weights: SharedMemory::<Vec4<f32>>::new(weight_vectors),
            locations: SharedMemory::<u32>::new(ATTENTION_CHUNK),
            rows: TileRows::new(tile.height, tile.head_size),
        }
    }
}

/// Each thread scores its own position's key against every row of the tile.
#[cube]
pub(super) fn compute_scores<E: Float>(
    queries: &SharedMemory<Vec4<f32>>,
    pool: &Array<Vec4<E>>,
    transient: &Array<Vec4<E>>,
    location: usize,
    key_address: usize,
    key_exists: bool,
    softmax: &mut Softmax,
    #[comptime] tile: ScalarTile,
) {
    let head_vectors = comptime!(tile.head_vectors());
    let loads = comptime!(tile.key_loads_in_flight());
    let mut dots = Array::<f32>::new(tile.height);
    #[unroll]
    for row in 0..tile.height {
        dots[row] = 0.0;
    }
    if key_exists {
        for first_vector in range_stepped(0usize, head_vectors, loads) {
            let mut key = Array::<Vec4<f32>>::new(loads);
            #[unroll]
            for load in 0..loads {
                let address = key_address + (first_vector + load) * KV_BLOCK;
                key[load] = read_kv::<E>(pool, transient, location, address);
            }
            #[unroll]
            for load in 0..loads {
                #[unroll]
                for row in 0..tile.height {
                    let query = queries[row * head_vectors + first_vector + load];
                    dots[row] = add_dot4(query, key[load], dots[row]);
                }
            }
        }
    }
    let score_scale = comptime!(1.0 / (tile.head_size as f32).sqrt());
    let stride = comptime!(tile.weights_stride());
    #[unroll]
    for row_group in 0..comptime!(tile.height / 4) {
        let mut scores = Vec4::<f32>::new(0.0);
        #[unroll]
        for index in 0..4usize {
            scores[index] = dots[comptime!(4 * row_group + index)] * score_scale;
        }
        softmax.weights[UNIT_POS as usize * stride + row_group] = scores;
    }
}

/// Turns the scores of the chunk at `chunk_start` into weights, under the causal mask, and merges
/// the chunk's maxima and totals. [`SOFTMAX_LANES`] threads share a group of four rows.
#[cube]
pub(super) fn scores_to_weights(
    chunk_start: usize,
    softmax: &mut Softmax,
    reducer: &mut Reducer,
    #[comptime] tile: ScalarTile,
) {
    let stride = comptime!(tile.weights_stride());
    let lane = UNIT_POS as usize % SOFTMAX_LANES;
    let row_group = UNIT_POS as usize / SOFTMAX_LANES;
    // Threads past the tile's height skip the loops, but take part in the reductions.
    let end = select(4 * row_group < tile.height, ATTENTION_CHUNK, 0);

    let mut maxima = Vec4::<f32>::new(LOWEST);
    for position in range_stepped(lane, end, SOFTMAX_LANES) {
        let scores = softmax.weights[position * stride + row_group];
        #[unroll]
        for index in 0..4usize {
            if chunk_start + position <= softmax.rows.positions[4 * row_group + index] as usize {
                maxima[index] = f32::max(maxima[index], scores[index]);
            }
        }
    }
    #[unroll]
    for index in 0..4usize {
        maxima[index] = reducer.max(maxima[index], SOFTMAX_LANES);
    }

    let mut totals = Vec4::<f32>::new(0.0);
    for position in range_stepped(lane, end, SOFTMAX_LANES) {
        let mut weights = softmax.weights[position * stride + row_group];
        #[unroll]
        for index in 0..4usize {
            let is_seen =
                chunk_start + position <= softmax.rows.positions[4 * row_group + index] as usize;
            weights[index] = select(is_seen, f32::exp(weights[index] - maxima[index]), 0.0);
        }
        softmax.weights[position * stride + row_group] = weights;
        totals += weights;
    }

    #[unroll]
    for index in 0..4usize {
        let total = reducer.sum(totals[index], SOFTMAX_LANES);
        let row = 4 * row_group + index;
        if lane == 0 && row < tile.height {
            softmax.rows.merge_chunk(row, maxima[index], total);
        }
    }
}

/// The tile's row and the head's column of one of this thread's outputs. It follows from how
/// [`Reducer::reduce_scatter`] shares out the sums.
#[cube]
pub(super) fn output_coordinates(round: usize, index: usize) -> (usize, usize) {
    let thread = UNIT_POS as usize;
    let row = 2 * index + thread % LANES / 4;
    let column = (round * WORKGROUP_SIZE + thread) / LANES * 4 + thread % 4;
    (row, column)
}

/// Merges the chunk's weighted values into `outputs`. [`LANES`] threads share one vector of the
/// head, and each of them takes every eighth position.
#[cube]
pub(super) fn accumulate_values<E: Float>(
    pool: &Array<Vec4<E>>,
    transient: &Array<Vec4<E>>,
    kv_head: usize,
    kv_heads: usize,
    chunk_len: usize,
    softmax: &Softmax,
    outputs: &mut Array<f32>,
    reducer: &mut Reducer,
    #[comptime] tile: ScalarTile,
) {
    let head_vectors = comptime!(tile.head_vectors());
    let loads = comptime!(tile.loads_in_flight());
    let stride = comptime!(tile.weights_stride());
    let sum_count = comptime!(4 * tile.height);
    let mut sums = Array::<f32>::new(sum_count);
    #[unroll]
    for round in 0..comptime!(tile.rounds()) {
        #[unroll]
        for index in 0..sum_count {
            sums[index] = 0.0;
        }
        let vector = (round * WORKGROUP_SIZE + UNIT_POS as usize) / LANES;
        let end = select(vector < head_vectors, chunk_len, 0);
        for first in range_stepped(UNIT_POS as usize % LANES, end, comptime!(loads * LANES)) {
            let mut values = Array::<Vec4<f32>>::new(loads);
            #[unroll]
            for load in 0..loads {
                let location = softmax.locations[first + load * LANES] as usize;
                let head = head_address(location, kv_heads + kv_head, kv_heads, head_vectors);
                values[load] = read_kv::<E>(pool, transient, location, head + vector * KV_BLOCK);
            }
            #[unroll]
            for load in 0..loads {
                let value = values[load];
                #[unroll]
                for row_group in 0..comptime!(tile.height / 4) {
                    let position = first + load * LANES;
                    let weights = softmax.weights[position * stride + row_group];
                    // This is the outer product of four rows' weights and four columns' values.
                    #[unroll]
                    for index in 0..16usize {
                        let sum = comptime!(16 * row_group + index);
                        let weight = weights[comptime!(index / 4)];
                        sums[sum] = fma(weight, value[comptime!(index % 4)], sums[sum]);
                    }
                }
            }
        }
        reducer.reduce_scatter(&mut sums, sum_count);
        #[unroll]
        for index in 0..comptime!(tile.outputs_per_round()) {
            let (row, _column) = output_coordinates(round, index);
            let output = comptime!(round * tile.outputs_per_round() + index);
            outputs[output] = softmax.rows.merge_value(row, outputs[output], sums[index]);
        }
    }
}

/// Starts `outputs` and `softmax` from the partial results of the first `chunks` chunks, which lie
/// `chunk_stride` words apart.
#[cube]
pub(super) fn merge_partials(
    chunks: usize,
    chunk_stride: usize,
    partials: &Array<f32>,
    softmax: &mut Softmax,
    outputs: &mut Array<f32>,
    #[comptime] tile: ScalarTile,
) {
    let per_round = comptime!(tile.outputs_per_round());
    let mut maxima = Array::<f32>::new(per_round);
    let mut totals = Array::<f32>::new(per_round);
    #[unroll]
    for index in 0..per_round {
        maxima[index] = f32::new(LOWEST);
        totals[index] = 0.0;
        #[unroll]
        for round in 0..comptime!(tile.rounds()) {
            outputs[comptime!(round * per_round + index)] = 0.0;
        }
    }
    for chunk in 0..chunks {
        #[unroll]
        for index in 0..per_round {
            let (row, _column) = output_coordinates(0usize, index);
            let start = softmax.rows.partial_start(row, chunk * chunk_stride);
            let chunk_maximum = partials[start + tile.head_size];
            let maximum = f32::max(maxima[index], chunk_maximum);
            let old_scale = rescaling(maxima[index], maximum);
            let new_scale = rescaling(chunk_maximum, maximum);
            let chunk_total = partials[start + tile.head_size + 1];
            totals[index] = merge(totals[index], old_scale, chunk_total, new_scale);
            maxima[index] = maximum;
            #[unroll]
            for round in 0..comptime!(tile.rounds()) {
                let (_row, column) = output_coordinates(round, index);
                let output = comptime!(round * per_round + index);
                outputs[output] = merge(
                    outputs[output],
                    old_scale,
                    partials[start + column],
                    new_scale,
                );
            }
        }
    }
    #[unroll]
    for index in 0..per_round {
        let (row, column) = output_coordinates(0usize, index);
        if column == 0 {
            softmax.rows.maxima[row] = maxima[index];
            softmax.rows.totals[row] = totals[index];
        }
    }
}
