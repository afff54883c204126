//! The matmul for every back end. Both operands pass through shared memory, and are multiplied as
//! cooperative matrices of f16, or in scalar f32. No sum is split along the inputs.

mod accumulator;
mod kernel;
mod scales;
mod tile;

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use self::accumulator::{Accumulator, ScalarAccumulator, TensorCoreAccumulator};
use self::kernel::matmul_kernel;
pub(super) use self::tile::StagedTile;
use super::MatmulLaunch;
use crate::cube::buffer::Buffer;
use crate::cube::context::{Context, launch};

impl<R: CubeRuntime> Context<R> {
    pub(super) fn launch_staged(&self, matmul: MatmulLaunch<R>, tile: StagedTile) {
        match tile.tensor_cores {
            Some(_) => self.launch_with::<TensorCoreAccumulator>(matmul, tile),
            None => self.launch_with::<ScalarAccumulator>(matmul, tile),
        }
    }

    fn launch_with<A: Accumulator>(&self, matmul: MatmulLaunch<R>, tile: StagedTile) {
        let prologue = &matmul.prologue;
        launch!(
            self,
            matmul.workgroups,
            matmul_kernel::<A>(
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
    }
}
