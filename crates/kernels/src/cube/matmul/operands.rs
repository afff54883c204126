//! The weights and tables of one matmul launch, and how a workgroup finds its tile in them.

use std::ops::Range;

use cubecl::prelude::*;

use crate::cube::dequantize::load_block;
use crate::cube::math::{Vec4, read_usize};
use crate::cube::weight_layout::{BIAS_WORD, F16_SCALE_WORD, PANEL, WeightLayout};

/// How many shards of weights one launch can bind.
pub(super) const MAX_SHARDS: usize = 4;

/// A shard's entry in the table of shards.
pub(super) struct ShardEntry {
    /// How many tiles cover its outputs.
    pub column_tiles: usize,
    pub experts: Range<usize>,
    /// The width of the whole result that the shard computes some columns of.
    pub output_stride: usize,
    pub columns: usize,
    /// Where the shard's first result goes in the output buffer.
    pub output_start: usize,
}

// The words of a `ShardEntry`.
const SHARD_COLUMN_TILES: usize = 0;
const SHARD_FIRST_EXPERT: usize = 1;
const SHARD_END_EXPERT: usize = 2;
const SHARD_OUTPUT_STRIDE: usize = 3;
const SHARD_COLUMNS: usize = 4;
const SHARD_OUTPUT_START: usize = 5;
pub(super) const SHARD_FIELDS: usize = 6;

impl ShardEntry {
    pub fn words(&self) -> [usize; SHARD_FIELDS] {
        [
            self.column_tiles,
            self.experts.start,
            self.experts.end,
            self.output_stride,
            self.columns,
            self.output_start,
        ]
    }
}

// The words of an entry in the table of row tiles. An entry with no rows is skipped.
pub(in crate::cube) const ROW_TILE_EXPERT: usize = 0;
pub(in crate::cube) const ROW_TILE_FIRST_ROW: usize = 1;
pub(in crate::cube) const ROW_TILE_ROWS: usize = 2;
pub(in crate::cube) const ROW_TILE_FIELDS: usize = 3;

/// A kernel cannot index its bindings, so each shard has a field of its own.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Operands {
    shard_0: Array<Vec4<u32>>,
    shard_1: Array<Vec4<u32>>,
    shard_2: Array<Vec4<u32>>,
    shard_3: Array<Vec4<u32>>,
    shard_table: Array<u32>,
    row_tiles: Array<u32>,
    pub row_tile_count: usize,
    /// The vectors of one row of weights.
    pub row_vectors: usize,
}

#[cube]
impl Operands {
    pub fn load_block(
        &self,
        shard: usize,
        row_start: usize,
        block: usize,
        blocks: usize,
        loaded: &mut Array<Vec4<u32>>,
        #[comptime] layout: WeightLayout,
    ) {
        if shard == 0 {
            load_block(&self.shard_0, row_start, block, blocks, loaded, layout);
        } else if shard == 1 {
            load_block(&self.shard_1, row_start, block, blocks, loaded, layout);
        } else if shard == 2 {
            load_block(&self.shard_2, row_start, block, blocks, loaded, layout);
        } else {
            load_block(&self.shard_3, row_start, block, blocks, loaded, layout);
        }
    }

    /// The vector at `offset` from each of `count` starts. They must all exist.
    pub fn gather(
        &self,
        shard: usize,
        starts: &Array<usize>,
        offset: usize,
        #[comptime] count: usize,
    ) -> Array<Vec4<u32>> {
        let mut vectors = Array::<Vec4<u32>>::new(count);
        if shard == 0 {
            gather(&self.shard_0, starts, offset, &mut vectors, count);
        } else if shard == 1 {
            gather(&self.shard_1, starts, offset, &mut vectors, count);
        } else if shard == 2 {
            gather(&self.shard_2, starts, offset, &mut vectors, count);
        } else {
            gather(&self.shard_3, starts, offset, &mut vectors, count);
        }
        vectors
    }

    pub fn bias(&self, shard: usize, row_start: usize) -> f32 {
        let vector = self.last_vector(shard, row_start);
        f32::reinterpret(vector[BIAS_WORD])
    }

