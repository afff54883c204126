//! A matmul's prologue: the RMSNorm or the gate that computes its input.
//!
//! A prologue is deferred until it is known what reads it. For a few rows a launch costs more than
//! the work, so the matmul's workgroups compute it as they read their input. With more rows, it
//! shares a launch with preparing the input for the tensor cores, or runs alone. All these ways use
//! the device functions here, and so give the same bits.

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;
use cubecl::server::Handle;

use super::buffer::Buffer;
use super::math::{Vec4, inverse_rms, read_vec4, sigmoid, vector_size, write_vec4};
use super::reduce::Reducer;
use super::workgroup::NORM_LANES;

// The kinds of prologue. The norms come last, so `kind >= NORM` tests for either.
/// `x` as it is.
pub(super) const IDENTITY: u32 = 0;
/// `x * silu(other)`.
pub(super) const SILU_GATE: u32 = 1;
/// `x * sigmoid(other)`.
pub(super) const SIGMOID_GATE: u32 = 2;
/// `rms_norm(x) * weight`.
pub(super) const NORM: u32 = 3;
/// `rms_norm(x + other) * weight`, which also stores the sum.
pub(super) const ADD_NORM: u32 = 4;

/// A prologue on the host. A kernel must bind every buffer, so one that this kind does not use
/// holds some other buffer as a placeholder.
pub(super) struct Prologue {
    pub kind: u32,
    pub x: Handle,
    /// The addend or the gates.
    pub other: Handle,
    pub weight: Handle,
    pub epsilon: f32,
    pub rows: usize,
    pub width: usize,
    /// Receives `x + other`, which is the new residual stream.
    pub residual: Handle,
    pub output: Handle,
}

impl Prologue {
    pub fn vector_size(&self) -> usize {
        vector_size(self.width)
    }

    pub fn inputs<N: Size, R: CubeRuntime>(&self) -> PrologueInputsLaunch<N, R> {
        PrologueInputsLaunch::new(
            self.x.arg(),
            self.other.arg(),
            self.weight.arg(),
            self.kind,
            self.width,
            self.epsilon,
        )
    }
}

/// What a [`Prologue`] reads, on the device.
#[derive(CubeLaunch, CubeType)]
pub(super) struct PrologueInputs<N: Size> {
    x: Array<Vector<f32, N>>,
    other: Array<Vector<f32, N>>,
    weight: Array<Vector<f32, N>>,
    pub kind: u32,
    pub width: usize,
    epsilon: f32,
}

#[cube]
impl<N: Size> PrologueInputs<N> {
    pub fn read_x(&self, row: usize, column: usize) -> Vec4 {
        read_vec4::<N>(&self.x, row, column, self.width)
    }

    /// Four values of `x`, plus the addend if there is one.
    fn read_sum(&self, row: usize, column: usize) -> Vec4 {
        let mut sum = self.read_x(row, column);
        if self.kind == ADD_NORM {
            sum += read_vec4::<N>(&self.other, row, column, self.width);
        }
        sum
    }

    /// What the norm multiplies `row` by. Each run of [`NORM_LANES`] threads has its own row, and
    /// takes part in the reduction even if that row does not exist.
    pub fn norm_scale(&self, row: usize, row_exists: bool, reducer: &mut Reducer) -> f32 {
        let mut squares = Vec4::<f32>::new(0.0);
        if row_exists {
            let first_column = UNIT_POS as usize % NORM_LANES * 4;
            for column in range_stepped(first_column, self.width, comptime!(4 * NORM_LANES)) {
                let sum = self.read_sum(row, column);
                squares = fma(sum, sum, squares);
            }
        }
        let lane_squares = (squares[0] + squares[1]) + (squares[2] + squares[3]);
        let row_squares = reducer.sum(lane_squares, NORM_LANES);
        inverse_rms(row_squares, self.width, self.epsilon)
    }

    /// The same for a row that the whole workgroup shares. It is arbitrary without a norm.
    pub fn norm_scale_for_workgroup(&self, row: usize, reducer: &mut Reducer) -> f32 {
        let mut shared_scale = SharedMemory::<f32>::new(1usize);
        let sums_squares = self.kind >= NORM && (UNIT_POS as usize) < NORM_LANES;
        let scale = self.norm_scale(row, sums_squares, reducer);
        if UNIT_POS == 0 {
            shared_scale[0] = scale;
        }
        sync_cube();
        shared_scale[0]
    }

    /// Four values of the result. If it `stores`, it also writes them and the residual.
    pub fn compute(
        &self,
        row: usize,
        column: usize,
        norm_scale: f32,
        stores: bool,
        residual: &mut Array<Vector<f32, N>>,
        output: &mut Array<Vector<f32, N>>,
    ) -> Vec4 {
        let mut values = self.read_sum(row, column);
        if stores && self.kind == ADD_NORM {
            write_vec4::<N>(residual, row, column, self.width, values);
        }
        if self.kind >= NORM {
            let weight = read_vec4::<N>(&self.weight, 0usize, column, self.width);
            values = values * Vec4::<f32>::new(norm_scale) * weight;
        } else if self.kind != IDENTITY {
            let gates = read_vec4::<N>(&self.other, row, column, self.width);
            #[unroll]
            for index in 0..4usize {
                values[index] = apply_gate(values[index], gates[index], self.kind);
            }
        }
        if stores && self.kind != IDENTITY {
            write_vec4::<N>(output, row, column, self.width, values);
        }
        values
    }
}

#[cube]
pub(super) fn apply_gate(x: f32, gate: f32, kind: u32) -> f32 {
    x * sigmoid(gate) * select(kind == SILU_GATE, gate, 1.0)
}
