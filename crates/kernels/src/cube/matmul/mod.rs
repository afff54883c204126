//! The matmul, for dense layers and for experts.
//!
//! No sum is ever split along the inputs (there is no split-K), so a row has the same bits in any
//! batch.

mod accumulator;
mod kernel;
pub(super) mod operands;
mod tile;

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;
use cubecl::server::Handle;

use self::accumulator::{Accumulator, ScalarAccumulator, TensorCoreAccumulator};
use self::kernel::matmul_kernel;
use self::operands::{MAX_SHARDS, OperandsLaunch, SHARD_FIELDS, ShardEntry};
pub(super) use self::tile::MatmulTile;
use super::buffer::{Buffer, GpuTensor};
use super::context::{Context, launch};
use super::memory::{BINDING_ALIGNMENT, WORD_BYTES};
use super::util::split_range;
use super::weights::Weights;

/// The rows of an input, cut to a tile's height. The rows of one tile all go to one expert.
pub(super) struct RowTiles {
    /// Each tile's expert, first row and number of rows.
    pub table: Handle,
    pub count: usize,
    pub tile: MatmulTile,
}

/// A shard of weights, with its entry in the kernel's table.
struct PlacedShard<'a> {
    buffer: &'a Handle,
    entry: ShardEntry,
}

impl<R: CubeRuntime> Context<R> {
    pub fn dense_row_tiles(&self, rows: usize, tile: MatmulTile) -> RowTiles {
        let expert = 0;
        let entries =
            split_range(rows, tile.rows).flat_map(|rows| [expert, rows.start, rows.len()]);
        RowTiles {
            table: self.table(entries),
            count: rows.div_ceil(tile.rows),
            tile,
        }
    }

    /// Multiplies `x` by several matrices of one type. The results share a buffer, so that one
    /// launch can write them all.
    pub fn matmul(
        &self,
        x: &GpuTensor<R>,
        row_tiles: &RowTiles,
        matrices: &[&Weights],
    ) -> Vec<GpuTensor<R>> {
        let [rows, inputs] = x.dims();
        let first_matrix = matrices[0];
        let mut result_starts = Vec::new();
        let mut shards = Vec::new();
        let mut output_words = 0usize;
        for matrix in matrices {
            assert_eq!(matrix.inputs, inputs);
            assert_eq!(matrix.weight_type, first_matrix.weight_type);
            let start = output_words.next_multiple_of(BINDING_ALIGNMENT);
            shards.extend(matrix.shards.iter().map(|shard| PlacedShard {
                buffer: &shard.buffer,
                entry: ShardEntry {
                    column_tiles: shard.outputs.len().div_ceil(row_tiles.tile.columns),
                    experts: shard.experts.clone(),
                    output_stride: matrix.outputs,
                    columns: shard.outputs.len(),
                    output_start: start + shard.outputs.start,
                },
            }));
            result_starts.push(start);
            output_words = start + rows * matrix.outputs;
        }

        let output = self.scratch(output_words);
        let launch = match row_tiles.tile.tensor_cores {
            Some(_) => Self::launch_matmul::<TensorCoreAccumulator>,
            None => Self::launch_matmul::<ScalarAccumulator>,
        };
        for shards in shards.chunks(MAX_SHARDS) {
            launch(self, x, row_tiles, first_matrix, shards, &output);
        }

        let results = matrices.iter().zip(result_starts).map(|(matrix, start)| {
            let view = slice_words(&output, start, rows * matrix.outputs);
            self.tensor(view, [rows, matrix.outputs])
        });
        results.collect()
    }

    /// Launches the kernel for up to [`MAX_SHARDS`] shards, whose layout is `first_matrix`'s.
    fn launch_matmul<A: Accumulator>(
        &self,
        x: &GpuTensor<R>,
        row_tiles: &RowTiles,
        first_matrix: &Weights,
        shards: &[PlacedShard],
        output: &Handle,
    ) {
        // The workgroups of the first column tile store a fused prologue's result. So every row
        // tile needs such a workgroup, whichever expert it goes to.
        let covers_all_experts = shards[0].entry.experts == (0..first_matrix.expert_count());
        let fused = if row_tiles.tile.fuses_prologue() && covers_all_experts {
            self.take_deferred(x)
        } else {
            None
        };
        let prologue = fused.unwrap_or_else(|| self.identity_prologue(x));

        // A shard that the launch lacks has an entry of zeros, and binds the last real buffer.
        let entries = shards.iter().flat_map(|shard| shard.entry.words());
        let padded_entries = entries.chain(std::iter::repeat(0));
        let shard_table = self.table(padded_entries.take(MAX_SHARDS * SHARD_FIELDS));
        let shard_arg = |index: usize| shards[index.min(shards.len() - 1)].buffer.arg();
        let operands = OperandsLaunch::new(
            shard_arg(0),
            shard_arg(1),
            shard_arg(2),
            shard_arg(3),
            shard_table.arg(),
            row_tiles.table.arg(),
            row_tiles.count,
            first_matrix.row_vectors(),
        );
        let column_tiles: usize = shards.iter().map(|shard| shard.entry.column_tiles).sum();
        launch!(
            self,
            row_tiles.count * column_tiles,
            matmul_kernel::<A>(
                prologue.vector_size(),
                prologue.inputs(),
                operands,
                prologue.residual.arg(),
                prologue.output.arg(),
                output.arg(),
                row_tiles.tile,
                first_matrix.layout()
            )
        );
    }
}

/// A view of `len` words of `buffer`, from `start` on.
fn slice_words(buffer: &Handle, start: usize, len: usize) -> Handle {
    let words_after = buffer.size_in_used() as usize / WORD_BYTES - start - len;
    buffer
        .clone()
        .offset_start((start * WORD_BYTES) as u64)
        .offset_end((words_after * WORD_BYTES) as u64)
}
