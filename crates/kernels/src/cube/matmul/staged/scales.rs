//! Finds the [scales](crate::cube::f16_range) of a tile's rows, which only f16 needs.

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;
use cubecl::server::Handle;

use super::tile::StagedTile;
use crate::cube::buffer::Buffer;
use crate::cube::context::{Context, launch};
use crate::cube::f16_range::{inverse_of, scale_for};
use crate::cube::prologue::{Prologue, PrologueInputs};
use crate::cube::reduce::Reducer;
use crate::cube::workgroup::WORKGROUP_SIZE;

/// What a tile's activations and weights are multiplied by before they are rounded.
#[derive(CubeType)]
pub(super) struct TileScales {
    pub rows: SharedMemory<f32>,
    pub columns: SharedMemory<f32>,
}

#[cube]
impl TileScales {
    pub fn new(#[comptime] tile: StagedTile) -> TileScales {
        TileScales {
            rows: SharedMemory::<f32>::new(comptime!(tile.staged_rows())),
            columns: SharedMemory::<f32>::new(tile.columns),
        }
    }

    /// What the sum would be without the scales.
    pub fn remove(&self, sum: f32, row: usize, column: usize) -> f32 {
        sum * (inverse_of(self.rows[row]) * inverse_of(self.columns[column]))
    }
}

/// The scale of one row of a prologue's result. The whole workgroup computes that row, and writes
/// it if it `stores`.
#[cube]
pub(super) fn row_scale<N: Size>(
    input: &PrologueInputs<N>,
    row: usize,
    norm_scale: f32,
    stores: bool,
    residual: &mut Array<Vector<f32, N>>,
    output: &mut Array<Vector<f32, N>>,
    reducer: &mut Reducer,
) -> f32 {
    let mut largest = 0.0f32;
    let first_column = 4 * UNIT_POS as usize;
    for column in range_stepped(first_column, input.width, comptime!(4 * WORKGROUP_SIZE)) {
        let values = input.compute(row, column, norm_scale, stores, residual, output);
        #[unroll]
        for index in 0..4usize {
            largest = f32::max(largest, f32::abs(values[index]));
        }
    }
    scale_for(reducer.max(largest, WORKGROUP_SIZE))
}

/// A workgroup computes one row of a prologue, and that row's scale.
#[cube(launch)]
fn row_scales_kernel<N: Size>(
    input: &PrologueInputs<N>,
    residual: &mut Array<Vector<f32, N>>,
    output: &mut Array<Vector<f32, N>>,
    scales: &mut Array<f32>,
    rows: usize,
    #[comptime] subgroup_size: usize,
) {
    let row = CUBE_POS;
    if row >= rows {
        terminate!();
    }
    let mut reducer = Reducer::new(subgroup_size);
    let norm_scale = input.norm_scale_for_workgroup(row, &mut reducer);
    let stores = true;
    let scale = row_scale(
        input,
        row,
        norm_scale,
        stores,
        residual,
        output,
        &mut reducer,
    );
    if UNIT_POS == 0 {
        scales[row] = scale;
    }
}

impl<R: CubeRuntime> Context<R> {
    /// Runs `prologue`, and returns the scale of each row of its result.
    pub(in crate::cube::matmul) fn row_scales(&self, prologue: &Prologue) -> Handle {
        let scales = self.scratch(prologue.rows);
        launch!(
            self,
            prologue.rows,
            row_scales_kernel(
                prologue.vector_size(),
                prologue.inputs(),
                prologue.residual.arg(),
                prologue.output.arg(),
                scales.arg(),
                prologue.rows,
                self.capabilities.subgroup_size
            )
        );
        scales
    }
}
