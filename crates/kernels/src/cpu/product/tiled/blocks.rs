//! The forms with a float scale for each 32 inputs, on tiles. A tile's step has two blocks, which
//! must be summed apart. So each block's codes are multiplied beside zeros for the other's.

use super::PANELS;
use super::rows::{BlockScales, ByteRow, CHUNK_STEPS, SQUARE_ROWS, byte_operands};
use super::square::{Multiplier, Operand, split_squares, sums_of};
use super::unpack::scaled_planes;
use crate::Quantized;
use crate::cpu::isa::tiles::Sign;
use crate::cpu::isa::{Isa, Line, with_simd};
use crate::cpu::product::codes::{BLOCKS, BlockLines, CodeReader, scale_and_offset};
use crate::cpu::product::int8::add_block_term;
use crate::cpu::product::pieces::Piece;
use crate::quantized::STEPS;

/// One panel's chunk.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Unpacked {
    /// For each step: the even block, zeros, and the odd block. The first two make one tile, and
    /// the last two the other.
    codes: [[[Line; STEPS]; 3]; CHUNK_STEPS],
    scales: [Line; BLOCKS],
    offsets: [Line; BLOCKS],
}

pub(super) fn multiply(
    isa: Isa,
    tiles: &mut dyn Multiplier,
    form: Quantized,
    piece: Piece<PANELS>,
) {
    let panels = piece.panels();
    let blocks = piece.blocks.len();
    let (squares, spare) = split_squares(piece.spare, blocks.div_ceil(2));
    let unpacked_lines = PANELS * size_of::<Unpacked>() / size_of::<Line>();
    let unpacked: &mut [Unpacked] = bytemuck::cast_slice_mut(&mut spare[..unpacked_lines]);
    for (panel, unpacked) in panels.iter().zip(unpacked.iter_mut()) {
        unpack(isa, form, panel, piece.blocks, unpacked);
    }

    let has_offsets = !form.scales.is_centred();
    let sign = if has_offsets {
        Sign::Unsigned
    } else {
        Sign::Signed
    };
    let x: &[ByteRow] = bytemuck::cast_slice(piece.x);
    let mut ahead = piece.ahead.in_bursts(x.len().div_ceil(SQUARE_ROWS));
    for (x, sums) in x
        .chunks(SQUARE_ROWS)
        .zip(piece.sums.chunks_mut(SQUARE_ROWS))
    {
        ahead.burst::<PANELS>();
        for (index, panel) in unpacked.iter().enumerate() {
            for (step, (codes, square)) in panel.codes.iter().zip(squares.iter_mut()).enumerate() {
                let weights = [0, STEPS].map(|first| Operand {
                    lines: &codes.as_flattened()[first..],
                    sign,
                });
                tiles.multiply(&byte_operands(x, step, 1, weights), square);
            }
            with_simd!(isa, simd => for (row, (x, sums)) in x.iter().zip(sums.iter_mut()).enumerate() {
                let x: &BlockScales = x.scales();
                let mut sum = simd.floats(sums[index].0);
                for block in 0..blocks.min(BLOCKS) {
                    if has_offsets {
                        sum = simd.floats(panel.offsets[block].0).mul_add(simd.splat(x.sums[block]), sum);
                    }
                    let dots = sums_of(simd, &squares[block / 2], row, block % 2);
                    sum = add_block_term(dots, x.scales[block], simd.floats(panel.scales[block].0), sum);
                }
                sums[index].0 = sum.to_array();
            });
        }
    }
}

fn unpack(isa: Isa, form: Quantized, panel: &[Line], blocks: &[BlockLines], into: &mut Unpacked) {
    let reader = CodeReader::new(form);
    with_simd!(isa, simd => for (index, &block) in blocks.iter().enumerate() {
        let step = &mut into.codes[index / 2];
        step[1] = Default::default();
        for (line, codes) in step[index % 2 * 2].iter_mut().zip(reader.block(simd, panel, block)) {
            *line = match form.scales.is_centred() {
                true => scaled_planes(simd, codes, reader.middle, simd.splat_word(1))[0],
                false => codes.to_line(),
            };
        }
        let [scale, offset] = scale_and_offset(simd, form, panel, block, [index, 0]);
        into.scales[index].0 = scale.to_array();
        into.offsets[index].0 = offset.to_array();
    });
}
