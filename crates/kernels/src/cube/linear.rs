//! The exact matrix product. An output is the sum, in order, of its chunks of inputs, and each
//! chunk is one chain of fused multiply-adds. Both kernels keep to that, so they agree to the bit.

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;
use cubecl::server::Handle;

use super::context::{Bound, Context, Floats, WORD, launch};
use super::decode::decode;
use super::reductions::at;
use super::weights::{CHUNK, PANEL, Weights, pieces};
use crate::WeightType;

/// The rows of a tile, in each kernel.
pub(super) const FEW: usize = 8;
pub(super) const MANY: usize = 64;
/// In a large tile, a unit has this many rows and as many outputs.
const SIDE: usize = 4;
/// The buffers of weights that one launch takes, and the words that describe each.
const PARTS: usize = 4;
const PART_FIELDS: usize = 6;
/// Where in a buffer a binding may start, in words.
const ALIGNMENT: usize = 128;

/// How rows are cut for the product: each tile's expert, first row and number of rows.
pub(super) struct Tiles {
    pub table: Handle,
    pub count: usize,
    pub height: usize,
}

#[derive(CubeLaunch, CubeType)]
struct Operands {
    x: Array<f32>,
    first: Array<u32>,
    second: Array<u32>,
    third: Array<u32>,
    fourth: Array<u32>,
    parts: Array<u32>,
    tiles: Array<u32>,
    tile_count: usize,
    inputs: usize,
    panel_words: usize,
}

/// One cube's work: a tile times a panel.
#[derive(CubeType)]
struct Work {
    part: usize,
    panel: usize,
    first_row: usize,
    /// Zero if there is nothing to do.
    rows: usize,
    columns: usize,
    output: usize,
    stride: usize,
}

#[cube]
fn locate(operands: &Operands) -> Work {
    let parts = &operands.parts;
    let tile = CUBE_POS % operands.tile_count * 3;
    let mut panel = CUBE_POS / operands.tile_count;
    let mut part = 0usize;
    while part < PARTS - 1 && panel >= at(parts, part * PART_FIELDS) {
        panel -= at(parts, part * PART_FIELDS);
        part += 1;
    }
    let fields = part * PART_FIELDS;
    let panels = at(parts, fields);
    let expert = at(&operands.tiles, tile);
    let is_here =
        panel < panels && expert >= at(parts, fields + 1) && expert < at(parts, fields + 2);
    let first_row = at(&operands.tiles, tile + 1);
    let stride = at(parts, fields + 3);
    Work {
        part,
        panel: ((expert - at(parts, fields + 1)) * panels + panel) * operands.panel_words,
        first_row,
        rows: select(is_here, at(&operands.tiles, tile + 2), 0),
        columns: at(parts, fields + 4) - panel * PANEL,
        output: at(parts, fields + 5) + first_row * stride + panel * PANEL,
        stride,
    }
}

/// One column's weights, for `count` inputs from `first` on.
#[cube]
fn fetch(
    operands: &Operands,
    work: &Work,
    first: usize,
    column: usize,
    #[comptime] count: usize,
    #[comptime] weight_type: WeightType,
) -> Array<f32> {
    let mut weights = Array::<f32>::new(count);
    let row = work.panel + column;
    if work.part == 0 {
        decode(&operands.first, row, first, operands.inputs, &mut weights, count, weight_type);
    } else if work.part == 1 {
        decode(&operands.second, row, first, operands.inputs, &mut weights, count, weight_type);
    } else if work.part == 2 {
        decode(&operands.third, row, first, operands.inputs, &mut weights, count, weight_type);
    } else {
        decode(&operands.fourth, row, first, operands.inputs, &mut weights, count, weight_type);
    }
    weights
}

#[cube]
fn input(operands: &Operands, work: &Work, row: usize, input: usize) -> f32 {
    let mut value = 0.0f32;
    if row < work.rows && input < operands.inputs {
        value = operands.x[(work.first_row + row) * operands.inputs + input];
    }
    value
}

#[cube]
fn store(
    operands: &Operands,
    work: &Work,
    output: &mut Array<f32>,
    row: usize,
    column: usize,
    sum: f32,
) {
    if row < work.rows && column < work.columns {
        let bias = fetch(
            operands,
            work,
            operands.panel_words / PANEL - 1,
            column,
            1usize,
            WeightType::F32,
        );
        output[work.output + row * work.stride + column] = sum + bias[0];
    }
}

/// Bound by memory, so each of a column's units reads another chunk, and then sums another row.
#[cube(launch)]
fn few_rows(operands: &Operands, output: &mut Array<f32>, #[comptime] weight_type: WeightType) {
    let work = locate(operands);
    if work.rows == 0 {
        terminate!();
    }

    let unit = UNIT_POS as usize;
    let lane = unit / PANEL;
    let column = unit % PANEL;
    let chunks = operands.inputs.div_ceil(CHUNK);
    let mut values = SharedMemory::<f32>::new(comptime!(FEW * FEW * CHUNK));
    let mut partial = SharedMemory::<f32>::new(comptime!(FEW * FEW * PANEL));
    let mut sum = 0.0f32;
    for first in range_stepped(0usize, chunks, FEW) {
        for row in 0..work.rows {
            values[row * FEW * CHUNK + unit] = input(operands, &work, row, first * CHUNK + unit);
        }
        sync_cube();
        if first + lane < chunks {
            let weights =
                fetch(operands, &work, (first + lane) * CHUNK, column, CHUNK, weight_type);
            for row in 0..work.rows {
                let mut chain = 0.0f32;
                #[unroll]
                for within in 0..CHUNK {
                    chain =
                        fma(values[(row * FEW + lane) * CHUNK + within], weights[within], chain);
                }
                partial[(row * FEW + lane) * PANEL + column] = chain;
            }
        }
        sync_cube();
        for other in 0..FEW {
            if lane < work.rows && first + other < chunks {
                sum += partial[(lane * FEW + other) * PANEL + column];
            }
        }
    }
    store(operands, &work, output, lane, column, sum);
}

