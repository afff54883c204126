//! int16 on tiles: four matmuls of byte planes make one of 16 bits.

use super::PANELS;
use super::rows::{CHUNK_STEPS, Int16Row};
use super::square::{Multiplier, Operand, Operands, STEP_INPUTS, split_squares};
use super::unpack::byte_planes;
use crate::cpu::isa::tiles::{Sign, TILE_ROWS};
use crate::cpu::isa::{Isa, Line, with_simd};
use crate::cpu::product::int16::{CHUNK_WORDS, add_scaled, chunk_words};
use crate::cpu::product::pieces::Piece;

const PLANE_LINES: usize = CHUNK_STEPS * TILE_ROWS;

pub(super) fn multiply(isa: Isa, tiles: &mut dyn Multiplier, piece: Piece<PANELS>) {
    let panels = piece
        .panels()
        .map(|panel| &panel[piece.chunk * CHUNK_WORDS..]);
    let panels = panels.map(|panel| &panel[..chunk_words(piece.depth)]);
    let steps = piece.depth.div_ceil(STEP_INPUTS);
    let (squares, planes) = split_squares(piece.spare, 1);
    let square = &mut squares[0];
    let planes = planes
        .as_chunks_mut::<PLANE_LINES>()
        .0
        .as_chunks_mut::<2>()
        .0;
    with_simd!(isa, simd => for (panel, [low, high]) in panels.iter().zip(planes.iter_mut()) {
        for line in 0..steps * TILE_ROWS {
            // As in a row, a step has 32 words, of which the first 16 pair with the others.
            let first = 1 + line / TILE_ROWS * 2 * TILE_ROWS + line % TILE_ROWS;
            let second = panel.get(first + TILE_ROWS).copied().unwrap_or_default();
            [low[line], high[line]] = byte_planes(simd.line(&panel[first]), simd.line(&second));
        }
    });

    let x: &[Int16Row] = bytemuck::cast_slice(piece.x);
    let mut ahead = piece.ahead.in_bursts(x.len() / TILE_ROWS);
    for (x, sums) in x.chunks(TILE_ROWS).zip(piece.sums.chunks_mut(TILE_ROWS)) {
        ahead.burst::<PANELS>();
        let lines: &[Line] = bytemuck::cast_slice(x);
        for (index, (panel, [low, high])) in panels.iter().zip(planes.iter()).enumerate() {
            let operands = Operands {
                first_rows: Operand {
                    lines,
                    sign: Sign::Unsigned,
                },
                second_rows: Some(Operand {
                    lines: &lines[CHUNK_STEPS..],
                    sign: Sign::Signed,
                }),
                row_stride: size_of::<Int16Row>() / size_of::<Line>(),
                weights: [
                    Operand {
                        lines: low,
                        sign: Sign::Unsigned,
                    },
                    Operand {
                        lines: high,
                        sign: Sign::Signed,
                    },
                ],
                steps,
            };
            tiles.multiply(&operands, square);
            let [[low_low, low_high], [high_low, high_high]] = &*square;
            with_simd!(isa, simd => for (row, (x, sums)) in x.iter().zip(sums.iter_mut()).enumerate() {
                let middle = simd.line(&low_high[row]) + simd.line(&high_low[row]);
                let dots = (simd.line(&high_high[row]) << 16) + (middle << 8) + simd.line(&low_low[row]);
                add_scaled(simd, dots, &panel[0], x.scale.0[0], &mut sums[index]);
            });
        }
    }
}
