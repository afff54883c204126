//! The matmul kernel. A workgroup takes its tile through the inputs in pipelined stages: while it
//! multiplies one stage in shared memory, the next is on its way into registers.

use cubecl::prelude::*;

use super::accumulator::{Accumulator, FRAGMENT_ALIGNMENT};
use super::scales::{TileScales, row_scale};
use super::tile::StagedTile;
use crate::cube::dequantize::dequantize_block;
use crate::cube::math::Vec4;
use crate::cube::matmul::operands::{Operands, OutputTile};
use crate::cube::prologue::{NORM, PrologueInputs};
use crate::cube::reduce::Reducer;
use crate::cube::weight_layout::{WeightLayout, row_start};
use crate::cube::workgroup::{NORM_LANES, NORM_ROWS, WORKGROUP_SIZE};
use crate::quantized::BLOCK;

/// `residual` and `prologue_output` receive what a fused prologue computes. Only the larger tiles on
/// tensor cores read `row_scales`.
#[cube(launch)]
pub(super) fn matmul_kernel<A: Accumulator, N: Size>(
    input: &PrologueInputs<N>,
    row_scales: &Array<f32>,
    operands: &Operands,
    residual: &mut Array<Vector<f32, N>>,
    prologue_output: &mut Array<Vector<f32, N>>,
    output: &mut Array<f32>,
    #[comptime] tile: StagedTile,
    #[comptime] layout: WeightLayout,
) {
    let mut target = OutputTile::locate(operands, tile.columns);
    if target.rows == 0 {
        terminate!();
    }
    let thread = UNIT_POS as usize;
    let mut reducer = Reducer::new(tile.subgroup_size);

    // A fused norm needs each row's scale before it can compute any input.
    let mut norm_scales = SharedMemory::<f32>::new(NORM_ROWS);
    if comptime!(tile.fuses_prologue()) {
        if input.kind >= NORM {
            let row = thread / NORM_LANES;
            let scale = input.norm_scale(target.first_row + row, row < target.rows, &mut reducer);
            if thread.is_multiple_of(NORM_LANES) {
                norm_scales[row] = scale;
            }
            sync_cube();
        }
    }

    let is_f16 = comptime!(tile.tensor_cores.is_some());
    let mut scales = TileScales::new(tile);
    if comptime!(is_f16 && tile.fuses_prologue()) {
        let stores = false;
        for row in 0..target.rows {
            let scale = row_scale(
                input,
                target.first_row + row,
                norm_scales[row],
                stores,
                residual,
                prologue_output,
                &mut reducer,
            );
            if thread == 0 {
                scales.rows[row] = scale;
            }
        }
    } else if comptime!(is_f16) {
        if thread < target.rows {
            scales.rows[thread] = row_scales[target.first_row + thread];
        }
    }

    // In each stage, a thread brings in one block of one column's weights.
    let blocks = input.width.div_ceil(BLOCK);
    let blocks_per_stage = comptime!(tile.depth / BLOCK);
    let column = thread % tile.columns;
    let block_in_stage = thread / tile.columns;
    let has_weights = block_in_stage < blocks_per_stage && column < target.columns;
    let weights_start = row_start(target.first_weight_row + column, operands.row_vectors);
    if has_weights && block_in_stage == 0 {
        target.biases[column] = operands.bias(target.shard, weights_start);
        if comptime!(is_f16) {
            scales.columns[column] = operands.f16_scale(target.shard, weights_start);
        }
    }

    // It also brings in a few vectors of the input. With few rows, only the first threads
    // multiply, so these loads are numbered from the last thread.
    let stage_vectors = comptime!(tile.depth / 4);
    let loads_per_thread = comptime!((tile.rows * stage_vectors).div_ceil(WORKGROUP_SIZE));
    let first_load = WORKGROUP_SIZE - 1 - thread;
    let vector_in_stage = first_load % stage_vectors;

    let stride = comptime!(tile.stride());
    let mut staged_x = SharedMemory::<Vec4<A::Staged>>::new_aligned(
        comptime!(tile.staged_rows() * stride),
        FRAGMENT_ALIGNMENT,
    );
    let mut staged_weights = SharedMemory::<Vec4<A::Staged>>::new_aligned(
        comptime!(tile.columns * stride),
        FRAGMENT_ALIGNMENT,
    );
    let mut loaded_weights = Array::<Vec4<u32>>::new(comptime!(layout.block_vectors()));
    let mut loaded_x = Array::<Vec4<f32>>::new(loads_per_thread);
    let mut accumulator = A::zeros(tile);
    let mut staged_blocks = 0usize;

    // The first round has nothing to multiply, and the last has nothing to load.
    for first_block in range_stepped(0usize, blocks + blocks_per_stage, blocks_per_stage) {
        // Start loading this stage into registers.
        let block = first_block + block_in_stage;
        let loads_weights = has_weights && block < blocks;
        if loads_weights {
            operands.load_block(
                target.shard,
                weights_start,
                block,
                blocks,
                &mut loaded_weights,
                layout,
            );
        }
        #[unroll]
        for load in 0..loads_per_thread {
            let row = (first_load + load * WORKGROUP_SIZE) / stage_vectors;
            if row < target.rows {
                let input_column = first_block * BLOCK + 4 * vector_in_stage;
                if comptime!(tile.fuses_prologue()) {
                    // Every column tile computes the prologue, and the first one stores it.
                    let stores = CUBE_POS < operands.row_tile_count;
                    loaded_x[load] = input.compute(
                        target.first_row + row,
                        input_column,
                        norm_scales[row],
                        stores,
                        residual,
                        prologue_output,
                    );
                } else {
                    loaded_x[load] = input.read_x(target.first_row + row, input_column);
                }
            }
        }

        // Meanwhile, multiply the stage before.
        A::accumulate(
            &mut accumulator,
            &staged_x,
            &staged_weights,
            target.rows,
            staged_blocks,
            tile,
        );
        sync_cube();

        // Move this stage from registers into shared memory.
        if loads_weights {
            let weights = dequantize_block(&loaded_weights, block, layout);
            let block_vectors = comptime!(BLOCK / 4);
            #[unroll]
            for step in 0..block_vectors {
                let mut vector = Vec4::<f32>::new(0.0);
                #[unroll]
                for index in 0..4usize {
                    vector[index] = weights[comptime!(4 * step + index)];
                }
                if comptime!(is_f16) {
                    vector *= Vec4::<f32>::new(scales.columns[column]);
                }
                staged_weights[column * stride + block_in_stage * block_vectors + step] =
                    Vec4::<A::Staged>::cast_from(vector);
            }
        }
        #[unroll]
        for load in 0..loads_per_thread {
            let row = (first_load + load * WORKGROUP_SIZE) / stage_vectors;
            if row < target.rows {
                let mut vector = loaded_x[load];
                if comptime!(is_f16) {
                    vector *= Vec4::<f32>::new(scales.rows[row]);
                }
                staged_x[row * stride + vector_in_stage] = Vec4::<A::Staged>::cast_from(vector);
            }
        }
        staged_blocks = usize::min(blocks - usize::min(first_block, blocks), blocks_per_stage);
        sync_cube();
    }
    A::store(
        &mut accumulator,
        &target,
        &scales,
        output,
        &mut reducer,
        tile,
    );
}
