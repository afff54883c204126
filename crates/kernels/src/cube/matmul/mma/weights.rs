//! One stage of a warp's weights, from device memory to the tensor cores, and the results back.
//!
//! A thread has one block of the stage, in two columns of each fragment.

use cubecl::prelude::*;
use half::bf16;

use super::tile::{BLOCK_VECTORS, MmaTile, VECTOR_VALUES};
use crate::cube::dequantize::dequantize_block;
use crate::cube::math::{Vec2, Vec4};
use crate::cube::matmul::operands::{Operands, OutputTile};
use crate::cube::mma::{
    MMA_M, MMA_N, QUAD_SIZE, QUADS, WARP_SIZE, a_fragment, half_of, lane, member, multiply_add,
    pack, pair_of, quad,
};
use crate::cube::weight_layout::{PANEL, WeightLayout, row_start};

const _: () = assert!(PANEL == MMA_M);

/// Where a thread's weights are.
#[derive(CubeType)]
pub(super) struct Columns {
    shard: usize,
    /// The first vector of each column's weights.
    starts: Array<usize>,
    blocks: usize,
}

#[cube]
impl Columns {
    /// For a warp whose columns start at `first_column` of the tile. A fragment is a panel, and those
    /// past the matrix's edge repeat the last one.
    pub fn new(
        operands: &Operands,
        target: &OutputTile,
        first_column: usize,
        blocks: usize,
        #[comptime] tile: MmaTile,
    ) -> Columns {
        let count = comptime!(2 * tile.column_fragments);
        let mut starts = Array::<usize>::new(count);
        #[unroll]
        for index in 0..count {
            let panel = usize::min(
                first_column / PANEL + index / 2,
                (target.columns - 1) / PANEL,
            );
            let column = panel * PANEL + index % 2 * QUADS + quad();
            starts[index] = row_start(target.first_weight_row + column, operands.row_vectors);
        }
        Columns {
            shard: target.shard,
            starts,
            blocks,
        }
    }

    /// This thread's block. Past the last one the activations are zero, so any block will do.
    fn block(&self, stage: usize) -> usize {
        usize::min(stage * QUAD_SIZE + member(), self.blocks - 1)
    }
}

/// A thread's weights as they were loaded, with an array for each column.
#[derive(CubeType)]
pub(super) struct LoadedWeights {
    columns: Sequence<Array<Vec4<u32>>>,
    #[cube(comptime)]
    layout: WeightLayout,
}

#[cube]
impl LoadedWeights {
    pub fn new(#[comptime] tile: MmaTile, #[comptime] layout: WeightLayout) -> LoadedWeights {
        let mut columns = Sequence::<Array<Vec4<u32>>>::new();
        #[unroll]
        for _ in 0..comptime!(2 * tile.column_fragments) {
            columns.push(Array::<Vec4<u32>>::new(comptime!(layout.block_vectors())));
        }
        LoadedWeights { columns, layout }
    }

    pub fn load(&mut self, operands: &Operands, columns: &Columns, stage: usize) {
        #[unroll]
        for column in 0..self.columns.len() {
            operands.load_block(
                columns.shard,
                columns.starts[column],
                columns.block(stage),
                columns.blocks,
                self.columns.index_mut(column),
                self.layout,
            );
        }
    }

    /// Loads only one vector of each column. The weights must be in fragment order.
    pub fn load_vector(
        &mut self,
        operands: &Operands,
        columns: &Columns,
        stage: usize,
        #[comptime] vector: usize,
    ) {
        let first_vector = comptime!(self.layout.first_vector(0));
        let offset = (columns.block(stage) * BLOCK_VECTORS + vector) * PANEL;
        let count = self.columns.len();
        let vectors = operands.gather(columns.shard, &columns.starts, offset, count);
        #[unroll]
        for column in 0..count {
            let loaded = self.columns.index_mut(column);
            loaded[comptime!(first_vector + vector)] = vectors[column];
        }
    }

