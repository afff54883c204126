//! The two ways to multiply what a workgroup has staged: on tensor cores, and in scalar f32.
//!
//! In both, a result's sum goes through the inputs in one fixed order, whatever the tile is and
//! wherever in it the row lies.

use cubecl::cmma::{self, Matrix, MatrixIdent, MatrixLayout};
use cubecl::prelude::*;
use half::f16;

use super::scales::TileScales;
use super::tile::StagedTile;
use crate::cube::math::{Vec4, add_dot4};
use crate::cube::matmul::operands::OutputTile;
use crate::cube::reduce::Reducer;
use crate::cube::workgroup::{LANES, WORKGROUP_SIZE};
use crate::quantized::BLOCK;

/// Tensor cores load and store fragments at multiples of this many bytes.
pub(super) const FRAGMENT_ALIGNMENT: usize = 32;

/// One thread's part of a tile's running sums.
#[cube]
pub(super) trait Accumulator: CubeType + Sized + Send + Sync + 'static {
    /// The type of activations and weights in shared memory.
    type Staged: Float;

    fn zeros(#[comptime] tile: StagedTile) -> Self;

    /// Multiplies the stage's first `blocks` blocks. Only the first `rows` rows matter.
    fn accumulate(
        this: &mut Self,
        x: &SharedMemory<Vec4<Self::Staged>>,
        weights: &SharedMemory<Vec4<Self::Staged>>,
        rows: usize,
        blocks: usize,
        #[comptime] tile: StagedTile,
    );

    /// Writes the finished sums to `output`.
    fn store(
        this: &mut Self,
        target: &OutputTile,
        scales: &TileScales,
        output: &mut Array<f32>,
        reducer: &mut Reducer,
        #[comptime] tile: StagedTile,
    );
}

/// The row and the column where a worker's part of the tile starts. They count fragments on tensor
/// cores, and single results otherwise.
#[cube]
fn worker_origin(worker: usize, #[comptime] tile: StagedTile) -> (usize, usize) {
    let workers_across = comptime!(tile.partition().workers.columns);
    let row = worker / workers_across * comptime!(tile.partition().per_worker.rows);
    let column = worker % workers_across * comptime!(tile.partition().per_worker.columns);
    (row, column)
}

/// Each fragment is one chain of instructions, from the first input to the last.
#[derive(CubeType)]
pub(super) struct TensorCoreAccumulator {
    fragments: Sequence<Matrix<f32>>,
}

/// Loads the fragment that starts at `row` and `input` of the staged activations or weights.
#[cube]
fn load_fragment(
    staged: &SharedMemory<Vec4<f16>>,
    row: usize,
    input: usize,
    #[comptime] operand: MatrixIdent,
    #[comptime] tile: StagedTile,
) -> Matrix<f16> {
    let cores = comptime!(tile.cores());
    let layout = comptime!(match operand {
        MatrixIdent::A => MatrixLayout::RowMajor,
        _ => MatrixLayout::ColMajor,
    });
    // SAFETY: the fragment is loaded before anything reads it.
    let fragment = unsafe {
        Matrix::<f16>::uninitialized(operand, cores.rows, cores.columns, cores.depth, layout)
    };
    let stride = comptime!(tile.stride());
    let start = row * stride + input / 4;
    cmma::load(
        &fragment,
        &staged.slice(start, start + stride),
        comptime!(4 * stride as u32),
    );
    fragment
}

#[cube]
impl Accumulator for TensorCoreAccumulator {
    type Staged = f16;

    fn zeros(#[comptime] tile: StagedTile) -> Self {
        let cores = comptime!(tile.cores());
        let mut fragments = Sequence::<Matrix<f32>>::new();
        #[unroll]
        for _ in 0..comptime!(tile.partition().per_worker.count()) {
            fragments.push(Matrix::<f32>::from_value(
                MatrixIdent::Accumulator,
                cores.rows,
                cores.columns,
                cores.depth,
                MatrixLayout::Undefined,
                0.0,
            ));
        }
        TensorCoreAccumulator { fragments }
    }

    fn accumulate(
        this: &mut Self,
        x: &SharedMemory<Vec4<f16>>,
        weights: &SharedMemory<Vec4<f16>>,
        rows: usize,
        blocks: usize,
        #[comptime] tile: StagedTile,
    ) {
        let cores = comptime!(tile.cores());
        let workers = comptime!(tile.partition().workers.count());
        let worker_rows = comptime!(tile.partition().per_worker.rows);
        let worker_columns = comptime!(tile.partition().per_worker.columns);
        let worker = (UNIT_POS / PLANE_DIM) as usize;
        let (first_row, first_column) = worker_origin(worker, tile);
        if worker < workers && first_row * cores.rows < rows {
            for step in 0..blocks * comptime!(BLOCK / cores.depth) {
                let input = step * cores.depth;
                let mut b = Sequence::<Matrix<f16>>::new();
                #[unroll]
                for column in 0..worker_columns {
                    let weight_row = (first_column + column) * cores.columns;
                    b.push(load_fragment(
                        weights,
                        weight_row,
                        input,
                        MatrixIdent::B,
                        tile,
                    ));
                }
                #[unroll]
                for row in 0..worker_rows {
                    let x_row = (first_row + row) * cores.rows;
                    let a = load_fragment(x, x_row, input, MatrixIdent::A, tile);
                    #[unroll]
                    for column in 0..worker_columns {
                        let sums = this
                            .fragments
                            .index(comptime!(row * worker_columns + column));
                        cmma::execute::<f16, f16, f32, f32>(&a, b.index(column), sums, sums);
                    }
                }
            }
        }
    }

