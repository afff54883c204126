//! The K-quants on tiles. A code times its integer scale fits in 16 bits, so two planes sum a whole
//! chunk. In the 4-bit form of `--quantize` it fits in 8, and one plane does.

use super::PANELS;
use super::rows::{ByteRow, CHUNK_STEPS, SQUARE_ROWS, byte_operands};
use super::square::{Multiplier, Operand, Square, split_squares, sums_of};
use super::unpack::scaled_planes;
use crate::Quantized;
use crate::cpu::isa::tiles::{Sign, TILE_ROWS};
use crate::cpu::isa::{Dot, Isa, Line, Simd, Words, with_dot, with_simd};
use crate::cpu::product::bytes::Superblock;
use crate::cpu::product::codes::{BlockLines, CodeReader, IntegerScales, own_scales};
use crate::cpu::product::int8::{Offsets, add_chunk, chunk_scale};
use crate::cpu::product::pieces::Piece;
use crate::quantized::STEPS;

/// The low or the high bytes of a panel's chunk.
type Plane = [Line; CHUNK_STEPS * TILE_ROWS];

/// Fills two planes for each panel: with the codes times their integer scales, less the middle code
/// where that stands for zero.
fn unpack<'a>(
    isa: Isa,
    form: Quantized,
    panels: [&[Line]; PANELS],
    blocks: &[BlockLines],
    spare: &'a mut [Line],
) -> &'a [[Plane; 2]] {
    let planes: &mut [[Plane; 2]] = &mut spare.as_chunks_mut().0.as_chunks_mut().0[..PANELS];
    let reader = CodeReader::new(form);
    let scales = IntegerScales::of(form.scales);
    let zero = if scales.has_minima { 0 } else { reader.middle };
    with_simd!(isa, simd => for (panel, [low, high]) in panels.iter().zip(planes.iter_mut()) {
        for (index, &block) in blocks.iter().enumerate() {
            let codes = reader.block(simd, panel, block);
            let packed_scales = own_scales(simd, panel, block, index);
            for half in 0..2 {
                let part = if scales.parts == 2 { half } else { 0 };
                let factors = scales.read(packed_scales, index, part);
                for step in half * STEPS / 2..(half + 1) * STEPS / 2 {
                    let line = index * STEPS + step;
                    [low[line], high[line]] = scaled_planes(simd, codes[step], zero, factors);
                }
            }
        }
    });
    planes
}

pub(super) fn multiply(
    isa: Isa,
    tiles: &mut dyn Multiplier,
    form: Quantized,
    piece: Piece<PANELS>,
) {
    let panels = piece.panels();
    let (squares, spare) = split_squares(piece.spare, 1);
    let square = &mut squares[0];
    let planes = unpack(isa, form, panels, piece.blocks, spare);
    let x: &[ByteRow] = bytemuck::cast_slice(piece.x);
    let mut ahead = piece.ahead.in_bursts(x.len().div_ceil(SQUARE_ROWS));
    for (x, sums) in x
        .chunks(SQUARE_ROWS)
        .zip(piece.sums.chunks_mut(SQUARE_ROWS))
    {
        ahead.burst::<PANELS>();
        if form.is_rotated {
            let weights = [0, 1].map(|panel| Operand {
                lines: &planes[panel][0],
                sign: Sign::Unsigned,
            });
            tiles.multiply(&byte_operands(x, 0, CHUNK_STEPS, weights), square);
        }
        for (index, [low, high]) in planes.iter().enumerate() {
            if !form.is_rotated {
                let weights = [
                    Operand {
                        lines: low,
                        sign: Sign::Unsigned,
                    },
                    Operand {
                        lines: high,
                        sign: Sign::Signed,
                    },
                ];
                tiles.multiply(&byte_operands(x, 0, CHUNK_STEPS, weights), square);
            }
            let scaling = Scaling {
                form,
                panel: panels[index],
                blocks: piece.blocks,
                square,
                x,
            };
            match IntegerScales::of(form.scales) {
                IntegerScales {
                    has_minima: false, ..
                } => scaling.centred(isa, sums, index),
                IntegerScales { parts: 1, .. } => {
                    with_dot!(isa, dot => scaling.with_minima::<_, 1>(dot, sums, index));
                }
                _ => with_dot!(isa, dot => scaling.with_minima::<_, 2>(dot, sums, index)),
            }
        }
    }
}

/// Joins the planes' sums of one panel, scales them, and adds them to the rows' results.
struct Scaling<'a> {
    form: Quantized,
    panel: &'a [Line],
    blocks: &'a [BlockLines],
    square: &'a Square,
    x: &'a [ByteRow],
}

impl Scaling<'_> {
    fn centred(&self, isa: Isa, sums: &mut [[Line; PANELS]], panel_index: usize) {
        with_simd!(isa, simd => {
            let scale = chunk_scale(simd, self.form, self.panel, self.blocks);
            for (row, (x, sums)) in self.x.iter().zip(sums.iter_mut()).enumerate() {
                let term = self.total(simd, row, panel_index).to_float() * scale;
                add_chunk(simd, term, x.scales(), &mut sums[panel_index]);
            }
        });
    }

    fn with_minima<D: Dot, const PARTS: usize>(
        &self,
        dot: D,
        sums: &mut [[Line; PANELS]],
        panel_index: usize,
    ) {
        dot.enter(
            #[inline(always)]
            || {
                let simd = dot.simd();
                let offsets =
                    Offsets::<D, PARTS, true>::new(dot, self.form, self.panel, self.blocks);
                for (row, (x, sums)) in self.x.iter().zip(sums).enumerate() {
                    let x: &Superblock = x.scales();
                    let term = offsets.apply(self.total(simd, row, panel_index), x, 0);
                    add_chunk(simd, term, x, &mut sums[panel_index]);
                }
            },
        );
    }

    #[inline(always)]
    fn total<S: Simd>(&self, simd: S, row: usize, panel_index: usize) -> Words<S> {
        if self.form.is_rotated {
            return sums_of(simd, self.square, row, panel_index);
        }
        (sums_of(simd, self.square, row, 1) << 8) + sums_of(simd, self.square, row, 0)
    }
}