    /// The A operands of `stage`: by fragment of columns, then by half of a vector, and then by
    /// vector.
    pub fn decode(&self, columns: &Columns, stage: usize) -> Array<Vec4<u32>> {
        let count = self.columns.len();
        let mut operands = Array::<Vec4<u32>>::new(comptime!(count * BLOCK_VECTORS));
        if comptime!(self.layout.in_fragment_order) {
            let first_vector = comptime!(self.layout.first_vector(0));
            #[unroll]
            for index in 0..comptime!(count * BLOCK_VECTORS) {
                let loaded = self.columns.index(comptime!(index / BLOCK_VECTORS));
                operands[index] = loaded[comptime!(first_vector + index % BLOCK_VECTORS)];
            }
        } else {
            let block = columns.block(stage);
            #[unroll]
            for fragment in 0..comptime!(count / 2) {
                let upper = self.columns.index(comptime!(2 * fragment));
                let lower = self.columns.index(comptime!(2 * fragment + 1));
                let upper = dequantize_block(upper, block, self.layout);
                let lower = dequantize_block(lower, block, self.layout);
                #[unroll]
                for index in 0..comptime!(2 * BLOCK_VECTORS) {
                    let first = comptime!(
                        index % BLOCK_VECTORS * VECTOR_VALUES + index / BLOCK_VECTORS * 4
                    );
                    operands[comptime!(2 * fragment * BLOCK_VECTORS + index)] =
                        a_fragment(round_four(&upper, first), round_four(&lower, first));
                }
            }
        }
        operands
    }
}

#[cube]
fn round_four(values: &Array<f32>, #[comptime] first: usize) -> Vec2<u32> {
    pair_of(
        pack::<bf16>(values[first], values[comptime!(first + 1)]),
        pack::<bf16>(values[comptime!(first + 2)], values[comptime!(first + 3)]),
    )
}

/// Multiplies one vector of each block of a stage. The stage's activations start at `stage_start`
/// in `x`. `sums` has a fragment for each eight rows and, within those, for each sixteen columns.
#[cube]
pub(super) fn multiply_vector(
    weights: &Array<Vec4<u32>>,
    x: &SharedMemory<Vec4<u32>>,
    stage_start: usize,
    sums: &mut Array<Vec4<f32>>,
    #[comptime] vector: usize,
    #[comptime] tile: MmaTile,
) {
    #[unroll]
    for rows in 0..tile.row_fragments {
        let warp_read = comptime!((rows * BLOCK_VECTORS + vector) * WARP_SIZE);
        let activations = x[stage_start + lane() + warp_read];
        #[unroll]
        for half in 0..2usize {
            let b = half_of(activations, half);
            #[unroll]
            for columns in 0..tile.column_fragments {
                let a = weights[comptime!((2 * columns + half) * BLOCK_VECTORS + vector)];
                let fragment = comptime!(rows * tile.column_fragments + columns);
                sums[fragment] = multiply_add::<bf16>(a, b, sums[fragment]);
            }
        }
    }
}

/// Writes this thread's part of one fragment of a warp whose columns start at `first_column`.
#[cube]
pub(super) fn store_fragment(
    target: &OutputTile,
    output: &mut Array<f32>,
    first_column: usize,
    fragment: usize,
    sums: Vec4,
    #[comptime] tile: MmaTile,
) {
    let row = fragment / tile.column_fragments * MMA_N + 2 * member();
    let column = first_column + fragment % tile.column_fragments * MMA_M + quad();
    #[unroll]
    for index in 0..4usize {
        let row_step = comptime!(index % 2);
        let column_step = comptime!(index / 2 * QUADS);
        target.store(output, row + row_step, column + column_step, sums[index]);
    }
}

/// Brings the tile's biases into shared memory, where they can be read after the next barrier.
#[cube]
pub(super) fn load_biases(operands: &Operands, target: &mut OutputTile, #[comptime] tile: MmaTile) {
    let column = UNIT_POS as usize;
    if column < usize::min(target.columns, comptime!(tile.columns())) {
        let start = row_start(target.first_weight_row + column, operands.row_vectors);
        target.biases[column] = operands.bias(target.shard, start);
    }
}
