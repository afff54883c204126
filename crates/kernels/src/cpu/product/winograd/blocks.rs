//! Winograd's inner product with codes of 8 bits, in blocks of 32. Codes and activations are both
//! widened to int16, where their sums have room.

use bytemuck::{Pod, Zeroable};

use super::{ROWS_AT_ONCE, add_step, row_term};
use crate::Quantized;
use crate::cpu::isa::{Dot, Line, Simd, each_step};
use crate::cpu::product::bytes::{self, Block};
use crate::cpu::product::codes::{BLOCKS, CodeReader, EVEN_BYTES, scale_and_offset};
use crate::cpu::product::int8::add_block_term;
use crate::cpu::product::pieces::Pieces;
use crate::cpu::product::tile::each_tile;
use crate::quantized::{BLOCK, STEPS};

/// A [`Block`] in int16. A chunk of some rows is all their first blocks, then all their second ones.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(in crate::cpu::product) struct WideBlock {
    /// Of each four inputs, the even two and the odd two.
    steps: [[u32; 2]; STEPS],
    scale: f32,
    sum: f32,
    /// The block's own start, less the sum of `x₀x₁`.
    start: u32,
}

#[inline(always)]
pub(in crate::cpu::product) fn round_blocks<S: Simd>(
    simd: S,
    values: &[f32],
    zero_point: i32,
    [row, rows]: [usize; 2],
    words: &mut [u32],
) {
    let mut blocks = [Block::zeroed(); BLOCKS];
    bytes::round_blocks(
        simd,
        values,
        zero_point,
        [0, 1],
        bytemuck::cast_slice_mut(&mut blocks),
    );
    let wide_blocks: &mut [WideBlock] = bytemuck::cast_slice_mut(words);
    for (index, block) in blocks[..values.len() / BLOCK].iter().enumerate() {
        let mut integers = [[0i16; 4]; STEPS];
        let bytes: [[i8; 4]; STEPS] = bytemuck::must_cast(block.bytes);
        for (integers, [a, b, c, d]) in integers.iter_mut().zip(bytes) {
            *integers = [a.into(), c.into(), b.into(), d.into()];
        }
        let steps: [[u32; 2]; STEPS] = bytemuck::must_cast(integers);
        let start = block.start.cast_unsigned().wrapping_sub(row_term(&steps));
        wide_blocks[index * rows + row] = WideBlock {
            steps,
            scale: block.scale,
            sum: block.sum,
            start,
        };
    }
}

/// One block of a panel.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Widened {
    steps: [[Line; 2]; STEPS],
    /// The sum of `w₀w₁`.
    output_terms: Line,
    scales: Line,
    offsets: Line,
}

pub(super) fn multiply<D: Dot>(dot: D, form: Quantized, mut pieces: Pieces<1>) {
    let reader = CodeReader::new(form);
    let has_offsets = !form.scales.is_centred();
    dot.enter(
        #[inline(always)]
        move || {
            let simd = dot.simd();
            while let Some(piece) = pieces.next() {
                let panel = piece.lines;
                let rows = piece.sums.len();
                let x: &[WideBlock] = bytemuck::cast_slice(piece.x);
                let spare = &mut piece.spare[..size_of::<Widened>() / size_of::<Line>()];
                let widened: &mut Widened = &mut bytemuck::cast_slice_mut(spare)[0];
                let mut ahead = piece.ahead.in_bursts(BLOCKS);
                for (index, &block) in piece.blocks.iter().enumerate() {
                    ahead.burst::<1>();
                    let mut output_terms = simd.splat_word(0);
                    for (lines, codes) in widened
                        .steps
                        .iter_mut()
                        .zip(reader.block(simd, panel, block))
                    {
                        let even = codes & EVEN_BYTES;
                        let odd = codes >> 8 & EVEN_BYTES;
                        output_terms = dot.pairs(output_terms, even, odd);
                        *lines = [even.to_line(), odd.to_line()];
                    }
                    widened.output_terms = output_terms.to_line();
                    let [scales, offsets] = scale_and_offset(simd, form, panel, block, [index, 0]);
                    widened.scales.0 = scales.to_array();
                    widened.offsets.0 = offsets.to_array();

                    let x = &x[index * rows..][..rows];
                    each_tile!(rows, ROWS_AT_ONCE, |first, ROWS| {
                        tile::<D, ROWS>(
                            dot,
                            widened,
                            has_offsets,
                            &x[first..],
                            &mut piece.sums[first..],
                        )
                    });
                }
            }
        },
    );
}

#[inline(always)]
fn tile<D: Dot, const ROWS: usize>(
    dot: D,
    weights: &Widened,
    has_offsets: bool,
    x: &[WideBlock],
    sums: &mut [[Line; 1]],
) {
    let simd = dot.simd();
    let x = &x[..ROWS];
    let sums = &mut sums[..ROWS];
    let mut dots = [simd.splat_word(0); ROWS];
    for row in 0..ROWS {
        dots[row] = simd.splat_word(x[row].start) - simd.line(&weights.output_terms);
    }
    each_step!(step in 0..STEPS => {
        add_step(dot, &mut dots, &weights.steps[step], |row| &x[row].steps[step]);
    });
    for row in 0..ROWS {
        let mut sum = simd.floats(sums[row][0].0);
        if has_offsets {
            sum = simd
                .floats(weights.offsets.0)
                .mul_add(simd.splat(x[row].sum), sum);
        }
        sum = add_block_term(dots[row], x[row].scale, simd.floats(weights.scales.0), sum);
        sums[row][0].0 = sum.to_array();
    }
}
