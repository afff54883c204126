//! The matmul with `--quantize`'s 8-bit form. Its codes are whole bytes, so nothing is unpacked.

use crate::cpu::isa::{Dot, Line, Simd};
use crate::cpu::matmul::accumulate::add_scaled;
use crate::cpu::matmul::prefetch::BurstPrefetcher;
use crate::cpu::matmul::rounding::bounded::{BoundedChunk, CHUNK_RUNS, RUN_BLOCKS, RUN_LINES};
use crate::cpu::matmul::tile::{CHUNK_BLOCKS, each_tile, int8_takes_two_panels};
use crate::cpu::matmul::work_items::{WorkItem, WorkItems};

const CHUNK_LINES: usize = CHUNK_RUNS * RUN_LINES;

pub fn matmul_bounded<D: Dot, const PANELS: usize>(dot: D, mut items: WorkItems<PANELS>) {
    if const { PANELS == 2 && !int8_takes_two_panels(D::Simd::REGISTERS) } {
        unreachable!("the registers hold only one panel");
    }
    dot.enter(
        #[inline(always)]
        move || {
            while let Some(item) = items.next() {
                multiply_item(dot, item);
            }
        },
    );
}

#[inline(always)]
fn multiply_item<D: Dot, const PANELS: usize>(dot: D, item: WorkItem<PANELS>) {
    let mut chunks = item.panels();
    for panel in &mut chunks {
        *panel = &panel[item.chunk * CHUNK_LINES..][..CHUNK_LINES];
    }
    let x: &[BoundedChunk] = bytemuck::cast_slice(item.x);
    let sums = item.sums;
    let tiles = (sums.len() / D::BOUNDED_ROWS).max(1);
    let mut prefetcher = item.prefetcher.in_bursts(tiles * CHUNK_BLOCKS);
    each_tile!(sums.len(), D::BOUNDED_ROWS, |first, ROWS| {
        multiply_tile::<D, ROWS, PANELS>(
            dot,
            chunks,
            &x[first..],
            &mut sums[first..],
            &mut prefetcher,
        )
    });
}

/// Multiplies the first `ROWS` rows of `x` by a chunk of each panel.
#[inline(always)]
fn multiply_tile<D: Dot, const ROWS: usize, const PANELS: usize>(
    dot: D,
    chunks: [&[Line]; PANELS],
    x: &[BoundedChunk],
    sums: &mut [[Line; PANELS]],
    prefetcher: &mut BurstPrefetcher,
) {
    let simd = dot.simd();
    let x = &x[..ROWS];
    let sums = &mut sums[..ROWS];
    for run in 0..CHUNK_RUNS {
        let mut dots = [[simd.splat_word(0); PANELS]; ROWS];
        if !D::CENTRES_BOUNDED_CODES {
            for row in 0..ROWS {
                dots[row] = [simd.splat_word(x[row].starts[run]); PANELS];
            }
        }
        // Line 0 of a run has its scales, and the codes follow.
        let mut runs = chunks;
        for panel in 0..PANELS {
            runs[panel] = &chunks[panel][run * RUN_LINES..][..RUN_LINES];
        }
        for block in 0..RUN_BLOCKS {
            prefetcher.burst::<PANELS>();
            let mut codes = [&runs[0][1..].as_chunks().0[block]; PANELS];
            for panel in 0..PANELS {
                codes[panel] = &runs[panel][1..].as_chunks().0[block];
            }
            let mut x_blocks = [&x[0].blocks[0]; ROWS];
            for row in 0..ROWS {
                x_blocks[row] = &x[row].blocks[run * RUN_BLOCKS + block];
            }
            dot.add_bounded_products(&mut dots, codes, x_blocks);
        }
        for row in 0..ROWS {
            for panel in 0..PANELS {
                let weight_scales = &runs[panel][0];
                let sum = &mut sums[row][panel];
                add_scaled(
                    simd,
                    dots[row][panel],
                    weight_scales,
                    x[row].scales[run],
                    sum,
                );
            }
        }
    }
}
