//! The simplest operations: addition, a dot product for each row, and RoPE.

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::buffer::{Buffer, GpuTensor};
use super::context::{Context, launch};
use super::math::read_usize;
use super::reduce::Reducer;
use super::workgroup::{LANES, workgroups_for};
use crate::RowUpdate;

#[cube(launch)]
fn add_kernel(a: &Array<f32>, b: &Array<f32>, output: &mut Array<f32>, len: usize) {
    if ABSOLUTE_POS < len {
        output[ABSOLUTE_POS] = a[ABSOLUTE_POS] + b[ABSOLUTE_POS];
    }
}

/// A thread adds one of `len` terms. `rows` has the row of `sums` that each row of terms goes to.
#[cube(launch)]
fn add_to_rows_kernel(
    terms: &Array<f32>,
    rows: &Array<u32>,
    sums: &mut Array<f32>,
    len: usize,
    width: usize,
) {
    if ABSOLUTE_POS < len {
        let row = read_usize(rows, ABSOLUTE_POS / width);
        sums[row * width + ABSOLUTE_POS % width] += terms[ABSOLUTE_POS];
    }
}

/// [`LANES`] threads take the dot product of one row with `vector`.
#[cube(launch)]
fn dot_kernel(
    x: &Array<f32>,
    vector: &Array<f32>,
    output: &mut Array<f32>,
    rows: usize,
    width: usize,
    #[comptime] subgroup_size: usize,
) {
    let row = ABSOLUTE_POS / LANES;
    let mut lane_sum = 0.0f32;
    if row < rows {
        for column in range_stepped(ABSOLUTE_POS % LANES, width, LANES) {
            lane_sum = fma(x[row * width + column], vector[column], lane_sum);
        }
    }
    let mut reducer = Reducer::new(subgroup_size);
    let dot = reducer.sum(lane_sum, LANES);
    if row < rows && ABSOLUTE_POS.is_multiple_of(LANES) {
        output[row] = dot;
    }
}

/// A thread has one value. In each head, column `i` rotates with column `i + pairs`, and the
/// columns from `2 * pairs` on are copied.
#[cube(launch)]
fn rope_kernel(
    x: &Array<f32>,
    cos: &Array<f32>,
    sin: &Array<f32>,
    output: &mut Array<f32>,
    rows: usize,
    width: usize,
    head_size: usize,
    pairs: usize,
) {
    let row = ABSOLUTE_POS / width;
    let column = ABSOLUTE_POS % head_size;
    if row < rows {
        let mut value = x[ABSOLUTE_POS];
        if column < 2 * pairs {
            let partner = if column < pairs {
                -x[ABSOLUTE_POS + pairs]
            } else {
                x[ABSOLUTE_POS - pairs]
            };
            let angle = row * pairs + column % pairs;
            value = fma(partner, sin[angle], value * cos[angle]);
        }
        output[ABSOLUTE_POS] = value;
    }
}

impl<R: CubeRuntime> Context<R> {
    pub fn add(&self, a: &GpuTensor<R>, b: &GpuTensor<R>) -> GpuTensor<R> {
        let output = self.empty_tensor(a.dims());
        let len = a.shape().num_elements();
        launch!(
            self,
            workgroups_for(len),
            add_kernel(a.arg(), b.arg(), output.arg(), len)
        );
        output
    }

    pub fn add_to_rows(
        &self,
        x: &GpuTensor<R>,
        updates: &[RowUpdate<GpuTensor<R>>],
    ) -> GpuTensor<R> {
        let [rows, width] = x.dims();
        // Others may share `x`, so the sums are made in a copy.
        let sums = self.concat_rows([&x.handle(); 2], &Vec::from_iter(0..rows), [rows, width]);
        for update in updates {
            let len = update.rows.len() * width;
            let rows = self.table(update.rows.iter().copied());
            launch!(
                self,
                workgroups_for(len),
                add_to_rows_kernel(update.terms.arg(), rows.arg(), sums.arg(), len, width)
            );
        }
        sums
    }

    pub fn dot(&self, x: &GpuTensor<R>, vector: &GpuTensor<R>) -> GpuTensor<R> {
        let [rows, width] = x.dims();
        let output = self.empty_tensor([1, rows]);
        let subgroup_size = self.capabilities.subgroup_size;
        launch!(
            self,
            workgroups_for(rows * LANES),
            dot_kernel(
                x.arg(),
                vector.arg(),
                output.arg(),
                rows,
                width,
                subgroup_size
            )
        );
        output
    }

    pub fn rope(
        &self,
        x: &GpuTensor<R>,
        head_size: usize,
        cos: &GpuTensor<R>,
        sin: &GpuTensor<R>,
    ) -> GpuTensor<R> {
        let [rows, width] = x.dims();
        let [_, pairs] = cos.dims();
        let output = self.empty_tensor([rows, width]);
        launch!(
            self,
            workgroups_for(rows * width),
            rope_kernel(
                x.arg(),
                cos.arg(),
                sin.arg(),
                output.arg(),
                rows,
                width,
                head_size,
                pairs
            )
        );
        output
    }
}
