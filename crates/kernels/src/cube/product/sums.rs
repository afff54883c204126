//! The two ways to multiply what a cube has staged. In both, an output's sum goes through the
//! inputs in one order, whatever the tile and wherever in it the row is.

use cubecl::cmma::{self, Matrix, MatrixIdent, MatrixLayout};
use cubecl::prelude::*;
use half::f16;

use super::kernel::Target;
use super::tile::Tile;
use crate::cube::team::{LANES, Team, UNITS};
use crate::cube::values::{Quad, chain};
use crate::quantized::BLOCK;

/// A unit's share of a tile's sums.
#[cube]
pub(super) trait Sums: CubeType + Sized + Send + Sync + 'static {
    /// What activations and weights are staged as.
    type Value: Float;

    fn zeros(#[comptime] tile: Tile) -> Self;

    /// Adds the products of the first `blocks` blocks. Only the first `rows` rows matter.
    fn add(
        this: &mut Self,
        x: &SharedMemory<Quad<Self::Value>>,
        weights: &SharedMemory<Quad<Self::Value>>,
        rows: usize,
        blocks: usize,
        #[comptime] tile: Tile,
    );

    fn write(
        this: &mut Self,
        target: &Target,
        output: &mut Array<f32>,
        team: &mut Team,
        #[comptime] tile: Tile,
    );
}

/// On tensor cores: one chain of instructions, from the first input to the last.
#[derive(CubeType)]
pub(super) struct MatrixSums {
    matrices: Sequence<Matrix<f32>>,
}

/// Where a worker's sums start, in matrices or in single sums.
#[cube]
fn corner(worker: usize, #[comptime] tile: Tile) -> (usize, usize) {
    let across = comptime!(tile.shares().workers[1]);
    (
        worker / across * comptime!(tile.shares().each[0]),
        worker % across * comptime!(tile.shares().each[1]),
    )
}

#[cube]
fn operand(
    staged: &SharedMemory<Quad<f16>>,
    row: usize,
    input: usize,
    #[comptime] ident: MatrixIdent,
    #[comptime] tile: Tile,
) -> Matrix<f16> {
    let cores = comptime!(tile.cores());
    let layout = comptime!(match ident {
        MatrixIdent::A => MatrixLayout::RowMajor,
        _ => MatrixLayout::ColMajor,
    });
    // SAFETY: it is loaded at once.
    let matrix = unsafe {
        Matrix::<f16>::uninitialized(ident, cores.rows, cores.columns, cores.depth, layout)
    };
    let stride = comptime!(tile.stride());
    let first = row * stride + input / 4;
    cmma::load(
        &matrix,
        &staged.slice(first, first + stride),
        comptime!(4 * stride as u32),
    );
    matrix
}

#[cube]
impl Sums for MatrixSums {
    type Value = f16;

    fn zeros(#[comptime] tile: Tile) -> Self {
        let cores = comptime!(tile.cores());
        let mut matrices = Sequence::<Matrix<f32>>::new();
        #[unroll]
        for _ in 0..comptime!(tile.shares().each[0] * tile.shares().each[1]) {
            matrices.push(Matrix::<f32>::from_value(
                MatrixIdent::Accumulator,
                cores.rows,
                cores.columns,
                cores.depth,
                MatrixLayout::Undefined,
                0.0,
            ));
        }
        MatrixSums { matrices }
    }

    fn add(
        this: &mut Self,
        x: &SharedMemory<Quad<f16>>,
        weights: &SharedMemory<Quad<f16>>,
        rows: usize,
        blocks: usize,
        #[comptime] tile: Tile,
    ) {
        let cores = comptime!(tile.cores());
        let across = comptime!(tile.shares().each[1]);
        let worker = (UNIT_POS / PLANE_DIM) as usize;
        let (row, column) = corner(worker, tile);
        if worker < comptime!(tile.shares().count()) && row * cores.rows < rows {
            for step in 0..blocks * comptime!(BLOCK / cores.depth) {
                let input = step * cores.depth;
                let mut right = Sequence::<Matrix<f16>>::new();
                #[unroll]
                for index in 0..across {
                    let first = (column + index) * cores.columns;
                    right.push(operand(weights, first, input, MatrixIdent::B, tile));
                }
                #[unroll]
                for down in 0..comptime!(tile.shares().each[0]) {
                    let left = operand(x, (row + down) * cores.rows, input, MatrixIdent::A, tile);
                    #[unroll]
                    for index in 0..across {
                        let sums = this.matrices.index(comptime!(down * across + index));
                        cmma::execute::<f16, f16, f32, f32>(&left, right.index(index), sums, sums);
                    }
                }
            }
        }
    }

