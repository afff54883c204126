//! The causal depthwise convolution. The host finds the row that each tap reads, so the kernel
//! needs to know nothing about the forest.

use std::sync::Arc;

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::buffer::{Buffer, GpuTensor};
use super::context::{Context, launch};
use super::math::{read_usize, sigmoid};
use super::pool::{IN_POOL, LayerPools, Slot};
use super::workgroup::workgroups_for;
use crate::{Filter, RowLayout, RowSource};

/// The source of a tap that lies before the start of its sequence, and so reads zero.
const PADDING: usize = IN_POOL - 1;

/// A thread has one channel of one row. `sources` has the row that each of its taps reads.
#[cube(launch)]
fn convolution_kernel(
    x: &Array<f32>,
    pool: &Array<f32>,
    taps: &Array<f32>,
    sources: &Array<u32>,
    output: &mut Array<f32>,
    rows: usize,
    channels: usize,
    tap_count: usize,
    applies_silu: u32,
) {
    let row = ABSOLUTE_POS / channels;
    let channel = ABSOLUTE_POS % channels;
    if row < rows {
        let mut sum = 0.0f32;
        for tap in 0..tap_count {
            let source = read_usize(sources, row * tap_count + tap);
            let mut value = 0.0f32;
            if source < PADDING {
                value = x[source * channels + channel];
            } else if source >= IN_POOL {
                value = pool[(source - IN_POOL) * channels + channel];
            }
            sum = fma(taps[tap * channels + channel], value, sum);
        }
        output[ABSOLUTE_POS] = sum * select(applies_silu != 0, sigmoid(sum), 1.0);
    }
}

impl<R: CubeRuntime> Context<R> {
    pub fn convolve(
        &self,
        pools: &LayerPools,
        x: &GpuTensor<R>,
        filter: &Filter<GpuTensor<R>>,
        layout: &RowLayout,
        past: &[Vec<Arc<Slot>>],
    ) -> GpuTensor<R> {
        let [tap_count, channels] = filter.taps.dims();
        let rows = layout.rows();
        let sources = (0..rows * tap_count).map(|index| {
            let row = index / tap_count;
            let tap = index % tap_count;
            let distance = (tap_count - 1 - tap) * filter.dilation;
            match layout.earlier(row, distance, past) {
                Some(RowSource::Current(row)) => row,
                Some(RowSource::Cached(slot)) => IN_POOL + slot.index,
                None => PADDING,
            }
        });
        let pool = pools.of_width(channels).buffer(self);
        let output = self.empty_tensor(x.dims());
        let sources = self.table(sources);
        launch!(
            self,
            workgroups_for(rows * channels),
            convolution_kernel(
                x.arg(),
                pool.arg(),
                filter.taps.arg(),
                sources.arg(),
                output.arg(),
                rows,
                channels,
                tap_count,
                filter.silu.into()
            )
        );
        output
    }
}