    /// A fragment can only be stored whole, and without a bias. So each goes to shared memory
    /// first, and all threads copy it from there.
    fn store(
        this: &mut Self,
        target: &OutputTile,
        scales: &TileScales,
        output: &mut Array<f32>,
        _reducer: &mut Reducer,
        #[comptime] tile: StagedTile,
    ) {
        let cores = comptime!(tile.cores());
        let fragment_len = comptime!(cores.rows * cores.columns);
        let workers = comptime!(tile.partition().workers.count());
        let worker_columns = comptime!(tile.partition().per_worker.columns);
        let result_count = comptime!(workers * fragment_len);
        let worker = (UNIT_POS / PLANE_DIM) as usize;
        let mut results = SharedMemory::<f32>::new_aligned(result_count, FRAGMENT_ALIGNMENT);
        #[unroll]
        for fragment in 0..comptime!(tile.partition().per_worker.count()) {
            sync_cube();
            if worker < workers {
                cmma::store(
                    &mut results.slice_mut(worker * fragment_len, (worker + 1) * fragment_len),
                    this.fragments.index(fragment),
                    comptime!(cores.columns as u32),
                    MatrixLayout::RowMajor,
                );
            }
            sync_cube();
            for index in range_stepped(UNIT_POS as usize, result_count, WORKGROUP_SIZE) {
                let (first_row, first_column) = worker_origin(index / fragment_len, tile);
                let row = (first_row + fragment / worker_columns) * cores.rows
                    + index % fragment_len / cores.columns;
                let column = (first_column + fragment % worker_columns) * cores.columns
                    + index % cores.columns;
                let sum = scales.remove(results[index], row, column);
                target.store(output, row, column, sum);
            }
        }
    }
}

/// [`LANES`] threads share each result. A lane sums its own four inputs of every block, in f32,
/// and the lanes are added together at the end.
#[derive(CubeType)]
pub(super) struct ScalarAccumulator {
    sums: Array<f32>,
}

/// A worker's results, padded so that its lanes can share them out evenly.
fn scalar_sum_count(tile: StagedTile) -> usize {
    tile.partition().per_worker.count().next_multiple_of(LANES)
}

#[cube]
impl Accumulator for ScalarAccumulator {
    type Staged = f32;

    fn zeros(#[comptime] tile: StagedTile) -> Self {
        let count = comptime!(scalar_sum_count(tile));
        let mut sums = Array::<f32>::new(count);
        #[unroll]
        for index in 0..count {
            sums[index] = 0.0;
        }
        ScalarAccumulator { sums }
    }

    fn accumulate(
        this: &mut Self,
        x: &SharedMemory<Vec4<f32>>,
        weights: &SharedMemory<Vec4<f32>>,
        rows: usize,
        blocks: usize,
        #[comptime] tile: StagedTile,
    ) {
        let stride = comptime!(tile.stride());
        let worker_rows = comptime!(tile.partition().per_worker.rows);
        let worker_columns = comptime!(tile.partition().per_worker.columns);
        let (first_row, first_column) = worker_origin(UNIT_POS as usize / LANES, tile);
        if first_row < rows {
            // A block has as many vectors as a worker has lanes.
            for vector in range_stepped(UNIT_POS as usize % LANES, blocks * LANES, LANES) {
                let mut b = Array::<Vec4<f32>>::new(worker_columns);
                #[unroll]
                for column in 0..worker_columns {
                    b[column] = weights[(first_column + column) * stride + vector];
                }
                #[unroll]
                for row in 0..worker_rows {
                    let a = x[(first_row + row) * stride + vector];
                    #[unroll]
                    for column in 0..worker_columns {
                        let result = comptime!(row * worker_columns + column);
                        this.sums[result] = add_dot4(a, b[column], this.sums[result]);
                    }
                }
            }
        }
    }

    fn store(
        this: &mut Self,
        target: &OutputTile,
        _scales: &TileScales,
        output: &mut Array<f32>,
        reducer: &mut Reducer,
        #[comptime] tile: StagedTile,
    ) {
        let count = comptime!(scalar_sum_count(tile));
        let worker_rows = comptime!(tile.partition().per_worker.rows);
        let worker_columns = comptime!(tile.partition().per_worker.columns);
        let (first_row, first_column) = worker_origin(UNIT_POS as usize / LANES, tile);
        reducer.reduce_scatter(&mut this.sums, count);
        #[unroll]
        for index in 0..comptime!(count / LANES) {
            let result = index * LANES + UNIT_POS as usize % LANES;
            if result / worker_columns < worker_rows {
                let row = first_row + result / worker_columns;
                let column = first_column + result % worker_columns;
                target.store(output, row, column, this.sums[index]);
            }
        }
    }
}
