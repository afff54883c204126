//! `--quantize`'s 8-bit form on tiles. Its codes lie as tiles load them, so nothing is unpacked.

use super::rows::{BoundedScales, Int8Row};
use super::square::{
    CHUNK_STEPS, Operand, PANELS, SQUARE_ROWS, SquareMatmul, row_sums, split_squares,
};
use crate::cpu::isa::{Isa, with_simd};
use crate::cpu::matmul::accumulate::add_scaled;
use crate::cpu::matmul::rounding::bounded::{CHUNK_RUNS, RUN_LINES};
use crate::cpu::matmul::work_items::WorkItem;

const RUN_STEPS: usize = CHUNK_STEPS / CHUNK_RUNS;

pub fn matmul_bounded(isa: Isa, tiles: &mut dyn SquareMatmul, item: WorkItem<PANELS>) {
    let panels = item.panels();
    let (squares, _) = split_squares(item.spare, 1);
    let square = &mut squares[0];
    let x: &[Int8Row] = bytemuck::cast_slice(item.x);
    let mut prefetcher = item
        .prefetcher
        .in_bursts(CHUNK_RUNS * x.len().div_ceil(SQUARE_ROWS));
    for (x, sums) in x.chunks(SQUARE_ROWS).zip(item.sums.chunks_mut(SQUARE_ROWS)) {
        for run in 0..CHUNK_RUNS {
            prefetcher.burst::<PANELS>();
            // Line 0 of a run has its scales, and the codes follow.
            let runs = panels.map(|panel| &panel[(item.chunk * CHUNK_RUNS + run) * RUN_LINES..]);
            let codes = runs.map(|lines| Operand::unsigned(&lines[1..]));
            let steps = run * RUN_STEPS..(run + 1) * RUN_STEPS;
            tiles.multiply_square(&Int8Row::operands(x, steps, codes), square);
            with_simd!(isa, simd => {
                for (row, (x, sums)) in x.iter().zip(sums.iter_mut()).enumerate() {
                    let x: &BoundedScales = x.scales();
                    for (panel, sum) in sums.iter_mut().enumerate() {
                        let dots = row_sums(simd, square, row, panel) + x.starts[run];
                        add_scaled(simd, dots, &runs[panel][0], x.scales[run], sum);
                    }
                }
            });
        }
    }
}
