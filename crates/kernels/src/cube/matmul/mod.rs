//! The matmul, for dense layers and for experts.
//!
//! There are two families of kernels. Those in `staged` run on every back end, and those in `mma`
//! on NVIDIA's cards. In each, the order of a sum depends only on the number of inputs, so a row has
//! the same bits in any batch.

mod mma;
pub(super) mod operands;
mod staged;
mod tile;

use burn_cubecl::CubeRuntime;
use cubecl::server::Handle;

use self::operands::{MAX_SHARDS, OperandsLaunch, SHARD_FIELDS, ShardEntry};
pub(super) use self::tile::{MatmulSize, MatmulTile};
use super::buffer::{Buffer, GpuTensor};
use super::context::Context;
use super::memory::{BINDING_ALIGNMENT, WORD_BYTES};
use super::norm::MAX_FUSED_ROWS;
use super::prologue::Prologue;
use super::util::split_range;
use super::weight_layout::WeightLayout;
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

/// What one launch multiplies, in either family of kernels.
struct MatmulLaunch<'a, R: CubeRuntime> {
    /// What computes the input, which is usually nothing.
    prologue: Prologue,
    /// What an earlier launch made of the input: its rows in bf16, or their scales for f16.
    prepared: &'a Handle,
    operands: OperandsLaunch<R>,
    layout: WeightLayout,
    workgroups: usize,
    output: &'a Handle,
}

impl<R: CubeRuntime> Context<R> {
    pub fn dense_row_tiles(&self, rows: usize, tile: MatmulTile) -> RowTiles {
        let expert = 0;
        let entries =
            split_range(rows, tile.rows()).flat_map(|rows| [expert, rows.start, rows.len()]);
        RowTiles {
            table: self.table(entries),
            count: rows.div_ceil(tile.rows()),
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
        let tile = row_tiles.tile.narrowed_for(first_matrix.layout.weight_type);
        let mut result_starts = Vec::new();
        let mut shards = Vec::new();
        let mut output_words = 0usize;
        for matrix in matrices {
            assert_eq!(matrix.inputs, inputs);
            assert_eq!(matrix.layout, first_matrix.layout);
            let start = output_words.next_multiple_of(BINDING_ALIGNMENT);
            shards.extend(matrix.shards.iter().map(|shard| PlacedShard {
                buffer: &shard.buffer,
                entry: ShardEntry {
                    column_tiles: shard.outputs.len().div_ceil(tile.columns()),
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
        let prepared = self.prepare_input(x, tile);
        for shards in shards.chunks(MAX_SHARDS) {
            // The workgroups of the first column tile store a fused prologue's result. So every
            // row tile needs such a workgroup, whichever expert it goes to.
            let covers_all_experts = shards[0].entry.experts == (0..first_matrix.expert_count());
            let fuses = tile.fuses_prologue() && rows <= MAX_FUSED_ROWS && covers_all_experts;
            let column_tiles: usize = shards.iter().map(|shard| shard.entry.column_tiles).sum();
            let matmul = MatmulLaunch {
                prologue: match fuses {
                    true => self.take_prologue(x),
                    false => self.identity_prologue(x),
                },
                prepared: &prepared,
                operands: self.operands(shards, row_tiles, first_matrix),
                layout: first_matrix.layout,
                workgroups: row_tiles.count * column_tiles,
                output: &output,
            };
            match tile {
                MatmulTile::Staged(tile) => self.launch_staged(matmul, tile),
                MatmulTile::Mma(tile) => self.launch_mma(matmul, tile),
            }
        }

        let results = matrices.iter().zip(result_starts).map(|(matrix, start)| {
            let view = slice_words(&output, start, rows * matrix.outputs);
            self.tensor(view, [rows, matrix.outputs])
        });
        results.collect()
    }

    /// Makes what the larger tiles on tensor cores need of `x`. The same launch computes `x`, if a
    /// norm or a gate is waiting to.
    fn prepare_input(&self, x: &GpuTensor<R>, tile: MatmulTile) -> Handle {
        match tile {
            _ if tile.fuses_prologue() => self.scratch(0),
            MatmulTile::Staged(tile) if tile.tensor_cores.is_none() => self.scratch(0),
            MatmulTile::Staged(_) => self.row_scales(&self.take_prologue(x)),
            MatmulTile::Mma(_) => self.round_to_bf16(&self.take_prologue(x)),
        }
    }

    /// The arguments for up to [`MAX_SHARDS`] shards, whose layout is `first_matrix`'s.
    fn operands(
        &self,
        shards: &[PlacedShard],
        row_tiles: &RowTiles,
        first_matrix: &Weights,
    ) -> OperandsLaunch<R> {
        // A shard that the launch lacks has an entry of zeros, and binds the last real buffer.
        let entries = shards.iter().flat_map(|shard| shard.entry.words());
        let padded_entries = entries.chain(std::iter::repeat(0));
        let shard_table = self.table(padded_entries.take(MAX_SHARDS * SHARD_FIELDS));
        let shard_arg = |index: usize| shards[index.min(shards.len() - 1)].buffer.arg();
        OperandsLaunch::new(
            shard_arg(0),
            shard_arg(1),
            shard_arg(2),
            shard_arg(3),
            shard_table.arg(),
            row_tiles.table.arg(),
            row_tiles.count,
            first_matrix.row_vectors(),
        )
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
