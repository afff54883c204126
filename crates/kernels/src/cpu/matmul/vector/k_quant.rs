//! The int8 matmul with K-quants, such as Q4_K and Q6_K.
//!
//! Their blocks have integer scales, so a whole chunk's dot product is an exact integer. The chunks
//! are summed in order, in f32.

use std::marker::PhantomData;

use super::int8_tiles::{TALL_TILE_ROWS, WeightBlock, add_block};
use crate::Quantized;
use crate::cpu::isa::{BitWidth, Codes, Dot, Line, Simd, Words};
use crate::cpu::matmul::accumulate::{SuperblockScaling, add_superblock};
use crate::cpu::matmul::codes::{codebook_for_dot, unpack_for_dot, zero_code};
use crate::cpu::matmul::formats::KQuant;
use crate::cpu::matmul::layout::BlockLines;
use crate::cpu::matmul::rounding::int8::Superblock;
use crate::cpu::matmul::scales::block_scale_bits;
use crate::cpu::matmul::tile::{CHUNK_BLOCKS, int8_takes_two_panels};
use crate::cpu::matmul::work_items::{WorkItem, WorkItems};
use crate::quantized::STEPS;

pub fn matmul_k_quant<F: KQuant, D: Dot, const PANELS: usize>(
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
                multiply_item::<F, D, PANELS>(dot, form, codebook, item);
            }
        },
    );
}

#[inline(always)]
fn multiply_item<F: KQuant, D: Dot, const PANELS: usize>(
    dot: D,
    form: Quantized,
    codebook: [u8; 16],
    item: WorkItem<PANELS>,
) {
    let simd = dot.simd();
    let panels = item.panels();
    let rows = item.sums.len();
    let (x_bytes, x_superblocks) = item.x.split_at(CHUNK_BLOCKS * rows * STEPS);
    let x_bytes: &[[u32; STEPS]] = x_bytes.as_chunks().0;
    let x_superblocks: &[Superblock] = bytemuck::cast_slice(x_superblocks);
    let blocks = &item.blocks[..CHUNK_BLOCKS];
    // The chunk's integer sums, as `totals[row][panel]`.
    let totals = &mut item.spare.as_chunks_mut::<PANELS>().0[..rows];
    // A block has a line for each bit of its codes, and about one line of scales.
    let lines_per_block = F::StoredBits::BITS + 1;
    let mut prefetcher = item.prefetcher.over(CHUNK_BLOCKS * lines_per_block);

    totals.fill([Line::default(); PANELS]);
    for (index, &lines) in blocks.iter().enumerate() {
        prefetcher.steps::<PANELS>(lines_per_block);
        let mut scales = [[simd.splat_word(0); PANELS]; 2];
        for panel in 0..PANELS {
            let bits = block_scale_bits(simd, panels[panel], lines, index);
            for half in 0..F::SCALES.per_block() {
                scales[half][panel] = F::SCALES.read(bits, index, half);
            }
        }
        let block = IntegerScaledBlock::<F, D, PANELS> {
            dot,
            codebook,
            panels,
            lines,
            scales,
            format: PhantomData,
        };
        add_block(&block, &x_bytes[index * rows..][..rows], totals);
    }

    let zero_code = zero_code::<D>(F::DotBits::BITS);
    for panel in 0..PANELS {
        let scaling = SuperblockScaling::new(dot, F::SCALES, form, panels[panel], blocks);
        for ((sums, totals), x) in item.sums.iter_mut().zip(&*totals).zip(x_superblocks) {
            let dots = scaling.apply(simd.line(&totals[panel]), x, zero_code);
            add_superblock(simd, dots, x, &mut sums[panel]);
        }
    }
}

struct IntegerScaledBlock<'a, F, D: Dot, const PANELS: usize> {
    dot: D,
    codebook: [u8; 16],
    panels: [&'a [Line]; PANELS],
    lines: BlockLines,
    /// As `scales[half][panel]`. A format with one scale a block uses only the first half's.
    scales: [[Words<D::Simd>; PANELS]; 2],
    format: PhantomData<F>,
}

impl<F: KQuant, D: Dot, const PANELS: usize> WeightBlock<D, PANELS>
    for IntegerScaledBlock<'_, F, D, PANELS>
{
    type RowBlock = [u32; STEPS];
    const MAX_TILE_ROWS: usize = D::BYTE_ROWS;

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
        x: &[[u32; STEPS]; ROWS],
        totals: &mut [[Line; PANELS]; ROWS],
    ) {
        let dot = self.dot;
        let simd = dot.simd();
        // A tall tile has no registers for the totals so far, and adds them last.
        let is_tall = ROWS == TALL_TILE_ROWS;
        let mut dots = [[simd.splat_word(0); PANELS]; ROWS];
        let mut bytes = [&x[0]; ROWS];
        for row in 0..ROWS {
            bytes[row] = &x[row];
            for panel in 0..PANELS {
                if !is_tall {
                    dots[row][panel] = simd.line(&totals[row][panel]);
                }
            }
        }

        let [first_scales, second_scales] = self.scales;
        if const { F::DotBits::BITS == 8 } {
            // The dot product takes no factors with whole bytes, so they are applied here.
            let mut unscaled = [[simd.splat_word(0); PANELS]; ROWS];
            dot.add_byte_products::<F::DotBits, ROWS, PANELS>(
                &mut unscaled,
                codes,
                bytes,
                0..STEPS,
                None,
            );
            for row in 0..ROWS {
                for panel in 0..PANELS {
                    dots[row][panel] =
                        dots[row][panel] + unscaled[row][panel] * first_scales[panel];
                }
            }
        } else {
            let steps = 0..STEPS / F::SCALES.per_block();
            dot.add_byte_products::<F::DotBits, ROWS, PANELS>(
                &mut dots,
                codes,
                bytes,
                steps,
                Some(first_scales),
            );
        }
        if const { F::SCALES.per_block() == 2 } {
            let steps = STEPS / 2..STEPS;
            dot.add_byte_products::<F::DotBits, ROWS, PANELS>(
                &mut dots,
                codes,
                bytes,
                steps,
                Some(second_scales),
            );
        }

        for row in 0..ROWS {
            for panel in 0..PANELS {
                if is_tall {
                    dots[row][panel] = dots[row][panel] + simd.line(&totals[row][panel]);
                }
                totals[row][panel] = dots[row][panel].to_line();
            }
        }
    }
}
