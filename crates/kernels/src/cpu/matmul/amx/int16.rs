//! int16 on tiles: four matmuls of byte planes make one of 16 bits.

use super::planes::{WeightPlanes, byte_planes};
use super::rows::Int16Row;
use super::square::{PANELS, STEP_INPUTS, SquareMatmul, split_squares};
use crate::cpu::isa::tiles::TILE_ROWS;
use crate::cpu::isa::{Isa, Line, with_simd};
use crate::cpu::matmul::accumulate::add_scaled;
use crate::cpu::matmul::rounding::int16::{CHUNK_WORDS, chunk_words};
use crate::cpu::matmul::work_items::WorkItem;

pub fn matmul_int16(isa: Isa, tiles: &mut dyn SquareMatmul, item: WorkItem<PANELS>) {
    let words = chunk_words(item.depth);
    let chunks = item
        .panels()
        .map(|panel| &panel[item.chunk * CHUNK_WORDS..][..words]);
    let steps = item.depth.div_ceil(STEP_INPUTS);
    let (squares, spare) = split_squares(item.spare, 1);
    let square = &mut squares[0];
    let planes = WeightPlanes::in_spare(spare);
    for (chunk, planes) in chunks.iter().zip(planes.iter_mut()) {
        unpack(isa, &chunk[1..], steps, planes);
    }

    let x: &[Int16Row] = bytemuck::cast_slice(item.x);
    let mut prefetcher = item.prefetcher.in_bursts(x.len() / TILE_ROWS);
    for (x, sums) in x.chunks(TILE_ROWS).zip(item.sums.chunks_mut(TILE_ROWS)) {
        prefetcher.burst::<PANELS>();
        for panel in 0..PANELS {
            let operands = Int16Row::operands(x, steps, planes[panel].operands());
            tiles.multiply_square(&operands, square);
            let [[low_low, low_high], [high_low, high_high]] = &*square;
            let weight_scales = &chunks[panel][0];
            with_simd!(isa, simd => {
                for (row, (x, sums)) in x.iter().zip(sums.iter_mut()).enumerate() {
                    let high = simd.line(&high_high[row]);
                    let middle = simd.line(&low_high[row]) + simd.line(&high_low[row]);
                    let dots = (high << 16) + (middle << 8) + simd.line(&low_low[row]);
                    add_scaled(simd, dots, weight_scales, x.scale(), &mut sums[panel]);
                }
            });
        }
    }
}

/// Splits the first `steps` steps of a chunk's `words` into planes.
fn unpack(isa: Isa, words: &[Line], steps: usize, planes: &mut WeightPlanes) {
    with_simd!(isa, simd => {
        for line in 0..steps * TILE_ROWS {
            // A step has 32 words. As in the rows, each of the first 16 pairs with one of the rest.
            let step = line / TILE_ROWS;
            let first = step * 2 * TILE_ROWS + line % TILE_ROWS;
            let second = words.get(first + TILE_ROWS).copied().unwrap_or_default();
            let [low, high] = byte_planes(simd.line(&words[first]), simd.line(&second));
            planes.low[line] = low;
            planes.high[line] = high;
        }
    });
}
