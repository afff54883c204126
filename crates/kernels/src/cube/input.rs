//! Norms and gates: what comes just before a product. For a few rows, a launch costs more than the
//! work, so they are deferred and the product's cubes do them as they read, with the same bits.

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;
use cubecl::server::Handle;

use super::context::{Bound, Context, Floats, launch, lock};
use super::memory::is_same;
use super::team::{Team, UNITS};
use super::values::{Quad, inverse_rms, read_quad, sigmoid, vector_size, write_quad};
use crate::Activation;

/// With more rows, repeating the work in every cube costs more than a launch.
const MOST_DEFERRED: usize = 4;
/// The units that sum one row's squares, and the rows that a cube so has.
pub(super) const NORM_LANES: usize = 32;
pub(super) const NORM_ROWS: usize = UNITS / NORM_LANES;

pub(super) const PLAIN: u32 = 0;
const SILU: u32 = 1;
const SIGMOID: u32 = 2;
pub(super) const NORM: u32 = 3;
const ADD_NORM: u32 = 4;

/// Rows, and how they are made. A buffer that the kind has no use for is any other.
pub(super) struct Input {
    kind: u32,
    x: Handle,
    /// The addend or the gates.
    other: Handle,
    weight: Handle,
    epsilon: f32,
    shape: [usize; 2],
    pub sum: Handle,
    pub made: Handle,
}

#[derive(CubeLaunch, CubeType)]
pub(super) struct Source<N: Size> {
    x: Array<Vector<f32, N>>,
    other: Array<Vector<f32, N>>,
    weight: Array<Vector<f32, N>>,
    pub kind: u32,
    pub width: usize,
    epsilon: f32,
}

#[cube]
impl<N: Size> Source<N> {
    pub fn plain(&self, row: usize, column: usize) -> Quad {
        read_quad::<N>(&self.x, row, column, self.width)
    }

    fn summed(&self, row: usize, column: usize) -> Quad {
        let mut sum = self.plain(row, column);
        if self.kind == ADD_NORM {
            sum += read_quad::<N>(&self.other, row, column, self.width);
        }
        sum
    }

    /// What a norm multiplies `row` by. Each run of [`NORM_LANES`] units has its own row.
    pub fn scale(&self, row: usize, exists: bool, team: &mut Team) -> f32 {
        let mut squares = Quad::<f32>::new(0.0);
        if exists {
            let first = UNIT_POS as usize % NORM_LANES * 4;
            for column in range_stepped(first, self.width, comptime!(4 * NORM_LANES)) {
                let sum = self.summed(row, column);
                squares = fma(sum, sum, squares);
            }
        }
        let own = (squares[0] + squares[1]) + (squares[2] + squares[3]);
        inverse_rms(team.sum(own, NORM_LANES), self.width, self.epsilon)
    }

    /// Four values of the result. If it `keeps` them, it also writes them and any sum.
    pub fn make(
        &self,
        row: usize,
        column: usize,
        scale: f32,
        keeps: bool,
        sum: &mut Array<Vector<f32, N>>,
        made: &mut Array<Vector<f32, N>>,
    ) -> Quad {
        let mut quad = self.summed(row, column);
        if keeps && self.kind == ADD_NORM {
            write_quad::<N>(sum, row, column, self.width, quad);
        }
        if self.kind >= NORM {
            let weight = read_quad::<N>(&self.weight, 0usize, column, self.width);
            quad = quad * Quad::<f32>::new(scale) * weight;
        } else if self.kind != PLAIN {
            let gates = read_quad::<N>(&self.other, row, column, self.width);
            #[unroll]
            for index in 0..4usize {
                quad[index] = gated(quad[index], gates[index], self.kind);
            }
        }
        if keeps && self.kind != PLAIN {
            write_quad::<N>(made, row, column, self.width, quad);
        }
        quad
    }
}

#[cube]
fn gated(x: f32, gate: f32, kind: u32) -> f32 {
    x * sigmoid(gate) * select(kind == SILU, gate, 1.0)
}

#[cube(launch)]
fn norm_kernel<N: Size>(
    source: &Source<N>,
    sum: &mut Array<Vector<f32, N>>,
    made: &mut Array<Vector<f32, N>>,
    rows: usize,
    #[comptime] plane: usize,
) {
    let row = ABSOLUTE_POS / NORM_LANES;
    let mut team = Team::new(plane);
    let scale = source.scale(row, row < rows, &mut team);
    if row < rows {
        let first = ABSOLUTE_POS % NORM_LANES * 4;
        for column in range_stepped(first, source.width, comptime!(4 * NORM_LANES)) {
            source.make(row, column, scale, true, sum, made);
        }
    }
}

