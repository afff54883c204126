//! The K-quants on tiles.
//!
//! A code times its integer scale fits in 16 bits, so two planes sum a whole chunk. In the 4-bit
//! form of `--quantize` it fits in 8 bits, so one plane does, and a square takes both panels.

use super::planes::{WeightPlanes, scaled_planes};
use super::rows::Int8Row;
use super::square::{
    CHUNK_STEPS, Operand, PANELS, SQUARE_ROWS, Square, SquareMatmul, row_sums, split_squares,
};
use crate::Quantized;
use crate::cpu::isa::{Dot, Isa, Line, Simd, Words, with_dot, with_simd};
use crate::cpu::matmul::accumulate::{SuperblockScaling, add_superblock};
use crate::cpu::matmul::codes::CodeReader;
use crate::cpu::matmul::formats::{KQuant, Q2K, Q4K};
use crate::cpu::matmul::layout::BlockLines;
use crate::cpu::matmul::rounding::int8::Superblock;
use crate::cpu::matmul::scales::{IntegerScales, block_scale_bits, chunk_scale};
use crate::cpu::matmul::work_items::WorkItem;
use crate::quantized::STEPS;

pub fn matmul_k_quant(
    isa: Isa,
    tiles: &mut dyn SquareMatmul,
    form: Quantized,
    item: WorkItem<PANELS>,
) {
    let panels = item.panels();
    let (squares, spare) = split_squares(item.spare, 1);
    let square = &mut squares[0];
    let planes = WeightPlanes::in_spare(spare);
    for (panel, planes) in panels.iter().zip(planes.iter_mut()) {
        unpack(isa, form, panel, item.blocks, planes);
    }

    let x: &[Int8Row] = bytemuck::cast_slice(item.x);
    let mut prefetcher = item.prefetcher.in_bursts(x.len().div_ceil(SQUARE_ROWS));
    for (x, sums) in x.chunks(SQUARE_ROWS).zip(item.sums.chunks_mut(SQUARE_ROWS)) {
        prefetcher.burst::<PANELS>();
        if form.is_rotated {
            let both_panels = [0, 1].map(|panel| Operand::unsigned(&planes[panel].low));
            tiles.multiply_square(&Int8Row::operands(x, 0..CHUNK_STEPS, both_panels), square);
        }
        for panel in 0..PANELS {
            if !form.is_rotated {
                let both_planes = planes[panel].operands();
                tiles.multiply_square(&Int8Row::operands(x, 0..CHUNK_STEPS, both_planes), square);
            }
            let totals = PanelTotals {
                form,
                panel,
                lines: panels[panel],
                blocks: item.blocks,
                square,
                x,
            };
            totals.add_to(isa, sums);
        }
    }
}

/// Fills the planes with a panel's codes times their integer scales. Where the middle code stands
/// for zero, it is subtracted first.
fn unpack(
    isa: Isa,
    form: Quantized,
    panel: &[Line],
    blocks: &[BlockLines],
    planes: &mut WeightPlanes,
) {
    let reader = CodeReader::new(form);
    let layout = IntegerScales::of(form.scales);
    let zero_code = if layout.has_minima() {
        0
    } else {
        reader.zero_code
    };
    with_simd!(isa, simd => {
        for (index, &block) in blocks.iter().enumerate() {
            let codes = reader.read_block(simd, panel, block);
            let scale_bits = block_scale_bits(simd, panel, block, index);
            for half in 0..2 {
                let scales = layout.read(scale_bits, index, half);
                for step in half * STEPS / 2..(half + 1) * STEPS / 2 {
                    let [low, high] = scaled_planes(simd, codes[step], zero_code, scales);
                    planes.low[index * STEPS + step] = low;
                    planes.high[index * STEPS + step] = high;
                }
            }
        }
    });
}

/// The integer sums of up to 32 rows with one panel's chunk, and what is needed to scale them.
struct PanelTotals<'a> {
    form: Quantized,
    /// Which of the two panels it is.
    panel: usize,
    lines: &'a [Line],
    blocks: &'a [BlockLines],
    square: &'a Square,
    x: &'a [Int8Row],
}

impl PanelTotals<'_> {
    /// Scales the totals, and adds them to the rows' sums.
    fn add_to(&self, isa: Isa, sums: &mut [[Line; PANELS]]) {
        match IntegerScales::of(self.form.scales) {
            IntegerScales::BytesWithMinima => {
                with_dot!(isa, dot => self.add_with_minima::<Q4K, _>(dot, sums));
            }
            IntegerScales::NibblesWithMinima => {
                with_dot!(isa, dot => self.add_with_minima::<Q2K, _>(dot, sums));
            }
            IntegerScales::SignedPerBlock | IntegerScales::SignedPerHalfBlock => {
                self.add_without_minima(isa, sums);
            }
        }
    }

    fn add_without_minima(&self, isa: Isa, sums: &mut [[Line; PANELS]]) {
        with_simd!(isa, simd => {
            let scale = chunk_scale(simd, self.form, self.lines, self.blocks);
            for (row, (x, sums)) in self.x.iter().zip(sums.iter_mut()).enumerate() {
                let dots = self.total(simd, row).to_float() * scale;
                add_superblock(simd, dots, x.scales(), &mut sums[self.panel]);
            }
        });
    }

    /// `F` is any format that stores its scales as these weights do.
    fn add_with_minima<F: KQuant, D: Dot>(&self, dot: D, sums: &mut [[Line; PANELS]]) {
        dot.enter(
            #[inline(always)]
            || {
                let simd = dot.simd();
                let scaling =
                    SuperblockScaling::new(dot, F::SCALES, self.form, self.lines, self.blocks);
                for (row, (x, sums)) in self.x.iter().zip(sums).enumerate() {
                    let x: &Superblock = x.scales();
                    let dots = scaling.apply(self.total(simd, row), x, 0);
                    add_superblock(simd, dots, x, &mut sums[self.panel]);
                }
            },
        );
    }

    /// One row's integer sums, with the two planes joined.
    #[inline(always)]
    fn total<S: Simd>(&self, simd: S, row: usize) -> Words<S> {
        if self.form.is_rotated {
            return row_sums(simd, self.square, row, self.panel);
        }
        let low = row_sums(simd, self.square, row, 0);
        let high = row_sums(simd, self.square, row, 1);
        (high << 8) + low
    }
}
