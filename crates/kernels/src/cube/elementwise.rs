use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::context::{Bound, Context, Floats, launch};
use super::team::{LANES, Team, UNITS};

#[cube(launch)]
fn add_kernel(a: &Array<f32>, b: &Array<f32>, output: &mut Array<f32>, len: usize) {
    if ABSOLUTE_POS < len {
        output[ABSOLUTE_POS] = a[ABSOLUTE_POS] + b[ABSOLUTE_POS];
    }
}

#[cube(launch)]
fn dot_kernel(
    x: &Array<f32>,
    vector: &Array<f32>,
    output: &mut Array<f32>,
    rows: usize,
    width: usize,
    #[comptime] plane: usize,
) {
    let row = ABSOLUTE_POS / LANES;
    let mut sum = 0.0f32;
    if row < rows {
        for column in range_stepped(ABSOLUTE_POS % LANES, width, LANES) {
            sum = fma(x[row * width + column], vector[column], sum);
        }
    }
    let mut team = Team::new(plane);
    let product = team.sum(sum, LANES);
    if row < rows && ABSOLUTE_POS.is_multiple_of(LANES) {
        output[row] = product;
    }
}

#[cube(launch)]
fn turn_kernel(
    x: &Array<f32>,
    cos: &Array<f32>,
    sin: &Array<f32>,
    output: &mut Array<f32>,
    rows: usize,
    width: usize,
    size: usize,
    pairs: usize,
) {
    let row = ABSOLUTE_POS / width;
    let column = ABSOLUTE_POS % size;
    if row < rows {
        let mut own = x[ABSOLUTE_POS];
        if column < 2 * pairs {
            let other = if column < pairs {
                -x[ABSOLUTE_POS + pairs]
            } else {
                x[ABSOLUTE_POS - pairs]
            };
            let angle = row * pairs + column % pairs;
            own = fma(other, sin[angle], own * cos[angle]);
        }
        output[ABSOLUTE_POS] = own;
    }
}

impl<R: CubeRuntime> Context<R> {
    pub fn turn(&self, x: &Floats<R>, size: usize, [cos, sin]: &[Floats<R>; 2]) -> Floats<R> {
        let ([rows, width], pairs, output) = (x.dims(), cos.dims()[1], self.unfilled(x.dims()));
        let [x, cos, sin, made] = [x, cos, sin, &output].map(Bound::arg);
        let cubes = (rows * width).div_ceil(UNITS);
        launch!(
            self,
            turn_kernel,
            cubes,
            x,
            cos,
            sin,
            made,
            rows,
            width,
            size,
            pairs
        );
        output
    }

    pub fn add(&self, a: &Floats<R>, b: &Floats<R>) -> Floats<R> {
        let (output, len) = (self.unfilled(a.dims()), a.shape().num_elements());
        launch!(
            self,
            add_kernel,
            len.div_ceil(UNITS),
            a.arg(),
            b.arg(),
            output.arg(),
            len
        );
        output
    }

    pub fn dot(&self, x: &Floats<R>, vector: &Floats<R>) -> Floats<R> {
        let ([rows, width], plane) = (x.dims(), self.abilities.plane);
        let (output, cubes) = (self.unfilled([1, rows]), rows.div_ceil(UNITS / LANES));
        launch!(
            self,
            dot_kernel,
            cubes,
            x.arg(),
            vector.arg(),
            output.arg(),
            rows,
            width,
            plane
        );
        output
    }
}
