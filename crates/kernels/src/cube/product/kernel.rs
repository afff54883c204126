//! A cube takes a tile through the inputs in stages. While it multiplies one stage in shared memory,
//! the next is on its way into registers.

use cubecl::prelude::*;

use super::sums::Sums;
use super::tile::Tile;
use crate::cube::decode::{Sections, decode, fetch};
use crate::cube::input::{NORM, NORM_LANES, NORM_ROWS, Source};
use crate::cube::team::{Team, UNITS};
use crate::cube::values::{Quad, at};
use crate::cube::weights::{PANEL, row_start};
use crate::quantized::BLOCK;

/// The buffers of weights that one launch takes.
pub(super) const PARTS: usize = 4;

// What describes each.
const STRIPS: usize = 0;
const FIRST_EXPERT: usize = 1;
const END_EXPERT: usize = 2;
const STRIDE: usize = 3;
const COLUMNS: usize = 4;
const OUTPUT: usize = 5;
pub(super) const PART_FIELDS: usize = 6;

#[derive(CubeLaunch, CubeType)]
pub(super) struct Operands {
    first: Array<Quad<u32>>,
    second: Array<Quad<u32>>,
    third: Array<Quad<u32>>,
    fourth: Array<Quad<u32>>,
    parts: Array<u32>,
    /// Each band's expert, first row and number of rows.
    bands: Array<u32>,
    band_count: usize,
    row_quads: usize,
}

/// One cube's work, where a band of rows meets a strip of outputs.
#[derive(CubeType)]
pub(super) struct Target {
    part: usize,
    /// The strip's first row of weights, within the part.
    weights: usize,
    first_row: usize,
    /// Zero if there is nothing to do.
    rows: usize,
    columns: usize,
    output: usize,
    stride: usize,
    biases: SharedMemory<f32>,
}

#[cube]
impl Target {
    fn locate(operands: &Operands, #[comptime] tile: Tile) -> Target {
        let parts = &operands.parts;
        let band = CUBE_POS % operands.band_count * 3;
        let mut strip = CUBE_POS / operands.band_count;
        let mut part = 0usize;
        while part < PARTS - 1 && strip >= at(parts, part * PART_FIELDS + STRIPS) {
            strip -= at(parts, part * PART_FIELDS + STRIPS);
            part += 1;
        }
        let fields = part * PART_FIELDS;
        let expert = at(&operands.bands, band);
        let first_expert = at(parts, fields + FIRST_EXPERT);
        let is_here = strip < at(parts, fields + STRIPS)
            && expert >= first_expert
            && expert < at(parts, fields + END_EXPERT);
        let first_row = at(&operands.bands, band + 1);
        let stride = at(parts, fields + STRIDE);
        let columns = at(parts, fields + COLUMNS);
        let first_column = strip * tile.columns;
        Target {
            part,
            weights: (expert - first_expert) * columns.div_ceil(PANEL) * PANEL + first_column,
            first_row,
            rows: select(is_here, at(&operands.bands, band + 2), 0),
            columns: columns - first_column,
            output: at(parts, fields + OUTPUT) + first_row * stride + first_column,
            stride,
            biases: SharedMemory::<f32>::new(tile.columns),
        }
    }

    pub fn store(&self, output: &mut Array<f32>, row: usize, column: usize, sum: f32) {
        if row < self.rows && column < self.columns {
            output[self.output + row * self.stride + column] = sum + self.biases[column];
        }
    }
}

#[cube]
impl Operands {
    fn fetch(
        &self,
        part: usize,
        row: usize,
        block: usize,
        blocks: usize,
        stored: &mut Array<Quad<u32>>,
        #[comptime] sections: Sections,
    ) {
        if part == 0 {
            fetch(&self.first, row, block, blocks, stored, sections);
        } else if part == 1 {
            fetch(&self.second, row, block, blocks, stored, sections);
        } else if part == 2 {
            fetch(&self.third, row, block, blocks, stored, sections);
        } else {
            fetch(&self.fourth, row, block, blocks, stored, sections);
        }
    }

    fn bias(&self, part: usize, row: usize) -> f32 {
        let place = row + (self.row_quads - 1) * PANEL;
        let quad = if part == 0 {
            self.first[place]
        } else if part == 1 {
            self.second[place]
        } else if part == 2 {
            self.third[place]
        } else {
            self.fourth[place]
        };
        f32::reinterpret(quad[0])
    }
}

