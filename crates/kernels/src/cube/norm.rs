//! RMSNorm and gates. Each becomes a [`Prologue`], which either waits for a matmul or runs alone.

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::arithmetic::Arithmetic;
use super::buffer::{Buffer, GpuTensor};
use super::context::{Context, launch};
use super::prologue::{
    ADD_NORM, IDENTITY, NORM, Prologue, PrologueInputs, SIGMOID_GATE, SILU_GATE, apply_gate,
};
use super::reduce::Reducer;
use super::workgroup::{NORM_LANES, NORM_ROWS, workgroups_for};
use crate::Activation;

/// With more rows, repeating the work in every workgroup of a matmul costs more than a launch.
pub(super) const MAX_FUSED_ROWS: usize = 4;

/// A prologue that runs alone always writes its result.
const STORES: bool = true;
/// A gate has no use for a norm's scale.
const NO_SCALE: f32 = 1.0;

/// [`NORM_LANES`] threads normalise one row.
#[cube(launch)]
fn norm_kernel<N: Size>(
    inputs: &PrologueInputs<N>,
    residual: &mut Array<Vector<f32, N>>,
    output: &mut Array<Vector<f32, N>>,
    rows: usize,
    #[comptime] subgroup_size: usize,
) {
    let row = ABSOLUTE_POS / NORM_LANES;
    let mut reducer = Reducer::new(subgroup_size);
    let scale = inputs.norm_scale(row, row < rows, &mut reducer);
    if row < rows {
        let first_column = ABSOLUTE_POS % NORM_LANES * 4;
        for column in range_stepped(first_column, inputs.width, comptime!(4 * NORM_LANES)) {
            inputs.compute(row, column, scale, STORES, residual, output);
        }
    }
}

/// A thread gates four values.
#[cube(launch)]
fn gate_kernel<N: Size>(
    inputs: &PrologueInputs<N>,
    residual: &mut Array<Vector<f32, N>>,
    output: &mut Array<Vector<f32, N>>,
    rows: usize,
) {
    let row_vectors = inputs.width.div_ceil(4);
    if ABSOLUTE_POS < rows * row_vectors {
        let row = ABSOLUTE_POS / row_vectors;
        let column = ABSOLUTE_POS % row_vectors * 4;
        inputs.compute(row, column, NO_SCALE, STORES, residual, output);
    }
}

/// Applies one gate to each whole row. A thread has one value.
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
        output[ABSOLUTE_POS] = apply_gate(x[ABSOLUTE_POS], gates[ABSOLUTE_POS / width], kind);
    }
}

pub(super) struct Normed<R: CubeRuntime> {
    /// The input plus the addend. Without an addend it is an uninitialised placeholder.
    pub residual: GpuTensor<R>,
    pub output: GpuTensor<R>,
}

impl<R: CubeRuntime> Context<R> {
    /// The deferred work that computes `x`, which the caller must then do, or else the identity.
    pub fn take_prologue(&self, x: &GpuTensor<R>) -> Prologue {
        self.take_deferred(x)
            .unwrap_or_else(|| self.identity_prologue(x))
    }

    /// The prologue of a matmul whose input has been computed already.
    pub fn identity_prologue(&self, x: &GpuTensor<R>) -> Prologue {
        let [rows, width] = x.dims();
        let x = x.handle();
        let placeholder = self.scratch(0);
        Prologue {
            kind: IDENTITY,
            other: x.clone(),
            weight: x.clone(),
            x,
            epsilon: 0.0,
            rows,
            width,
            residual: placeholder.clone(),
            output: placeholder,
        }
    }

    /// `activation(gates) * x`, with a gate for each value or for each row.
    pub fn gate(
        &self,
        activation: Activation,
        gates: &GpuTensor<R>,
        x: &GpuTensor<R>,
    ) -> GpuTensor<R> {
        let kind = match activation {
            Activation::Silu => SILU_GATE,
            Activation::Sigmoid => SIGMOID_GATE,
        };
        let [rows, width] = x.dims();
        let output = self.empty_tensor([rows, width]);
        if gates.dims() == x.dims() {
            self.run_or_defer(Prologue {
                kind,
                other: gates.handle(),
                output: output.handle(),
                ..self.identity_prologue(x)
            });
        } else {
            launch!(
                self,
                workgroups_for(rows * width),
                row_gate_kernel(gates.arg(), x.arg(), output.arg(), rows, width, kind)
            );
        }
        output
    }

    /// Normalises `x + addend`, in runs of as many columns as `weight` has.
    pub fn rms_norm(
        &self,
        x: &GpuTensor<R>,
        addend: Option<&GpuTensor<R>>,
        weight: &GpuTensor<R>,
        epsilon: f32,
    ) -> Normed<R> {
        let residual = self.empty_tensor(addend.map_or([1, 1], GpuTensor::dims));
        let output = self.empty_tensor(x.dims());
        let [_, width] = weight.dims();
        self.run_or_defer(Prologue {
            kind: if addend.is_some() { ADD_NORM } else { NORM },
            x: x.handle(),
            other: addend.unwrap_or(x).handle(),
            weight: weight.handle(),
            epsilon,
            rows: x.shape().num_elements() / width,
            width,
            residual: residual.handle(),
            output: output.handle(),
        });
        Normed { residual, output }
    }

    fn run_or_defer(&self, prologue: Prologue) {
        self.run_deferred();
        let can_share_launch =
            prologue.rows <= MAX_FUSED_ROWS || self.arithmetic != Arithmetic::F32;
        // A compiler that reorders arithmetic could give each kernel's copy of it other bits.
        if can_share_launch && !self.capabilities.reorders_arithmetic {
            self.defer(prologue, Self::launch_prologue);
        } else {
            self.launch_prologue(&prologue);
        }
    }

    fn launch_prologue(&self, prologue: &Prologue) {
        let rows = prologue.rows;
        let vector_size = prologue.vector_size();
        let residual = prologue.residual.arg();
        let output = prologue.output.arg();
        if prologue.kind >= NORM {
            launch!(
                self,
                rows.div_ceil(NORM_ROWS),
                norm_kernel(
                    vector_size,
                    prologue.inputs(),
                    residual,
                    output,
                    rows,
                    self.capabilities.subgroup_size
                )
            );
        } else {
            launch!(
                self,
                workgroups_for(rows * prologue.width.div_ceil(4)),
                gate_kernel(vector_size, prologue.inputs(), residual, output, rows)
            );
        }
    }
}
