//! Weights with a float scale for each block, on tiles.
//!
//! A tile's step has two blocks, whose dot products must stay apart. So each block's codes are
//! multiplied beside zeros that stand in for the other's.

use bytemuck::{Pod, Zeroable};

use super::planes::scaled_planes;
use super::rows::{BlockScales, Int8Row};
use super::square::{
    CHUNK_STEPS, Operand, PANELS, SQUARE_ROWS, SquareMatmul, row_sums, split_squares,
};
use crate::Quantized;
use crate::cpu::isa::{Isa, Line, with_simd};
use crate::cpu::matmul::accumulate::{add_block_dots, add_block_offsets};
use crate::cpu::matmul::codes::CodeReader;
use crate::cpu::matmul::layout::BlockLines;
use crate::cpu::matmul::scales::scale_and_offset;
use crate::cpu::matmul::tile::CHUNK_BLOCKS;
use crate::cpu::matmul::work_items::WorkItem;
use crate::quantized::STEPS;

/// One panel's chunk.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct UnpackedChunk {
    steps: [BlockPair; CHUNK_STEPS],
    scales: [Line; CHUNK_BLOCKS],
    offsets: [Line; CHUNK_BLOCKS],
}

/// The codes of one step. The first two fields make one tile, and the last two make the other.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct BlockPair {
    even: [Line; STEPS],
    zeros: [Line; STEPS],
    odd: [Line; STEPS],
}

pub fn matmul_block_quant(
    isa: Isa,
    tiles: &mut dyn SquareMatmul,
    form: Quantized,
    item: WorkItem<PANELS>,
) {
    let panels = item.panels();
    let blocks = item.blocks.len();
    // Each step gets a square of its own.
    let (squares, spare) = split_squares(item.spare, blocks.div_ceil(2));
    let unpacked_lines = PANELS * size_of::<UnpackedChunk>() / size_of::<Line>();
    let chunks: &mut [UnpackedChunk] = bytemuck::cast_slice_mut(&mut spare[..unpacked_lines]);
    for (panel, chunk) in panels.iter().zip(chunks.iter_mut()) {
        unpack(isa, form, panel, item.blocks, chunk);
    }

    let has_offsets = !form.scales.is_centred();
    let x: &[Int8Row] = bytemuck::cast_slice(item.x);
    let mut prefetcher = item.prefetcher.in_bursts(x.len().div_ceil(SQUARE_ROWS));
    for (x, sums) in x.chunks(SQUARE_ROWS).zip(item.sums.chunks_mut(SQUARE_ROWS)) {
        prefetcher.burst::<PANELS>();
        for (panel, chunk) in chunks.iter().enumerate() {
            for (step, (pair, square)) in chunk.steps.iter().zip(squares.iter_mut()).enumerate() {
                let lines: &[Line] = bytemuck::cast_slice(std::slice::from_ref(pair));
                let two_tiles = [lines, &lines[STEPS..]];
                let weights = if has_offsets {
                    two_tiles.map(Operand::unsigned)
                } else {
                    two_tiles.map(Operand::signed)
                };
                tiles.multiply_square(&Int8Row::operands(x, step..step + 1, weights), square);
            }
            with_simd!(isa, simd => {
                for (row, (x, sums)) in x.iter().zip(sums.iter_mut()).enumerate() {
                    let x: &BlockScales = x.scales();
                    let mut sum = simd.floats(sums[panel].0);
                    for block in 0..blocks.min(CHUNK_BLOCKS) {
                        if has_offsets {
                            let offsets = simd.floats(chunk.offsets[block].0);
                            sum = add_block_offsets(simd, offsets, x.sums[block], sum);
                        }
                        let dots = row_sums(simd, &squares[block / 2], row, block % 2);
                        let scales = simd.floats(chunk.scales[block].0);
                        sum = add_block_dots(dots, x.scales[block], scales, sum);
                    }
                    sums[panel].0 = sum.to_array();
                }
            });
        }
    }
}

/// Unpacks a panel's chunk. Codes with offsets stay unsigned, and the others become signed.
fn unpack(
    isa: Isa,
    form: Quantized,
    panel: &[Line],
    blocks: &[BlockLines],
    chunk: &mut UnpackedChunk,
) {
    let reader = CodeReader::new(form);
    with_simd!(isa, simd => {
        for (index, &block) in blocks.iter().enumerate() {
            let pair = &mut chunk.steps[index / 2];
            pair.zeros = Default::default();
            let lines = if index % 2 == 0 { &mut pair.even } else { &mut pair.odd };
            for (line, codes) in lines.iter_mut().zip(reader.read_block(simd, panel, block)) {
                *line = if form.scales.is_centred() {
                    let ones = simd.splat_word(1);
                    let [signed_codes, _] = scaled_planes(simd, codes, reader.zero_code, ones);
                    signed_codes
                } else {
                    codes.to_line()
                };
            }
            let scaling = scale_and_offset(simd, form, panel, block, index, 0);
            chunk.scales[index].0 = scaling.scale.to_array();
            chunk.offsets[index].0 = scaling.offset.to_array();
        }
    });
}
