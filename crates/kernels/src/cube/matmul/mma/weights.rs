//! One stage of a warp's weights, from device memory to the tensor cores, and the results back.
//!
//! A thread has one block of the stage, in two columns of each fragment.

use cubecl::prelude::*;
use half::bf16;

use super::tile::{BLOCK_VECTORS, MmaTile, VECTOR_VALUES};
use crate::WeightType;
use crate::cube::dequantize::dequantize_block;
use crate::cube::math::Vec4;
use crate::cube::matmul::operands::{Operands, OutputTile};
use crate::cube::mma::{
    MMA_M, MMA_N, QUAD_SIZE, QUADS, WARP_SIZE, half_of, lane, member, multiply_add, pack, quad,
};
use crate::cube::weight_layout::{PANEL, WeightLayout, row_start};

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
    /// For a warp whose columns start at `first_column` of the tile. Those past the matrix's edge
    /// repeat the last one.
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
            let column = usize::min(first_column + index * QUADS + quad(), target.columns - 1);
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

    /// Loads only one vector of each column. The weights must be bf16.
    pub fn load_vector(
        &mut self,
        operands: &Operands,
        columns: &Columns,
        stage: usize,
        #[comptime] vector: usize,
    ) {
        let first_vector = comptime!(self.layout.first_vector(0));
        let offset = (columns.block(stage) * BLOCK_VECTORS + vector) * PANEL;
        #[unroll]
        for column in 0..self.columns.len() {
            let loaded = self.columns.index_mut(column);
            loaded[comptime!(first_vector + vector)] =
                operands.read(columns.shard, columns.starts[column] + offset);
        }
    }

    /// The weights of `stage` in bf16, by column and then by vector.
    pub fn decode(&self, columns: &Columns, stage: usize) -> Array<Vec4<u32>> {
        let column_count = self.columns.len();
        let mut decoded = Array::<Vec4<u32>>::new(comptime!(column_count * BLOCK_VECTORS));
        #[unroll]
        for column in 0..column_count {
            let loaded = self.columns.index(column);
            let first = comptime!(column * BLOCK_VECTORS);
            if comptime!(self.layout.weight_type == WeightType::Bf16) {
                #[unroll]
                for vector in 0..BLOCK_VECTORS {
                    decoded[comptime!(first + vector)] =
                        loaded[comptime!(self.layout.first_vector(0) + vector)];
                }
            } else {
                let values = dequantize_block(loaded, columns.block(stage), self.layout);
                #[unroll]
                for vector in 0..BLOCK_VECTORS {
                    let mut words = Vec4::<u32>::empty();
                    #[unroll]
                    for word in 0..4usize {
                        let value = comptime!(vector * VECTOR_VALUES + 2 * word);
                        words[word] = pack::<bf16>(values[value], values[comptime!(value + 1)]);
                    }
                    decoded[comptime!(first + vector)] = words;
                }
            }
        }
        decoded
    }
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
            #[unroll]
            for columns in 0..tile.column_fragments {
                let upper = weights[comptime!(2 * columns * BLOCK_VECTORS + vector)];
                let lower = weights[comptime!((2 * columns + 1) * BLOCK_VECTORS + vector)];
                let fragment = comptime!(rows * tile.column_fragments + columns);
                sums[fragment] = multiply_add::<bf16>(
                    half_of(upper, half),
                    half_of(lower, half),
                    half_of(activations, half),
                    sums[fragment],
                );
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
