//! The kernel for prefill, which is bound by the tensor cores. Each warp has columns of its own.
//! While it multiplies one stage, the next stage's activations are copied into shared memory
//! (`cp.async`), and its weights are loaded into registers.

use cubecl::frontend::barrier::{Barrier, copy_async};
use cubecl::prelude::*;

use super::inputs::rounded_index;
use super::tile::{BLOCK_VECTORS, BUFFERS, MmaTile, SEGMENTS, STAGE_INPUTS};
use super::weights::{Columns, LoadedWeights, load_biases, multiply_vector, store_fragment};
use crate::cube::math::Vec4;
use crate::cube::matmul::operands::{Operands, OutputTile};
use crate::cube::mma::{warp, zero_sums};
use crate::cube::weight_layout::WeightLayout;
use crate::cube::workgroup::WORKGROUP_SIZE;
use crate::quantized::BLOCK;

const VECTOR_WORDS: u32 = 4;
/// How far ahead weights in fragment order are loaded. A whole stage would not fit in registers.
const VECTORS_AHEAD: usize = 3;

/// Starts this thread's part of copying a stage of activations into that stage's buffer.
#[cube]
fn start_copy(
    rounded: &Array<Vec4<u32>>,
    x: &mut SharedMemory<Vec4<u32>>,
    target: &OutputTile,
    stage: usize,
    stages: usize,
    #[comptime] tile: MmaTile,
) {
    let stage_vectors = comptime!(tile.stage_vectors());
    #[unroll]
    for copy in 0..comptime!(stage_vectors / WORKGROUP_SIZE) {
        let index = copy * WORKGROUP_SIZE + UNIT_POS as usize;
        let from = rounded_index(target, index, stage, stages);
        let to = stage % BUFFERS * stage_vectors + index;
        copy_async(
            &rounded.slice(from, from + 1),
            &mut x.slice_mut(to, to + 1),
            VECTOR_WORDS,
        );
    }
}

#[cube(launch)]
pub(super) fn many_rows_kernel(
    rounded: &Array<Vec4<u32>>,
    inputs: usize,
    operands: &Operands,
    output: &mut Array<f32>,
    #[comptime] tile: MmaTile,
    #[comptime] layout: WeightLayout,
) {
    let mut target = OutputTile::locate(operands, comptime!(tile.columns()));
    if target.rows == 0 {
        terminate!();
    }
    load_biases(operands, &mut target, tile);
    let thread = UNIT_POS as usize;
    let stages = inputs.div_ceil(STAGE_INPUTS);
    let segment_stages = stages.div_ceil(SEGMENTS);
    let first_column = warp() * comptime!(tile.warp_columns());
    let columns = Columns::new(
        operands,
        &target,
        first_column,
        inputs.div_ceil(BLOCK),
        tile,
    );

    // Registers hold only the current segment's sums. Those of earlier segments wait here.
    let fragments = comptime!(tile.fragments());
    let mut totals = SharedMemory::<Vec4<f32>>::new(comptime!(fragments * WORKGROUP_SIZE));
    for fragment in 0..fragments {
        totals[fragment * WORKGROUP_SIZE + thread] = Vec4::<f32>::new(0.0);
    }

    // The barrier opens when every thread has come, and every committed copy has landed.
    let barrier = Barrier::shared(CUBE_DIM, UNIT_POS == 0);
    let stage_vectors = comptime!(tile.stage_vectors());
    let mut x = SharedMemory::<Vec4<u32>>::new(comptime!(BUFFERS * stage_vectors));
    let mut loaded = LoadedWeights::new(tile, layout);
    start_copy(rounded, &mut x, &target, 0usize, stages, tile);
    barrier.commit_copy_async();
    loaded.load(operands, &columns, 0usize);

    for segment_start in range_stepped(0usize, stages, segment_stages) {
        let mut sums = zero_sums(fragments);
        for stage in segment_start..usize::min(segment_start + segment_stages, stages) {
            barrier.arrive_and_wait();
            if stage + 1 < stages {
                start_copy(rounded, &mut x, &target, stage + 1, stages, tile);
                barrier.commit_copy_async();
            }

            let stage_start = stage % BUFFERS * stage_vectors;
            let next_stage = usize::min(stage + 1, stages - 1);
            if comptime!(layout.in_fragment_order) {
                // These are multiplied in the registers that they were loaded into. So each
                // vector makes room for a later one only once it has been used.
                #[unroll]
                for vector in 0..BLOCK_VECTORS {
                    let weights = loaded.decode(&columns, stage);
                    multiply_vector(&weights, &x, stage_start, &mut sums, vector, tile);
                    let later = comptime!(vector + VECTORS_AHEAD);
                    if comptime!(later < BLOCK_VECTORS) {
                        loaded.load_vector(operands, &columns, stage, later);
                    } else {
                        let wrapped = comptime!(later - BLOCK_VECTORS);
                        loaded.load_vector(operands, &columns, next_stage, wrapped);
                    }
                }
            } else {
                let weights = loaded.decode(&columns, stage);
                loaded.load(operands, &columns, next_stage);
                #[unroll]
                for vector in 0..BLOCK_VECTORS {
                    multiply_vector(&weights, &x, stage_start, &mut sums, vector, tile);
                }
            }
        }
        #[unroll]
        for fragment in 0..fragments {
            totals[fragment * WORKGROUP_SIZE + thread] += sums[fragment];
        }
    }

    for fragment in 0..fragments {
        let total = totals[fragment * WORKGROUP_SIZE + thread];
        store_fragment(&target, output, first_column, fragment, total, tile);
    }
}