    fn write(
        this: &mut Self,
        target: &Target,
        output: &mut Array<f32>,
        _team: &mut Team,
        #[comptime] tile: Tile,
    ) {
        let cores = comptime!(tile.cores());
        let size = comptime!(cores.rows * cores.columns);
        let workers = comptime!(tile.shares().count());
        let across = comptime!(tile.shares().each[1]);
        let worker = (UNIT_POS / PLANE_DIM) as usize;
        let mut results = SharedMemory::<f32>::new_aligned(comptime!(workers * size), 32usize);
        #[unroll]
        for index in 0..comptime!(tile.shares().each[0] * across) {
            sync_cube();
            if worker < workers {
                cmma::store(
                    &mut results.slice_mut(worker * size, (worker + 1) * size),
                    this.matrices.index(index),
                    comptime!(cores.columns as u32),
                    MatrixLayout::RowMajor,
                );
            }
            sync_cube();
            for place in range_stepped(UNIT_POS as usize, comptime!(workers * size), UNITS) {
                let (row, column) = corner(place / size, tile);
                target.store(
                    output,
                    (row + index / across) * cores.rows + place % size / cores.columns,
                    (column + index % across) * cores.columns + place % cores.columns,
                    results[place],
                );
            }
        }
    }
}

/// In f32: each of [`LANES`] units chains its four inputs of every block, and they add up at the end.
#[derive(CubeType)]
pub(super) struct ScalarSums {
    sums: Array<f32>,
}

fn scalar_count(tile: Tile) -> usize {
    tile.shares()
        .each
        .iter()
        .product::<usize>()
        .next_multiple_of(LANES)
}

#[cube]
impl Sums for ScalarSums {
    type Value = f32;

    fn zeros(#[comptime] tile: Tile) -> Self {
        let count = comptime!(scalar_count(tile));
        let mut sums = Array::<f32>::new(count);
        #[unroll]
        for index in 0..count {
            sums[index] = 0.0;
        }
        ScalarSums { sums }
    }

    fn add(
        this: &mut Self,
        x: &SharedMemory<Quad<f32>>,
        weights: &SharedMemory<Quad<f32>>,
        rows: usize,
        blocks: usize,
        #[comptime] tile: Tile,
    ) {
        let stride = comptime!(tile.stride());
        let across = comptime!(tile.shares().each[1]);
        let (row, column) = corner(UNIT_POS as usize / LANES, tile);
        if row < rows {
            for quad in range_stepped(UNIT_POS as usize % LANES, blocks * LANES, LANES) {
                let mut right = Array::<Quad<f32>>::new(across);
                #[unroll]
                for index in 0..across {
                    right[index] = weights[(column + index) * stride + quad];
                }
                #[unroll]
                for down in 0..comptime!(tile.shares().each[0]) {
                    let left = x[(row + down) * stride + quad];
                    #[unroll]
                    for index in 0..across {
                        let own = comptime!(down * across + index);
                        this.sums[own] = chain(left, right[index], this.sums[own]);
                    }
                }
            }
        }
    }

    fn write(
        this: &mut Self,
        target: &Target,
        output: &mut Array<f32>,
        team: &mut Team,
        #[comptime] tile: Tile,
    ) {
        let count = comptime!(scalar_count(tile));
        let across = comptime!(tile.shares().each[1]);
        let (row, column) = corner(UNIT_POS as usize / LANES, tile);
        team.deal_sums(&mut this.sums, count);
        #[unroll]
        for index in 0..comptime!(count / LANES) {
            let own = index * LANES + UNIT_POS as usize % LANES;
            if own / across < comptime!(tile.shares().each[0]) {
                target.store(
                    output,
                    row + own / across,
                    column + own % across,
                    this.sums[index],
                );
            }
        }
    }
}
