use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::context::{Bound, Context, Floats, launch};
use super::reductions::{sigmoid, total};
use crate::Activation;

pub(super) const UNITS: usize = 64;

#[cube(launch)]
fn add_kernel(a: &Array<f32>, b: &Array<f32>, output: &mut Array<f32>, len: usize) {
    if ABSOLUTE_POS < len {
        output[ABSOLUTE_POS] = a[ABSOLUTE_POS] + b[ABSOLUTE_POS];
    }
}

#[cube(launch)]
fn gate_kernel(
    gates: &Array<f32>,
    x: &Array<f32>,
    output: &mut Array<f32>,
    len: usize,
    values_a_gate: usize,
    #[comptime] silu: bool,
) {
    if ABSOLUTE_POS < len {
        let gate = gates[ABSOLUTE_POS / values_a_gate];
        let mut value = x[ABSOLUTE_POS] * sigmoid(gate);
        if silu {
            value *= gate;
        }
        output[ABSOLUTE_POS] = value;
    }
}

#[cube]
fn inverse_rms(squares: f32, width: usize, epsilon: f32) -> f32 {
    let mut shared = SharedMemory::<f32>::new(UNITS);
    1.0 / f32::sqrt(total(squares, &mut shared) / width as f32 + epsilon)
}

#[cube(launch)]
fn norm_kernel(
    x: &Array<f32>,
    addend: &Array<f32>,
    weight: &Array<f32>,
    sum: &mut Array<f32>,
    output: &mut Array<f32>,
    groups: usize,
    width: usize,
    epsilon: f32,
    #[comptime] adds: bool,
) {
    if CUBE_POS >= groups {
        terminate!();
    }
    let start = CUBE_POS * width;
    let mut squares = 0.0f32;
    for column in range_stepped(UNIT_POS as usize, width, UNITS) {
        let mut value = x[start + column];
        if adds {
            value += addend[start + column];
            sum[start + column] = value;
        }
        output[start + column] = value;
        squares = fma(value, value, squares);
    }
    let scale = inverse_rms(squares, width, epsilon);
    for column in range_stepped(UNIT_POS as usize, width, UNITS) {
        output[start + column] = output[start + column] * scale * weight[column];
    }
}

#[cube(launch)]
fn rope_kernel(
    x: &Array<f32>,
    weight: &Array<f32>,
    cos: &Array<f32>,
    sin: &Array<f32>,
    output: &mut Array<f32>,
    groups: usize,
    heads: usize,
    size: usize,
    pairs: usize,
    epsilon: f32,
    #[comptime] normed: bool,
) {
    if CUBE_POS >= groups {
        terminate!();
    }
    let start = CUBE_POS * size;
    let mut scale = 1.0f32;
    if normed {
        let mut squares = 0.0f32;
        for column in range_stepped(UNIT_POS as usize, size, UNITS) {
            squares = fma(x[start + column], x[start + column], squares);
        }
        scale = inverse_rms(squares, size, epsilon);
    }
    for column in range_stepped(UNIT_POS as usize, size, UNITS) {
        let partner = (column + pairs) % (2 * pairs);
        let mut own = x[start + column];
        let mut other = x[start + partner];
        if normed {
            own = own * scale * weight[column];
            other = other * scale * weight[partner];
        }
        if column < 2 * pairs {
            let angle = CUBE_POS / heads * pairs + column % pairs;
            own = fma(select(column < pairs, -other, other), sin[angle], own * cos[angle]);
        }
        output[start + column] = own;
    }
}

#[cube(launch)]
fn dot_kernel(
    x: &Array<f32>,
    vector: &Array<f32>,
    output: &mut Array<f32>,
    rows: usize,
    width: usize,
) {
    if CUBE_POS >= rows {
        terminate!();
    }
    let mut sum = 0.0f32;
    for column in range_stepped(UNIT_POS as usize, width, UNITS) {
        sum = fma(x[CUBE_POS * width + column], vector[column], sum);
    }
    let mut shared = SharedMemory::<f32>::new(UNITS);
    let product = total(sum, &mut shared);
    if UNIT_POS == 0 {
        output[CUBE_POS] = product;
    }
}

fn len<R: CubeRuntime>(x: &Floats<R>) -> usize {
    x.shape().num_elements()
}

impl<R: CubeRuntime> Context<R> {
    pub fn add(&self, a: &Floats<R>, b: &Floats<R>) -> Floats<R> {
        let output = self.unfilled(a.dims());
        launch!(
            self,
            add_kernel,
            len(a).div_ceil(UNITS),
            UNITS,
            a.arg(),
            b.arg(),
            output.arg(),
            len(a)
        );
        output
    }

    pub fn gate(&self, activation: Activation, gates: &Floats<R>, x: &Floats<R>) -> Floats<R> {
        let (output, silu) = (self.unfilled(x.dims()), activation == Activation::Silu);
        launch!(
            self,
            gate_kernel,
            len(x).div_ceil(UNITS),
            UNITS,
            gates.arg(),
            x.arg(),
            output.arg(),
            len(x),
            len(x) / len(gates),
            silu
        );
        output
    }

    /// The sum of `x` and `addend`, which is not filled without one, and its norm.
    pub fn norm(
        &self,
        x: &Floats<R>,
        addend: Option<&Floats<R>>,
        weight: &Floats<R>,
        epsilon: f32,
    ) -> (Floats<R>, Floats<R>) {
        let sum = self.unfilled(addend.map_or([1, 1], Floats::dims));
        let (output, groups) = (self.unfilled(x.dims()), len(x) / len(weight));
        launch!(
            self,
            norm_kernel,
            groups,
            UNITS,
            x.arg(),
            addend.unwrap_or(x).arg(),
            weight.arg(),
            sum.arg(),
            output.arg(),
            groups,
            len(weight),
            epsilon,
            addend.is_some()
        );
        (sum, output)
    }

    pub fn rope(
        &self,
        x: &Floats<R>,
        norm: Option<(&Floats<R>, f32)>,
        size: usize,
        [cos, sin]: &[Floats<R>; 2],
    ) -> Floats<R> {
        let (output, groups, (weight, epsilon)) =
            (self.unfilled(x.dims()), len(x) / size, norm.unwrap_or((x, 0.0)));
        launch!(
            self,
            rope_kernel,
            groups,
            UNITS,
            x.arg(),
            weight.arg(),
            cos.arg(),
            sin.arg(),
            output.arg(),
            groups,
            x.dims()[1] / size,
            size,
            cos.dims()[1],
            epsilon,
            norm.is_some()
        );
        output
    }

    pub fn dot(&self, x: &Floats<R>, vector: &Floats<R>) -> Floats<R> {
        let [rows, width] = x.dims();
        let output = self.unfilled([1, rows]);
        launch!(self, dot_kernel, rows, UNITS, x.arg(), vector.arg(), output.arg(), rows, width);
        output
    }
}
