//! Activations in bf16, in the order in which the threads of a warp need them.
//!
//! A row is padded with zeros to whole stages. A stage lists the first vector of each of its four
//! blocks, then the second of each, and so on. So a quad reads four neighbouring vectors at once.

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;
use cubecl::server::Handle;
use half::bf16;

use super::tile::{BLOCK_VECTORS, STAGE_INPUTS, STAGE_VECTORS, VECTOR_VALUES};
use crate::cube::buffer::Buffer;
use crate::cube::context::{Context, launch};
use crate::cube::math::Vec4;
use crate::cube::matmul::operands::OutputTile;
use crate::cube::mma::{MMA_N, QUAD_SIZE, WARP_SIZE, pack};
use crate::cube::prologue::{Prologue, PrologueInputs};
use crate::cube::reduce::Reducer;
use crate::cube::workgroup::WORKGROUP_SIZE;
use crate::quantized::BLOCK;

/// Computes one vector of a prologue's row, and rounds it. `vector` counts from the row's start.
#[cube]
pub(super) fn rounded_vector<N: Size>(
    input: &PrologueInputs<N>,
    row: usize,
    vector: usize,
    norm_scale: f32,
    stores: bool,
    residual: &mut Array<Vector<f32, N>>,
    output: &mut Array<Vector<f32, N>>,
) -> Vec4<u32> {
    let block = vector / STAGE_VECTORS * QUAD_SIZE + vector % QUAD_SIZE;
    let first_column = block * BLOCK + vector % STAGE_VECTORS / QUAD_SIZE * VECTOR_VALUES;
    let mut words = Vec4::<u32>::empty();
    #[unroll]
    for half in 0..2usize {
        let column = first_column + 4 * half;
        let values = input.compute(row, column, norm_scale, stores, residual, output);
        words[comptime!(2 * half)] = pack::<bf16>(values[0], values[1]);
        words[comptime!(2 * half + 1)] = pack::<bf16>(values[2], values[3]);
    }
    words
}

/// Where a vector of a row's stage lies among the tile's stage in shared memory. That is ordered by
/// fragment of rows, by vector of a block, and then by lane, so no read has a bank conflict.
#[cube]
pub(super) fn shared_index(row: usize, vector: usize) -> usize {
    let warp_read = row / MMA_N * BLOCK_VECTORS + vector / QUAD_SIZE;
    warp_read * WARP_SIZE + row % MMA_N * QUAD_SIZE + vector % QUAD_SIZE
}

/// The inverse of [`shared_index`]: which of the rounded vectors belongs at `index` for `stage`.
/// Rows past the tile's end repeat the last one.
#[cube]
pub(super) fn rounded_index(
    target: &OutputTile,
    index: usize,
    stage: usize,
    stages: usize,
) -> usize {
    let warp_read = index / WARP_SIZE;
    let row = warp_read / BLOCK_VECTORS * MMA_N + index % WARP_SIZE / QUAD_SIZE;
    let vector = warp_read % BLOCK_VECTORS * QUAD_SIZE + index % QUAD_SIZE;
    let input_row = target.first_row + usize::min(row, target.rows - 1);
    (input_row * stages + stage) * STAGE_VECTORS + vector
}

/// A workgroup computes one row of a prologue, and writes it in bf16 too.
#[cube(launch)]
fn round_kernel<N: Size>(
    input: &PrologueInputs<N>,
    residual: &mut Array<Vector<f32, N>>,
    output: &mut Array<Vector<f32, N>>,
    rounded: &mut Array<Vec4<u32>>,
    rows: usize,
) {
    let row = CUBE_POS;
    if row >= rows {
        terminate!();
    }
    let mut reducer = Reducer::new(WARP_SIZE);
    let norm_scale = input.norm_scale_for_workgroup(row, &mut reducer);
    let row_vectors = input.width.div_ceil(STAGE_INPUTS) * STAGE_VECTORS;
    let stores = true;
    for vector in range_stepped(UNIT_POS as usize, row_vectors, WORKGROUP_SIZE) {
        rounded[row * row_vectors + vector] =
            rounded_vector(input, row, vector, norm_scale, stores, residual, output);
    }
}

impl<R: CubeRuntime> Context<R> {
    /// Runs `prologue`, and returns its result in bf16.
    pub(in crate::cube::matmul) fn round_to_bf16(&self, prologue: &Prologue) -> Handle {
        let row_words = prologue.width.next_multiple_of(STAGE_INPUTS) / 2;
        let rounded = self.scratch(prologue.rows * row_words);
        launch!(
            self,
            prologue.rows,
            round_kernel(
                prologue.vector_size(),
                prologue.inputs(),
                prologue.residual.arg(),
                prologue.output.arg(),
                rounded.arg(),
                prologue.rows
            )
        );
        rounded
    }
}