#[cube(launch)]
pub(super) fn product<S: Sums, N: Size>(
    source: &Source<N>,
    operands: &Operands,
    sum: &mut Array<Vector<f32, N>>,
    made: &mut Array<Vector<f32, N>>,
    output: &mut Array<f32>,
    #[comptime] tile: Tile,
    #[comptime] sections: Sections,
) {
    let mut target = Target::locate(operands, tile);
    if target.rows == 0 {
        terminate!();
    }
    let unit = UNIT_POS as usize;
    let mut team = Team::new(tile.plane);
    let mut scales = SharedMemory::<f32>::new(NORM_ROWS);
    if comptime!(tile.makes_input()) {
        if source.kind >= NORM {
            let row = unit / NORM_LANES;
            let scale = source.scale(target.first_row + row, row < target.rows, &mut team);
            if unit.is_multiple_of(NORM_LANES) {
                scales[row] = scale;
            }
            sync_cube();
        }
    }

    // A unit stages one block of one column, and a few vectors of the rows.
    let blocks = source.width.div_ceil(BLOCK);
    let stage_blocks = comptime!(tile.depth / BLOCK);
    let column = unit % tile.columns;
    let own_block = unit / tile.columns;
    let has_weights = own_block < stage_blocks && column < target.columns;
    let own_row = row_start(target.weights + column, operands.row_quads);
    if has_weights && own_block == 0 {
        target.biases[column] = operands.bias(target.part, own_row);
    }
    let row_quads = comptime!(tile.depth / 4);
    let share = comptime!((tile.rows * row_quads).div_ceil(UNITS));
    // With a few rows, the first units multiply, so the last ones read.
    let first_item = UNITS - 1 - unit;
    let quad = first_item % row_quads;

    let stride = comptime!(tile.stride());
    let mut staged_x = SharedMemory::<Quad<S::Value>>::new_aligned(
        comptime!(tile.staged_rows() * stride),
        32usize,
    );
    let mut staged_weights =
        SharedMemory::<Quad<S::Value>>::new_aligned(comptime!(tile.columns * stride), 32usize);
    let mut stored = Array::<Quad<u32>>::new(comptime!(sections.block_quads()));
    let mut x = Array::<Quad<f32>>::new(share);
    let mut sums = S::zeros(tile);
    let mut staged_blocks = 0usize;
    for first in range_stepped(0usize, blocks + stage_blocks, stage_blocks) {
        let block = first + own_block;
        let loads = has_weights && block < blocks;
        if loads {
            operands.fetch(target.part, own_row, block, blocks, &mut stored, sections);
        }
        #[unroll]
        for index in 0..share {
            let row = (first_item + index * UNITS) / row_quads;
            if row < target.rows {
                let input = first * BLOCK + 4 * quad;
                if comptime!(tile.makes_input()) {
                    let keeps = CUBE_POS < operands.band_count;
                    x[index] =
                        source.make(target.first_row + row, input, scales[row], keeps, sum, made);
                } else {
                    x[index] = source.plain(target.first_row + row, input);
                }
            }
        }

        S::add(
            &mut sums,
            &staged_x,
            &staged_weights,
            target.rows,
            staged_blocks,
            tile,
        );
        sync_cube();

        if loads {
            let weights = decode(&stored, block, sections);
            #[unroll]
            for step in 0..comptime!(BLOCK / 4) {
                let mut four = Quad::<f32>::new(0.0);
                #[unroll]
                for index in 0..4usize {
                    four[index] = weights[comptime!(4 * step + index)];
                }
                staged_weights[column * stride + own_block * comptime!(BLOCK / 4) + step] =
                    Quad::<S::Value>::cast_from(four);
            }
        }
        #[unroll]
        for index in 0..share {
            let row = (first_item + index * UNITS) / row_quads;
            if row < target.rows {
                staged_x[row * stride + quad] = Quad::<S::Value>::cast_from(x[index]);
            }
        }
        staged_blocks = usize::min(blocks - usize::min(first, blocks), stage_blocks);
        sync_cube();
    }
    S::write(&mut sums, &target, output, &mut team, tile);
}
