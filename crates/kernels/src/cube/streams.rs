//! Operations on several residual streams, which lie side by side in each row.
//!
//! The kernels number the streams through all rows, so `total_streams` is the rows times
//! `streams_per_row`. `width` is the width of one stream.

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::buffer::{Buffer, GpuTensor};
use super::context::{Context, launch};
use super::math::{inverse_rms, sigmoid};
use super::reduce::Reducer;
use super::workgroup::{NORM_LANES, NORM_ROWS, workgroups_for};
use crate::ops::MIN_MATCH;

/// [`NORM_LANES`] threads share a stream. This gives the index of the first value that this thread
/// has, and the end of its stream. Past the last stream, that range is empty.
#[cube]
fn lane_range(total_streams: usize, width: usize) -> (usize, usize) {
    let stream = ABSOLUTE_POS / NORM_LANES;
    let first = stream * width + ABSOLUTE_POS % NORM_LANES;
    let end = select(stream < total_streams, (stream + 1) * width, 0);
    (first, end)
}

/// The dot product of one stream of `a` and `b`, given this thread's [`lane_range`].
#[cube]
fn stream_dot(
    a: &Array<f32>,
    b: &Array<f32>,
    first: usize,
    end: usize,
    #[comptime] subgroup_size: usize,
) -> f32 {
    let mut lane_sum = 0.0f32;
    for index in range_stepped(first, end, NORM_LANES) {
        lane_sum = fma(a[index], b[index], lane_sum);
    }
    let mut reducer = Reducer::new(subgroup_size);
    reducer.sum(lane_sum, NORM_LANES)
}

#[cube(launch)]
fn stream_norm_kernel(
    x: &Array<f32>,
    weight: &Array<f32>,
    output: &mut Array<f32>,
    total_streams: usize,
    streams_per_row: usize,
    width: usize,
    epsilon: f32,
    #[comptime] subgroup_size: usize,
) {
    let (first, end) = lane_range(total_streams, width);
    let squares = stream_dot(x, x, first, end, subgroup_size);
    let scale = inverse_rms(squares, width, epsilon);
    for index in range_stepped(first, end, NORM_LANES) {
        output[index] = x[index] * scale * weight[index % (streams_per_row * width)];
    }
}

#[cube(launch)]
fn match_gate_kernel(
    keys: &Array<f32>,
    queries: &Array<f32>,
    value: &Array<f32>,
    output: &mut Array<f32>,
    total_streams: usize,
    streams_per_row: usize,
    width: usize,
    #[comptime] subgroup_size: usize,
) {
    let (first, end) = lane_range(total_streams, width);
    let dot = stream_dot(keys, queries, first, end, subgroup_size);
    let magnitude = f32::abs(dot) / f32::sqrt(width as f32);
    let root = f32::sqrt(f32::max(magnitude, MIN_MATCH));
    let signed_root = select(dot > 0.0, root, select(dot < 0.0, -root, dot));
    let gate = sigmoid(signed_root);
    for index in range_stepped(first, end, NORM_LANES) {
        let row = index / (streams_per_row * width);
        output[index] = value[row * width + index % width] * gate;
    }
}

/// A thread has one value of one stream.
#[cube(launch)]
fn stream_add_kernel(
    x: &Array<f32>,
    term: &Array<f32>,
    gates: &Array<f32>,
    output: &mut Array<f32>,
    total_streams: usize,
    streams_per_row: usize,
    width: usize,
) {
    let stream = ABSOLUTE_POS / width;
    if stream < total_streams {
        let addend = term[stream / streams_per_row * width + ABSOLUTE_POS % width];
        output[ABSOLUTE_POS] = fma(addend, 2.0 * sigmoid(gates[stream]), x[ABSOLUTE_POS]);
    }
}

/// A thread sums one column of one row over its streams.
#[cube(launch)]
fn stream_sum_kernel(
    x: &Array<f32>,
    gates: &Array<f32>,
    output: &mut Array<f32>,
    rows: usize,
    streams_per_row: usize,
    width: usize,
) {
    let row = ABSOLUTE_POS / width;
    if row < rows {
        let mut sum = 0.0f32;
        for stream in row * streams_per_row..(row + 1) * streams_per_row {
            let index = stream * width + ABSOLUTE_POS % width;
            sum = fma(x[index], sigmoid(gates[index]), sum);
        }
        output[ABSOLUTE_POS] = sum;
    }
}

impl<R: CubeRuntime> Context<R> {
    /// `weight` has a row for each stream.
    pub fn norm_streams(
        &self,
        x: &GpuTensor<R>,
        weight: &GpuTensor<R>,
        epsilon: f32,
    ) -> GpuTensor<R> {
        let [rows, _] = x.dims();
        let [streams_per_row, width] = weight.dims();
        let total_streams = rows * streams_per_row;
        let output = self.empty_tensor(x.dims());
        launch!(
            self,
            total_streams.div_ceil(NORM_ROWS),
            stream_norm_kernel(
                x.arg(),
                weight.arg(),
                output.arg(),
                total_streams,
                streams_per_row,
                width,
                epsilon,
                self.capabilities.subgroup_size
            )
        );
        output
    }

    pub fn gate_by_match(
        &self,
        keys: &GpuTensor<R>,
        queries: &GpuTensor<R>,
        value: &GpuTensor<R>,
    ) -> GpuTensor<R> {
        let [rows, width] = value.dims();
        let [_, row_width] = keys.dims();
        let streams_per_row = row_width / width;
        let total_streams = rows * streams_per_row;
        let output = self.empty_tensor(keys.dims());
        launch!(
            self,
            total_streams.div_ceil(NORM_ROWS),
            match_gate_kernel(
                keys.arg(),
                queries.arg(),
                value.arg(),
                output.arg(),
                total_streams,
                streams_per_row,
                width,
                self.capabilities.subgroup_size
            )
        );
        output
    }

    pub fn add_to_streams(
        &self,
        x: &GpuTensor<R>,
        term: &GpuTensor<R>,
        gates: &GpuTensor<R>,
    ) -> GpuTensor<R> {
        let [rows, width] = term.dims();
        let [_, streams_per_row] = gates.dims();
        let total_streams = rows * streams_per_row;
        let output = self.empty_tensor(x.dims());
        launch!(
            self,
            workgroups_for(total_streams * width),
            stream_add_kernel(
                x.arg(),
                term.arg(),
                gates.arg(),
                output.arg(),
                total_streams,
                streams_per_row,
                width
            )
        );
        output
    }

    pub fn sum_streams(
        &self,
        x: &GpuTensor<R>,
        gates: &GpuTensor<R>,
        streams_per_row: usize,
    ) -> GpuTensor<R> {
        let [rows, row_width] = x.dims();
        let width = row_width / streams_per_row;
        let output = self.empty_tensor([rows, width]);
        launch!(
            self,
            workgroups_for(rows * width),
            stream_sum_kernel(
                x.arg(),
                gates.arg(),
                output.arg(),
                rows,
                streams_per_row,
                width
            )
        );
        output
    }
}
