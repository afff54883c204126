//! Several residual streams, side by side in each row.

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::context::{Bound, Context, Floats, launch};
use super::input::{NORM_LANES, NORM_ROWS};
use super::team::{Team, UNITS};
use super::values::{inverse_rms, sigmoid};
use crate::ops::LEAST_MATCH;

/// The dot product of one stream of `a` and of `b`, which [`NORM_LANES`] units share. Also the
/// column that this unit starts at, and the one that it stops before.
#[cube]
fn stream_product(
    a: &Array<f32>,
    b: &Array<f32>,
    streams: usize,
    width: usize,
    #[comptime] plane: usize,
) -> (f32, usize, usize) {
    let stream = ABSOLUTE_POS / NORM_LANES;
    let first = stream * width + ABSOLUTE_POS % NORM_LANES;
    let end = select(stream < streams, (stream + 1) * width, 0);
    let mut sum = 0.0f32;
    for at in range_stepped(first, end, NORM_LANES) {
        sum = fma(a[at], b[at], sum);
    }
    let mut team = Team::new(plane);
    (team.sum(sum, NORM_LANES), first, end)
}

#[cube(launch)]
fn stream_norm(
    x: &Array<f32>,
    weight: &Array<f32>,
    output: &mut Array<f32>,
    streams: usize,
    count: usize,
    width: usize,
    epsilon: f32,
    #[comptime] plane: usize,
) {
    let (squares, first, end) = stream_product(x, x, streams, width, plane);
    let scale = inverse_rms(squares, width, epsilon);
    for at in range_stepped(first, end, NORM_LANES) {
        output[at] = x[at] * scale * weight[at % (count * width)];
    }
}

#[cube(launch)]
fn match_gate(
    keys: &Array<f32>,
    queries: &Array<f32>,
    value: &Array<f32>,
    output: &mut Array<f32>,
    streams: usize,
    count: usize,
    width: usize,
    #[comptime] plane: usize,
) {
    let (product, first, end) = stream_product(keys, queries, streams, width, plane);
    let root = f32::sqrt(f32::max(
        f32::abs(product) / f32::sqrt(width as f32),
        LEAST_MATCH,
    ));
    let weight = sigmoid(select(
        product > 0.0,
        root,
        select(product < 0.0, -root, product),
    ));
    for at in range_stepped(first, end, NORM_LANES) {
        output[at] = value[at / (count * width) * width + at % width] * weight;
    }
}

#[cube(launch)]
fn stream_add(
    x: &Array<f32>,
    term: &Array<f32>,
    gates: &Array<f32>,
    output: &mut Array<f32>,
    streams: usize,
    count: usize,
    width: usize,
) {
    let stream = ABSOLUTE_POS / width;
    if stream < streams {
        let own = term[stream / count * width + ABSOLUTE_POS % width];
        output[ABSOLUTE_POS] = fma(own, 2.0 * sigmoid(gates[stream]), x[ABSOLUTE_POS]);
    }
}

#[cube(launch)]
fn stream_sum(
    x: &Array<f32>,
    gates: &Array<f32>,
    output: &mut Array<f32>,
    rows: usize,
    count: usize,
    width: usize,
) {
    let row = ABSOLUTE_POS / width;
    if row < rows {
        let mut sum = 0.0f32;
        for stream in row * count..(row + 1) * count {
            let at = stream * width + ABSOLUTE_POS % width;
            sum = fma(x[at], sigmoid(gates[at]), sum);
        }
        output[ABSOLUTE_POS] = sum;
    }
}

impl<R: CubeRuntime> Context<R> {
    /// `weight` has a row for each stream.
    pub fn norm_streams(&self, x: &Floats<R>, weight: &Floats<R>, epsilon: f32) -> Floats<R> {
        let ([count, width], output) = (weight.dims(), self.unfilled(x.dims()));
        let (streams, plane) = (x.dims()[0] * count, self.abilities.plane);
        let (cubes, x, weight) = (streams.div_ceil(NORM_ROWS), x.arg(), weight.arg());
        launch!(
            self,
            stream_norm,
            cubes,
            x,
            weight,
            output.arg(),
            streams,
            count,
            width,
            epsilon,
            plane
        );
        output
    }

    pub fn gate_by_match(&self, [keys, queries]: [&Floats<R>; 2], value: &Floats<R>) -> Floats<R> {
        let ([rows, width], output) = (value.dims(), self.unfilled(keys.dims()));
        let (count, plane) = (keys.dims()[1] / width, self.abilities.plane);
        let (cubes, streams) = ((rows * count).div_ceil(NORM_ROWS), rows * count);
        let [keys, queries, value, made] = [keys, queries, value, &output].map(Bound::arg);
        launch!(
            self, match_gate, cubes, keys, queries, value, made, streams, count, width, plane
        );
        output
    }

    pub fn add_to_streams(&self, x: &Floats<R>, term: &Floats<R>, gates: &Floats<R>) -> Floats<R> {
        let ([rows, width], count, output) =
            (term.dims(), gates.dims()[1], self.unfilled(x.dims()));
        let cubes = (rows * count * width).div_ceil(UNITS);
        let [x, term, gates, made] = [x, term, gates, &output].map(Bound::arg);
        launch!(
            self,
            stream_add,
            cubes,
            x,
            term,
            gates,
            made,
            rows * count,
            count,
            width
        );
        output
    }

    pub fn sum_streams(&self, x: &Floats<R>, gates: &Floats<R>, count: usize) -> Floats<R> {
        let (rows, width) = (x.dims()[0], x.dims()[1] / count);
        let (output, cubes) = (self.unfilled([rows, width]), (rows * width).div_ceil(UNITS));
        launch!(
            self,
            stream_sum,
            cubes,
            x.arg(),
            gates.arg(),
            output.arg(),
            rows,
            count,
            width
        );
        output
    }
}
