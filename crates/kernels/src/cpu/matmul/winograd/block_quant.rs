//! Winograd's inner product with 8-bit codes that have a float scale for each block. Codes and
//! activations are both widened to int16, where their sums have room.

use bytemuck::{Pod, Zeroable};

use super::step::{MAX_TILE_ROWS, add_step, row_term};
use crate::Quantized;
use crate::cpu::isa::{Dot, Line, Simd, each_step};
use crate::cpu::matmul::accumulate::{add_block_dots, add_block_offsets};
use crate::cpu::matmul::codes::{CodeReader, EVEN_BYTES};
use crate::cpu::matmul::rounding::int8::{Int8Block, RowSlot, round_blocks};
use crate::cpu::matmul::scales::scale_and_offset;
use crate::cpu::matmul::tile::{CHUNK_BLOCKS, each_tile};
use crate::cpu::matmul::work_items::{WorkItem, WorkItems};
use crate::quantized::{BLOCK, STEPS};

/// An [`Int8Block`] of activations, widened to int16.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct WideBlock {
    /// For each four inputs, a word with the even two and a word with the odd two.
    steps: [[u32; 2]; STEPS],
    scale: f32,
    sum: f32,
    /// [`Int8Block::start`], less the row term.
    start: u32,
}

/// Rounds one row's chunk as the vector kernel does, and widens it into its slot.
#[inline(always)]
pub fn round_wide_blocks<S: Simd>(
    simd: S,
    values: &[f32],
    zero_point: i32,
    slot: RowSlot,
    wide_blocks: &mut [WideBlock],
) {
    let mut blocks = [Int8Block::zeroed(); CHUNK_BLOCKS];
    round_blocks(simd, values, zero_point, RowSlot::ALONE, &mut blocks);
    for (index, block) in blocks[..values.len() / BLOCK].iter().enumerate() {
        let bytes: [[i8; 4]; STEPS] = bytemuck::must_cast(block.bytes);
        let mut widened = [[0i16; 4]; STEPS];
        for (step, [x0, x1, x2, x3]) in widened.iter_mut().zip(bytes) {
            *step = [x0.into(), x2.into(), x1.into(), x3.into()];
        }
        let steps: [[u32; 2]; STEPS] = bytemuck::must_cast(widened);
        wide_blocks[slot.index_of(index)] = WideBlock {
            steps,
            scale: block.scale,
            sum: block.sum,
            start: block.start.cast_unsigned().wrapping_sub(row_term(&steps)),
        };
    }
}

/// One block of a panel, widened to int16.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct WideWeights {
    steps: [[Line; 2]; STEPS],
    output_terms: Line,
    scales: Line,
    offsets: Line,
}

pub fn matmul_block_quant<D: Dot>(dot: D, mut items: WorkItems<1>) {
    let form = items.quantized_form();
    let reader = CodeReader::new(form);
    let has_offsets = !form.scales.is_centred();
    dot.enter(
        #[inline(always)]
        move || {
            while let Some(item) = items.next() {
                multiply_item(dot, form, &reader, has_offsets, item);
            }
        },
    );
}

#[inline(always)]
fn multiply_item<D: Dot>(
    dot: D,
    form: Quantized,
    reader: &CodeReader,
    has_offsets: bool,
    item: WorkItem<1>,
) {
    let simd = dot.simd();
    let panel = item.lines;
    let rows = item.sums.len();
    let x: &[WideBlock] = bytemuck::cast_slice(item.x);
    let spare = &mut item.spare[..size_of::<WideWeights>() / size_of::<Line>()];
    let weights: &mut WideWeights = &mut bytemuck::cast_slice_mut(spare)[0];
    let mut prefetcher = item.prefetcher.in_bursts(CHUNK_BLOCKS);
    for (index, &block) in item.blocks.iter().enumerate() {
        prefetcher.burst::<1>();
        let steps = reader.read_block(simd, panel, block);
        let mut output_terms = simd.splat_word(0);
        for (lines, codes) in weights.steps.iter_mut().zip(steps) {
            let even = codes & EVEN_BYTES;
            let odd = codes >> 8 & EVEN_BYTES;
            output_terms = dot.add_int16_products(output_terms, even, odd);
            *lines = [even.to_line(), odd.to_line()];
        }
        weights.output_terms = output_terms.to_line();
        let scaling = scale_and_offset(simd, form, panel, block, index, 0);
        weights.scales.0 = scaling.scale.to_array();
        weights.offsets.0 = scaling.offset.to_array();

        let x = &x[index * rows..][..rows];
        each_tile!(rows, MAX_TILE_ROWS, |first, ROWS| {
            multiply_tile::<D, ROWS>(
                dot,
                weights,
                has_offsets,
                &x[first..],
                &mut item.sums[first..],
            )
        });
    }
}

/// Multiplies a block of the first `ROWS` rows of `x` by a block of weights.
#[inline(always)]
fn multiply_tile<D: Dot, const ROWS: usize>(
    dot: D,
    weights: &WideWeights,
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
            sum = add_block_offsets(simd, simd.floats(weights.offsets.0), x[row].sum, sum);
        }
        sum = add_block_dots(dots[row], x[row].scale, simd.floats(weights.scales.0), sum);
        sums[row][0].0 = sum.to_array();
    }
}