#[cube(launch)]
fn gate_kernel<N: Size>(
    source: &Source<N>,
    sum: &mut Array<Vector<f32, N>>,
    made: &mut Array<Vector<f32, N>>,
    rows: usize,
) {
    let quads = source.width.div_ceil(4);
    if ABSOLUTE_POS < rows * quads {
        source.make(
            ABSOLUTE_POS / quads,
            ABSOLUTE_POS % quads * 4,
            1.0,
            true,
            sum,
            made,
        );
    }
}

#[cube(launch)]
fn row_gate_kernel(
    gates: &Array<f32>,
    x: &Array<f32>,
    output: &mut Array<f32>,
    rows: usize,
    width: usize,
    kind: u32,
) {
    if ABSOLUTE_POS < rows * width {
        output[ABSOLUTE_POS] = gated(x[ABSOLUTE_POS], gates[ABSOLUTE_POS / width], kind);
    }
}

impl Input {
    pub fn vector_size(&self) -> usize {
        vector_size(self.shape[1])
    }

    pub fn source<N: Size, R: CubeRuntime>(&self) -> SourceLaunch<N, R> {
        let Self {
            x, other, weight, ..
        } = self;
        SourceLaunch::new(
            x.arg(),
            other.arg(),
            weight.arg(),
            self.kind,
            self.shape[1],
            self.epsilon,
        )
    }
}

impl<R: CubeRuntime> Context<R> {
    /// Rows that exist already.
    pub fn plain(&self, x: &Floats<R>) -> Input {
        let (shape, x, unused) = (x.dims(), x.handle(), self.empty(0));
        let (other, weight, sum) = (x.clone(), x.clone(), unused.clone());
        Input {
            kind: PLAIN,
            x,
            other,
            weight,
            epsilon: 0.0,
            shape,
            sum,
            made: unused,
        }
    }

    /// The deferred work that makes `x`, which the caller must now do.
    pub fn take_deferred(&self, x: &Floats<R>) -> Option<Input> {
        lock(&self.deferred)
            .take_if(|input| is_same(&input.made, &x.handle()) && input.shape == x.dims())
    }

    /// Does any deferred work.
    pub fn settle(&self) {
        let deferred = lock(&self.deferred).take();
        deferred.inspect(|input| self.make(input));
    }

    pub fn gate(&self, activation: Activation, gates: &Floats<R>, x: &Floats<R>) -> Floats<R> {
        let kind = if activation == Activation::Silu {
            SILU
        } else {
            SIGMOID
        };
        let (output, [rows, width]) = (self.unfilled(x.dims()), x.dims());
        if gates.dims() == x.dims() {
            let made = output.handle();
            self.submit(Input {
                kind,
                other: gates.handle(),
                made,
                ..self.plain(x)
            });
        } else {
            let (cubes, output) = ((rows * width).div_ceil(UNITS), output.arg());
            launch!(
                self,
                row_gate_kernel,
                cubes,
                gates.arg(),
                x.arg(),
                output,
                rows,
                width,
                kind
            );
        }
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
        let (output, width) = (self.unfilled(x.dims()), weight.dims()[1]);
        self.submit(Input {
            kind: if addend.is_some() { ADD_NORM } else { NORM },
            x: x.handle(),
            other: addend.unwrap_or(x).handle(),
            weight: weight.handle(),
            epsilon,
            shape: [x.shape().num_elements() / width, width],
            sum: sum.handle(),
            made: output.handle(),
        });
        (sum, output)
    }

    fn submit(&self, input: Input) {
        self.settle();
        match input.shape[0] {
            ..=MOST_DEFERRED => *lock(&self.deferred) = Some(input),
            _ => self.make(&input),
        }
    }

    fn make(&self, input: &Input) {
        let ([rows, width], size) = (input.shape, input.vector_size());
        let (sum, made) = (input.sum.arg(), input.made.arg());
        if input.kind >= NORM {
            let (cubes, plane) = (rows.div_ceil(NORM_ROWS), self.abilities.plane);
            launch!(
                self,
                norm_kernel,
                cubes,
                size,
                input.source(),
                sum,
                made,
                rows,
                plane
            );
        } else {
            let cubes = (rows * width.div_ceil(4)).div_ceil(UNITS);
            launch!(
                self,
                gate_kernel,
                cubes,
                size,
                input.source(),
                sum,
                made,
                rows
            );
        }
    }
}
