//! The 8-bit form of `--quantize` on tiles. Its codes lie as tiles load them, so nothing is unpacked.

use super::PANELS;
use super::rows::{BoundedScales, ByteRow, CHUNK_STEPS, SQUARE_ROWS, byte_operands};
use super::square::{Multiplier, Operand, split_squares, sums_of};
use crate::cpu::isa::tiles::Sign;
use crate::cpu::isa::{Isa, with_simd};
use crate::cpu::product::bounded::{RUN_LINES, RUNS};
use crate::cpu::product::int16::add_scaled;
use crate::cpu::product::pieces::Piece;

pub(super) fn multiply(isa: Isa, tiles: &mut dyn Multiplier, piece: Piece<PANELS>) {
    const RUN_STEPS: usize = CHUNK_STEPS / RUNS;
    let panels = piece.panels();
    let square = &mut split_squares(piece.spare, 1).0[0];
    let x: &[ByteRow] = bytemuck::cast_slice(piece.x);
    let mut ahead = piece.ahead.in_bursts(RUNS * x.len().div_ceil(SQUARE_ROWS));
    for (x, sums) in x
        .chunks(SQUARE_ROWS)
        .zip(piece.sums.chunks_mut(SQUARE_ROWS))
    {
        for run in 0..RUNS {
            ahead.burst::<PANELS>();
            let runs = panels.map(|panel| &panel[(piece.chunk * RUNS + run) * RUN_LINES..]);
            let weights = runs.map(|lines| Operand {
                lines: &lines[1..],
                sign: Sign::Unsigned,
            });
            tiles.multiply(
                &byte_operands(x, run * RUN_STEPS, RUN_STEPS, weights),
                square,
            );
            with_simd!(isa, simd => for (row, (x, sums)) in x.iter().zip(sums.iter_mut()).enumerate() {
                let x: &BoundedScales = x.scales();
                for (panel, sum) in sums.iter_mut().enumerate() {
                    let dots = sums_of(simd, square, row, panel) + x.starts[run];
                    add_scaled(simd, dots, &runs[panel][0], x.scales[run], sum);
                }
            });
        }
    }
}
