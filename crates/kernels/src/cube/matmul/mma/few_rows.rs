//! The kernel for decoding, which is bound by reading the weights. Each of its four warps takes one
//! segment of the inputs, and they meet only at the end.

use cubecl::prelude::*;

use super::inputs::{rounded_index, rounded_vector, shared_index};
use super::tile::{BLOCK_VECTORS, MmaTile, SEGMENTS, STAGE_INPUTS, STAGE_VECTORS};
use super::weights::{Columns, LoadedWeights, load_biases, multiply_vector, store_fragment};
use crate::cube::math::Vec4;
use crate::cube::matmul::operands::{Operands, OutputTile};
use crate::cube::mma::{WARP_SIZE, lane, warp, zero_sums};
use crate::cube::norm::MAX_FUSED_ROWS;
use crate::cube::prologue::{NORM, PrologueInputs};
use crate::cube::reduce::Reducer;
use crate::cube::weight_layout::WeightLayout;
use crate::cube::workgroup::{NORM_LANES, NORM_ROWS};
use crate::quantized::BLOCK;

// Each warp finds the scale of one row of a fused norm.
const _: () = assert!(NORM_LANES == WARP_SIZE && MAX_FUSED_ROWS <= SEGMENTS);

/// How many stages of weights a warp asks for before it waits. The memory is kept busy only by
/// several kilobytes in flight from each warp.
fn stages_per_round(tile: MmaTile, layout: WeightLayout) -> usize {
    const NARROW_BITS: usize = 4;
    if tile.row_fragments > 1 {
        1
    } else if layout.bits() > NARROW_BITS {
        2
    } else {
        4
    }
}

/// The smallest tile computes its activations from `input`. The other reads them from `rounded`.
#[cube(launch)]
pub(super) fn few_rows_kernel<N: Size>(
    input: &PrologueInputs<N>,
    rounded: &Array<Vec4<u32>>,
    operands: &Operands,
    residual: &mut Array<Vector<f32, N>>,
    prologue_output: &mut Array<Vector<f32, N>>,
    output: &mut Array<f32>,
    #[comptime] tile: MmaTile,
    #[comptime] layout: WeightLayout,
) {
    let mut target = OutputTile::locate(operands, comptime!(tile.columns()));
    if target.rows == 0 {
        terminate!();
    }
    load_biases(operands, &mut target, tile);

    // A fused norm needs each row's scale before it can compute any input.
    let mut norm_scales = SharedMemory::<f32>::new(NORM_ROWS);
    if comptime!(tile.fuses_prologue()) {
        if input.kind >= NORM {
            let mut reducer = Reducer::new(WARP_SIZE);
            let row = warp();
            let scale = input.norm_scale(target.first_row + row, row < target.rows, &mut reducer);
            if lane() == 0 {
                norm_scales[row] = scale;
            }
            sync_cube();
        }
    }

    let stages = input.width.div_ceil(STAGE_INPUTS);
    let segment_stages = stages.div_ceil(SEGMENTS);
    let segment_start = warp() * segment_stages;
    let segment_end = usize::min(segment_start + segment_stages, stages);
    let round_stages = comptime!(stages_per_round(tile, layout));
    let stage_vectors = comptime!(tile.stage_vectors());
    let warp_vectors = comptime!(round_stages * stage_vectors);
    let mut x = SharedMemory::<Vec4<u32>>::new(comptime!(SEGMENTS * warp_vectors));
    let own_x = warp() * warp_vectors;
    let columns = Columns::new(operands, &target, 0usize, input.width.div_ceil(BLOCK), tile);
    let fragments = comptime!(tile.fragments());
    let mut sums = zero_sums(fragments);

    for first_stage in range_stepped(segment_start, segment_end, round_stages) {
        let mut loaded = Sequence::<LoadedWeights>::new();
        #[unroll]
        for step in 0..round_stages {
            let mut weights = LoadedWeights::new(tile, layout);
            weights.load(
                operands,
                &columns,
                usize::min(first_stage + step, segment_end - 1),
            );
            loaded.push(weights);
        }

        // While those are on their way, bring the activations into this warp's shared memory.
        sync_plane();
        if comptime!(tile.fuses_prologue()) {
            // Every column tile computes the prologue, and the first one stores it.
            let stores = CUBE_POS < operands.row_tile_count;
            let vectors = usize::min(segment_end - first_stage, round_stages) * STAGE_VECTORS;
            for row in 0..target.rows {
                for vector in range_stepped(lane(), vectors, WARP_SIZE) {
                    let stage_start = own_x + vector / STAGE_VECTORS * stage_vectors;
                    x[stage_start + shared_index(row, vector % STAGE_VECTORS)] = rounded_vector(
                        input,
                        target.first_row + row,
                        first_stage * STAGE_VECTORS + vector,
                        norm_scales[row],
                        stores,
                        residual,
                        prologue_output,
                    );
                }
            }
        } else {
            #[unroll]
            for load in 0..comptime!(stage_vectors / WARP_SIZE) {
                let index = load * WARP_SIZE + lane();
                let source = rounded_index(&target, index, first_stage, stages);
                x[own_x + index] = rounded.read_unchecked(source);
            }
        }
        sync_plane();

        #[unroll]
        for step in 0..round_stages {
            if first_stage + step < segment_end {
                let weights = loaded.index(step).decode(&columns, first_stage + step);
                let stage_start = own_x + step * stage_vectors;
                #[unroll]
                for vector in 0..BLOCK_VECTORS {
                    multiply_vector(&weights, &x, stage_start, &mut sums, vector, tile);
                }
            }
        }
    }

    // Add the segments in order. The warps share out the fragments.
    let mut segment_sums = SharedMemory::<Vec4<f32>>::new(comptime!(fragments * tile.threads()));
    #[unroll]
    for fragment in 0..fragments {
        segment_sums[(fragment * SEGMENTS + warp()) * WARP_SIZE + lane()] = sums[fragment];
    }
    sync_cube();
    for fragment in range_stepped(warp(), fragments, SEGMENTS) {
        let mut total = Vec4::<f32>::new(0.0);
        #[unroll]
        for segment in 0..SEGMENTS {
            total += segment_sums[(fragment * SEGMENTS + segment) * WARP_SIZE + lane()];
        }
        store_fragment(&target, output, 0usize, fragment, total, tile);
    }
}