    pub fn f16_scale(&self, shard: usize, row_start: usize) -> f32 {
        let vector = self.last_vector(shard, row_start);
        f32::reinterpret(vector[F16_SCALE_WORD])
    }

    fn last_vector(&self, shard: usize, row_start: usize) -> Vec4<u32> {
        let mut starts = Array::<usize>::new(1usize);
        starts[0] = row_start;
        let vectors = self.gather(shard, &starts, (self.row_vectors - 1) * PANEL, 1usize);
        vectors[0]
    }
}

#[cube]
fn gather(
    shard: &Array<Vec4<u32>>,
    starts: &Array<usize>,
    offset: usize,
    vectors: &mut Array<Vec4<u32>>,
    #[comptime] count: usize,
) {
    #[unroll]
    for index in 0..count {
        vectors[index] = shard.read_unchecked(starts[index] + offset);
    }
}

/// The results that one workgroup computes: one tile of rows by one tile of a shard's columns.
#[derive(CubeType)]
pub(super) struct OutputTile {
    pub shard: usize,
    /// The row of weights, within the shard, that gives the tile's first column.
    pub first_weight_row: usize,
    pub first_row: usize,
    /// Zero if the workgroup has nothing to do.
    pub rows: usize,
    /// How many columns the shard has from the tile's first on.
    pub columns: usize,
    output_start: usize,
    output_stride: usize,
    pub biases: SharedMemory<f32>,
}

#[cube]
impl OutputTile {
    /// Workgroups go through the row tiles first, then the column tiles, and then the shards.
    pub fn locate(operands: &Operands, #[comptime] tile_columns: usize) -> OutputTile {
        let shards = &operands.shard_table;
        let row_tile = CUBE_POS % operands.row_tile_count * ROW_TILE_FIELDS;
        let mut column_tile = CUBE_POS / operands.row_tile_count;
        let mut shard = 0usize;
        while shard < MAX_SHARDS - 1
            && column_tile >= read_usize(shards, shard * SHARD_FIELDS + SHARD_COLUMN_TILES)
        {
            column_tile -= read_usize(shards, shard * SHARD_FIELDS + SHARD_COLUMN_TILES);
            shard += 1;
        }
        let entry = shard * SHARD_FIELDS;
        let expert = read_usize(&operands.row_tiles, row_tile + ROW_TILE_EXPERT);
        let first_expert = read_usize(shards, entry + SHARD_FIRST_EXPERT);
        let is_in_shard = column_tile < read_usize(shards, entry + SHARD_COLUMN_TILES)
            && expert >= first_expert
            && expert < read_usize(shards, entry + SHARD_END_EXPERT);
        let first_row = read_usize(&operands.row_tiles, row_tile + ROW_TILE_FIRST_ROW);
        let output_stride = read_usize(shards, entry + SHARD_OUTPUT_STRIDE);
        let shard_columns = read_usize(shards, entry + SHARD_COLUMNS);
        let first_column = column_tile * tile_columns;
        let expert_start = (expert - first_expert) * shard_columns.div_ceil(PANEL) * PANEL;
        let rows = read_usize(&operands.row_tiles, row_tile + ROW_TILE_ROWS);
        let shard_start = read_usize(shards, entry + SHARD_OUTPUT_START);
        OutputTile {
            shard,
            first_weight_row: expert_start + first_column,
            first_row,
            rows: select(is_in_shard, rows, 0),
            columns: shard_columns - first_column,
            output_start: shard_start + first_row * output_stride + first_column,
            output_stride,
            biases: SharedMemory::<f32>::new(tile_columns),
        }
    }

    /// Adds the bias and writes one result, unless it lies outside the matrix.
    pub fn store(&self, output: &mut Array<f32>, row: usize, column: usize, sum: f32) {
        if row < self.rows && column < self.columns {
            let index = self.output_start + row * self.output_stride + column;
            output[index] = sum + self.biases[column];
        }
    }
}