#[cube(launch)]
fn many_rows(operands: &Operands, output: &mut Array<f32>, #[comptime] weight_type: WeightType) {
    let work = locate(operands);
    if work.rows == 0 {
        terminate!();
    }

    let lanes = comptime!(MANY / SIDE / SIDE);
    let share = comptime!(CHUNK / lanes);
    let unit = UNIT_POS as usize;
    let lane = unit / PANEL;
    let column = unit % PANEL;
    let own_row = unit / (PANEL / SIDE) * SIDE;
    let own_column = unit % (PANEL / SIDE) * SIDE;
    // An odd stride spreads the rows over the banks.
    let stride = comptime!(CHUNK + 1);
    let mut values = SharedMemory::<f32>::new(comptime!(MANY * stride));
    let mut weights = SharedMemory::<f32>::new(comptime!(CHUNK * PANEL));
    let tile = comptime!(SIDE * SIDE);
    let mut sums = Array::<f32>::new(tile);
    let mut chains = Array::<f32>::new(tile);
    #[unroll]
    for index in 0..tile {
        sums[index] = 0.0;
    }
    for chunk in 0..operands.inputs.div_ceil(CHUNK) {
        for row in range_stepped(lane, MANY, lanes) {
            values[row * stride + column] = input(operands, &work, row, chunk * CHUNK + column);
        }
        let own = fetch(operands, &work, chunk * CHUNK + lane * share, column, share, weight_type);
        #[unroll]
        for within in 0..share {
            weights[(lane * share + within) * PANEL + column] = own[within];
        }
        sync_cube();
        #[unroll]
        for index in 0..tile {
            chains[index] = 0.0;
        }
        for within in 0..CHUNK {
            #[unroll]
            for index in 0..tile {
                let value = values[(own_row + index / SIDE) * stride + within];
                chains[index] =
                    fma(value, weights[within * PANEL + own_column + index % SIDE], chains[index]);
            }
        }
        #[unroll]
        for index in 0..tile {
            sums[index] += chains[index];
        }
        sync_cube();
    }
    #[unroll]
    for index in 0..tile {
        store(
            operands,
            &work,
            output,
            own_row + index / SIDE,
            own_column + index % SIDE,
            sums[index],
        );
    }
}

impl Tiles {
    /// The height of the tiles, where each matrix gets about this many rows.
    pub fn height(rows: usize) -> usize {
        if rows > 3 * FEW { MANY } else { FEW }
    }
}

impl<R: CubeRuntime> Context<R> {
    pub fn dense_tiles(&self, rows: usize) -> Tiles {
        let height = Tiles::height(rows);
        let table = self.table(pieces(rows, height).flat_map(|rows| [0, rows.start, rows.len()]));
        Tiles { table, count: rows.div_ceil(height), height }
    }

    /// Multiplies `x` by matrices of one precision. The results share a buffer, so that one launch
    /// can write them all.
    pub fn multiply(&self, x: &Floats<R>, tiles: &Tiles, matrices: &[&Weights]) -> Vec<Floats<R>> {
        let ([rows, inputs], weight_type) = (x.dims(), matrices[0].weight_type);
        let (mut starts, mut parts, mut end) = (Vec::new(), Vec::new(), 0usize);
        for weights in matrices {
            assert_eq!((weights.inputs, weights.weight_type), (inputs, weight_type));
            let start = end.next_multiple_of(ALIGNMENT);
            parts.extend(weights.parts.iter().map(|part| {
                let (experts, columns) = (&part.experts, part.outputs.len());
                let fields: [usize; PART_FIELDS] = [
                    columns.div_ceil(PANEL),
                    experts.start,
                    experts.end,
                    weights.outputs,
                    columns,
                    start + part.outputs.start,
                ];
                (&part.words, fields)
            }));
            starts.push(start);
            end = start + rows * weights.outputs;
        }
        let output = self.empty(end);
        for parts in parts.chunks(PARTS) {
            let fields = parts.iter().flat_map(|(_, fields)| *fields).chain(std::iter::repeat(0));
            let words = |part: usize| parts[part.min(parts.len() - 1)].0.arg();
            let operands = OperandsLaunch::new(
                x.arg(),
                words(0),
                words(1),
                words(2),
                words(3),
                self.table(fields.take(PARTS * PART_FIELDS)).arg(),
                tiles.table.arg(),
                tiles.count,
                inputs,
                matrices[0].panel_words(),
            );
            let cubes = tiles.count * parts.iter().map(|(_, fields)| fields[0]).sum::<usize>();
            match tiles.height {
                FEW => {
                    launch!(self, few_rows, cubes, FEW * PANEL, operands, output.arg(), weight_type)
                }
                _ => launch!(
                    self,
                    many_rows,
                    cubes,
                    MANY * PANEL / SIDE / SIDE,
                    operands,
                    output.arg(),
                    weight_type
                ),
            }
        }
        let results = matrices.iter().zip(starts).map(|(weights, start)| {
            let after = end - start - rows * weights.outputs;
            let own = output
                .clone()
                .offset_start((start * WORD) as u64)
                .offset_end((after * WORD) as u64);
            self.floats(own, [rows, weights.outputs])
        });
        results.collect()
    }
}
