//! What a vision encoder needs beside a decoder's operations.

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::buffer::{Buffer, GpuTensor};
use super::context::{Context, launch};
use super::kv_cache::KvCache;
use super::math::{inverse_rms, sigmoid};
use super::pool::LayerPools;
use super::reduce::Reducer;
use super::workgroup::{LANES, workgroups_for};
use crate::gelu::{Gelu, TAIL_POLYNOMIAL, TAIL_SLOPE, TANH_CUBIC, TANH_LINEAR};
use crate::{AttentionInput, HeadShape, List, Parent, RowLayout, Span};

/// [`LANES`] threads normalise one row.
#[cube(launch)]
fn layer_norm_kernel(
    x: &Array<f32>,
    weight: &Array<f32>,
    output: &mut Array<f32>,
    rows: usize,
    width: usize,
    epsilon: f32,
    #[comptime] subgroup_size: usize,
) {
    let row = ABSOLUTE_POS / LANES;
    let lane = ABSOLUTE_POS % LANES;
    let mut reducer = Reducer::new(subgroup_size);
    let mut lane_sum = 0.0f32;
    if row < rows {
        for column in range_stepped(lane, width, LANES) {
            lane_sum += x[row * width + column];
        }
    }
    let mean = reducer.sum(lane_sum, LANES) / f32::cast_from(width);

    let mut lane_squares = 0.0f32;
    if row < rows {
        for column in range_stepped(lane, width, LANES) {
            let centred = x[row * width + column] - mean;
            lane_squares = fma(centred, centred, lane_squares);
        }
    }
    let scale = inverse_rms(reducer.sum(lane_squares, LANES), width, epsilon);
    if row < rows {
        for column in range_stepped(lane, width, LANES) {
            let normed = (x[row * width + column] - mean) * scale;
            output[row * width + column] = fma(normed, weight[column], weight[width + column]);
        }
    }
}

#[cube]
fn normal_distribution(x: f32) -> f32 {
    let t = 1.0 / fma(f32::abs(x), TAIL_SLOPE, 1.0);
    let mut polynomial = 0.0f32;
    #[unroll]
    #[allow(clippy::needless_range_loop, reason = "a kernel has no iterators")]
    for power in 0..5usize {
        polynomial = fma(polynomial, t, comptime!(TAIL_POLYNOMIAL[power]));
    }
    let tail = t * polynomial * f32::exp(x * x * -0.5);
    select(x < 0.0, tail, 1.0 - tail)
}

#[cube(launch)]
fn gelu_kernel(x: &Array<f32>, output: &mut Array<f32>, len: usize, #[comptime] by_tanh: bool) {
    if ABSOLUTE_POS < len {
        let value = x[ABSOLUTE_POS];
        if by_tanh {
            let gate = value * fma(value * value, TANH_CUBIC, TANH_LINEAR);
            output[ABSOLUTE_POS] = value * sigmoid(gate);
        } else {
            output[ABSOLUTE_POS] = value * normal_distribution(value);
        }
    }
}

impl<R: CubeRuntime> Context<R> {
    pub fn layer_norm(
        &self,
        x: &GpuTensor<R>,
        weight: &GpuTensor<R>,
        epsilon: f32,
    ) -> GpuTensor<R> {
        let [rows, width] = x.dims();
        let output = self.empty_tensor([rows, width]);
        launch!(
            self,
            workgroups_for(rows * LANES),
            layer_norm_kernel(
                x.arg(),
                weight.arg(),
                output.arg(),
                rows,
                width,
                epsilon,
                self.capabilities.subgroup_size
            )
        );
        output
    }

    pub fn gelu(&self, form: Gelu, x: &GpuTensor<R>) -> GpuTensor<R> {
        let output = self.empty_tensor(x.dims());
        let len = x.shape().num_elements();
        launch!(
            self,
            workgroups_for(len),
            gelu_kernel(x.arg(), output.arg(), len, form == Gelu::Tanh)
        );
        output
    }

    /// This is causal attention in a tree. Its trunk has all keys but the last. Each query is a
    /// branch of one row, which has a copy of the last key.
    pub fn attend_to_all(
        &self,
        queries: GpuTensor<R>,
        keys: &GpuTensor<R>,
        values: &GpuTensor<R>,
        heads: HeadShape,
    ) -> GpuTensor<R> {
        let [query_count, _] = queries.dims();
        let [key_count, kv_width] = keys.dims();
        let trunk_len = key_count - 1;
        let mut spans = Vec::new();
        let mut fork = Parent::Root(0);
        if trunk_len > 0 {
            spans.push(Span {
                parent: fork,
                rows: 0..trunk_len,
                position: 0,
                keep: false,
            });
            fork = Parent::Span(0);
        }
        let query_rows = Vec::from_iter(trunk_len..trunk_len + query_count);
        spans.extend(query_rows.iter().map(|&row| Span {
            parent: fork,
            rows: row..row + 1,
            position: trunk_len,
            keep: false,
        }));

        let sources = Vec::from_iter((0..trunk_len + query_count).map(|row| row.min(trunk_len)));
        let with_copies = |x: &GpuTensor<R>| {
            self.concat_rows([&x.handle(); 2], &sources, [sources.len(), kv_width])
        };
        let input = AttentionInput {
            queries: Some(queries),
            query_rows: &query_rows,
            keys: with_copies(keys),
            values: with_copies(values),
            norms: None,
            angles: None,
            heads,
            sparse: None,
        };
        let past = List::from_iter([KvCache::default()]);
        let layout = RowLayout::new(spans);
        let (attended, _) = self.attention(&LayerPools::default(), &input, &layout, past);
        attended.expect("there are queries")
    }
}
