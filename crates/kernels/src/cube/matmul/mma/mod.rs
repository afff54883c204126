//! The matmul on [`mma.sync`](crate::cube::mma), in bf16.
//!
//! Weights are the A operand. Each thread loads its own from device memory and decodes them in
//! registers, so no weight passes through shared memory or is decoded twice. Activations are the B
//! operand, so a single token wastes only seven columns.
//!
//! The inputs are cut into *stages* of 128, and the stages into four *segments*. Each segment is
//! one chain of instructions from zero, and the segments' sums are added in order. With few rows,
//! four warps take a segment each, which is what keeps enough loads in flight. With many rows, one
//! warp takes all four in turn. Both give the same bits.

mod few_rows;
mod inputs;
mod many_rows;
mod tile;
mod weights;

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use self::few_rows::few_rows_kernel;
use self::many_rows::many_rows_kernel;
pub(super) use self::tile::MmaTile;
use super::MatmulLaunch;
use crate::cube::buffer::Buffer;
use crate::cube::context::{Context, launch};

impl<R: CubeRuntime> Context<R> {
    pub(super) fn launch_mma(&self, matmul: MatmulLaunch<R>, tile: MmaTile) {
        let prologue = &matmul.prologue;
        if tile.splits_inputs {
            launch!(
                self,
                matmul.workgroups,
                threads = tile.threads(),
                few_rows_kernel(
                    prologue.vector_size(),
                    prologue.inputs(),
                    matmul.prepared.arg(),
                    matmul.operands,
                    prologue.residual.arg(),
                    prologue.output.arg(),
                    matmul.output.arg(),
                    tile,
                    matmul.layout
                )
            );
        } else {
            launch!(
                self,
                matmul.workgroups,
                many_rows_kernel(
                    matmul.prepared.arg(),
                    prologue.width,
                    matmul.operands,
                    matmul.output.arg(),
                    tile,
                    matmul.layout
                )
            );
        }
    }
}
