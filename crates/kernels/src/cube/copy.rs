//! Copies rows between buffers, as a table directs.

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;
use cubecl::server::Handle;

use super::buffer::{Buffer, GpuTensor};
use super::context::{Context, launch};
use super::math::{read_usize, vector_size};
use super::workgroup::workgroups_for;

/// Added to a row's index to say that the row is in the second of two source buffers.
pub(super) const IN_SECOND: usize = 1 << 31;

/// A thread copies one vector. `width` counts vectors.
#[cube(launch)]
fn copy_kernel<N: Size>(
    first: &Array<Vector<u32, N>>,
    second: &Array<Vector<u32, N>>,
    output: &mut Array<Vector<u32, N>>,
    moves: &Array<u32>,
    move_count: usize,
    width: usize,
) {
    let move_index = ABSOLUTE_POS / width;
    let column = ABSOLUTE_POS % width;
    if move_index < move_count {
        let source_row = read_usize(moves, 2 * move_index);
        let target = read_usize(moves, 2 * move_index + 1) * width + column;
        if source_row < IN_SECOND {
            output[target] = first[source_row * width + column];
        } else {
            output[target] = second[(source_row - IN_SECOND) * width + column];
        }
    }
}

impl<R: CubeRuntime> Context<R> {
    /// Copies `move_count` rows of `width`. The table `moves` has the source row and then the
    /// target row of each.
    pub fn copy_rows(
        &self,
        [first, second]: [&Handle; 2],
        output: &Handle,
        moves: &Handle,
        move_count: usize,
        width: usize,
    ) {
        let vector_size = vector_size(width);
        let row_vectors = width / vector_size;
        launch!(
            self,
            workgroups_for(move_count * row_vectors),
            copy_kernel(
                vector_size,
                first.arg(),
                second.arg(),
                output.arg(),
                moves.arg(),
                move_count,
                row_vectors
            )
        );
    }

    /// Lays the `source_rows` end to end, and views them as a new matrix of `shape`.
    pub fn concat_rows(
        &self,
        sources: [&Handle; 2],
        source_rows: &[usize],
        shape: [usize; 2],
    ) -> GpuTensor<R> {
        let numbered = source_rows.iter().enumerate();
        let moves = self.table(numbered.flat_map(|(target, &source)| [source, target]));
        let output = self.empty_tensor(shape);
        let count = source_rows.len();
        let source_width = shape.iter().product::<usize>() / count;
        self.copy_rows(sources, &output.handle(), &moves, count, source_width);
        output
    }
}
