//! The int8 matmul with weights that have a float scale for each block, such as Q4_0 and Q8_0.
//!
//! A block's dot product is an exact integer, and the blocks are summed in order, in f32.

use std::marker::PhantomData;

use super::int8_tiles::{TALL_TILE_ROWS, WeightBlock, add_block};
use crate::Scales;
use crate::cpu::isa::{BitWidth, Codes, Dot, Line, Simd};
use crate::cpu::matmul::accumulate::{add_block_dots, add_block_offsets};
use crate::cpu::matmul::codes::{codebook_for_dot, unpack_for_dot};
use crate::cpu::matmul::formats::{BlockQuant, BlockScale};
use crate::cpu::matmul::layout::BlockLines;
use crate::cpu::matmul::rounding::int8::Int8Block;
use crate::cpu::matmul::scales::{ScaleAndOffset, block_scale_bits, float_scale_and_offset};
use crate::cpu::matmul::tile::{CHUNK_BLOCKS, int8_takes_two_panels};
use crate::cpu::matmul::work_items::{WorkItem, WorkItems};
use crate::quantized::STEPS;

pub fn matmul_block_quant<F: BlockQuant, D: Dot, const PANELS: usize>(
    dot: D,
    mut items: WorkItems<PANELS>,
) {
    if const { PANELS == 2 && !int8_takes_two_panels(D::Simd::REGISTERS) } {
        unreachable!("the registers hold only one panel");
    }
    let form = items.quantized_form();
    let codebook = codebook_for_dot::<D>(form);
    dot.enter(
        #[inline(always)]
        move || {
            while let Some(item) = items.next() {
                multiply_item::<F, D, PANELS>(dot, form.scales, codebook, item);
            }
        },
    );
}

#[inline(always)]
fn multiply_item<F: BlockQuant, D: Dot, const PANELS: usize>(
    dot: D,
    scales: Scales,
    codebook: [u8; 16],
    item: WorkItem<PANELS>,
) {
    let simd = dot.simd();
    let panels = item.panels();
    let rows = item.sums.len();
    let x: &[Int8Block] = bytemuck::cast_slice(item.x);
    // A block has a line for each bit of its codes, and about one line of scales.
    let lines_per_block = F::StoredBits::BITS + 1;
    let mut prefetcher = item.prefetcher.over(CHUNK_BLOCKS * lines_per_block);
    for (index, &lines) in item.blocks.iter().enumerate() {
        prefetcher.steps::<PANELS>(lines_per_block);
        let zeros = simd.splat(0.0);
        let mut scaling = [ScaleAndOffset {
            scale: zeros,
            offset: zeros,
        }; PANELS];
        for panel in 0..PANELS {
            if const { matches!(F::SCALE, BlockScale::WithOffset) } {
                scaling[panel] = float_scale_and_offset(simd, scales, panels[panel], lines);
            } else {
                let bits = block_scale_bits(simd, panels[panel], lines, index);
                scaling[panel].scale = match F::SCALE {
                    BlockScale::Bf16 => (bits << 16).floats(),
                    _ => bits.widen_f16(),
                };
            }
        }
        let block = FloatScaledBlock::<F, D, PANELS> {
            dot,
            codebook,
            panels,
            lines,
            scaling,
            format: PhantomData,
        };
        add_block(&block, &x[index * rows..][..rows], item.sums);
    }
}

struct FloatScaledBlock<'a, F, D: Dot, const PANELS: usize> {
    dot: D,
    codebook: [u8; 16],
    panels: [&'a [Line]; PANELS],
    lines: BlockLines,
    scaling: [ScaleAndOffset<D::Simd>; PANELS],
    format: PhantomData<F>,
}

impl<F: BlockQuant, D: Dot, const PANELS: usize> WeightBlock<D, PANELS>
    for FloatScaledBlock<'_, F, D, PANELS>
{
    type RowBlock = Int8Block;
    // Only plain AVX2 has tall tiles, and it gives that many rows of 8-bit codes to Winograd's inner
    // product. So those tiles would never run.
    const MAX_TILE_ROWS: usize = match D::BYTE_ROWS {
        TALL_TILE_ROWS if F::DotBits::BITS == 8 => 2,
        rows => rows,
    };

    #[inline(always)]
    fn unpack(&self) -> Codes<D::Simd, PANELS> {
        unpack_for_dot::<D, F::StoredBits, F::DotBits, PANELS>(
            self.dot,
            self.codebook,
            self.panels,
            self.lines,
        )
    }

    #[inline(always)]
    fn add_tile<const ROWS: usize>(
        &self,
        codes: &Codes<D::Simd, PANELS>,
        x: &[Int8Block; ROWS],
        sums: &mut [[Line; PANELS]; ROWS],
    ) {
        let dot = self.dot;
        let simd = dot.simd();
        // A tall tile has no registers for what its dot products start from, and adds that last.
        let is_tall = ROWS == TALL_TILE_ROWS;
        let mut dots = [[simd.splat_word(0); PANELS]; ROWS];
        let mut bytes = [&x[0].bytes; ROWS];
        for row in 0..ROWS {
            bytes[row] = &x[row].bytes;
            if !is_tall {
                dots[row] = [simd.splat_word(x[row].start.cast_unsigned()); PANELS];
            }
        }
        dot.add_byte_products::<F::DotBits, ROWS, PANELS>(&mut dots, codes, bytes, 0..STEPS, None);
        for row in 0..ROWS {
            for panel in 0..PANELS {
                let ScaleAndOffset { scale, offset } = self.scaling[panel];
                let mut sum = simd.floats(sums[row][panel].0);
                if is_tall {
                    dots[row][panel] = dots[row][panel] + x[row].start.cast_unsigned();
                }
                if const { matches!(F::SCALE, BlockScale::WithOffset) } {
                    sum = add_block_offsets(simd, offset, x[row].sum, sum);
                }
                sum = add_block_dots(dots[row][panel], x[row].scale, scale, sum);
                sums[row][panel].0 = sum.to_array();
            }
        }
    }
}
