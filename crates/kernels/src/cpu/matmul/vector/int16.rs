//! The int16 matmul. A chunk's dot product is an exact integer, and the chunks are summed in order,
//! in f32.

use crate::cpu::isa::{Dot, Line, Simd, prefetch_near};
use crate::cpu::matmul::accumulate::add_scaled;
use crate::cpu::matmul::prefetch::StreamPrefetcher;
use crate::cpu::matmul::rounding::int16::{CHUNK_WORDS, chunk_words};
use crate::cpu::matmul::tile::{each_tile, takes_two_panels, tile_rows};
use crate::cpu::matmul::work_items::{WorkItem, WorkItems};

pub fn matmul_int16<D: Dot, const PANELS: usize>(dot: D, mut items: WorkItems<PANELS>) {
    if const { PANELS == 2 && !takes_two_panels(D::Simd::REGISTERS, 1) } {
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
    let words = chunk_words(item.depth);
    let mut chunks = item.panels();
    for panel in &mut chunks {
        *panel = &panel[item.chunk * CHUNK_WORDS..][..words];
    }
    let x = item.x.as_chunks().0;
    let sums = item.sums;
    let tiles = (sums.len() / tile_rows::<D::Simd>(PANELS)).max(1);
    let mut prefetcher = item.prefetcher.over(tiles * words);
    each_tile!(sums.len(), tile_rows::<D::Simd>(PANELS), |first, ROWS| {
        prefetcher = multiply_tile::<D, ROWS, PANELS>(
            dot,
            chunks,
            &x[first..],
            &mut sums[first..],
            prefetcher,
        )
    });
}

/// Multiplies the first `ROWS` rows of `x` by a chunk of each panel. On both sides, word 0 is the
/// scale.
///
/// The prefetcher goes in and out by value, so that it stays in registers meanwhile.
#[inline(always)]
fn multiply_tile<D: Dot, const ROWS: usize, const PANELS: usize>(
    dot: D,
    chunks: [&[Line]; PANELS],
    x: &[[u32; CHUNK_WORDS]],
    sums: &mut [[Line; PANELS]],
    mut prefetcher: StreamPrefetcher,
) -> StreamPrefetcher {
    let simd = dot.simd();
    let words = chunks[0].len();
    let x = &x[..ROWS];
    let sums = &mut sums[..ROWS];
    // This lets the compiler drop the bounds checks of the inner loop.
    assert!(words <= CHUNK_WORDS && chunks.iter().all(|chunk| chunk.len() == words));
    let next_tile = x.as_ptr_range().end.cast::<u32>();

    let mut dots = [[simd.splat_word(0); PANELS]; ROWS];
    prefetcher.step::<PANELS>();
    for word in 1..words {
        prefetcher.step::<PANELS>();
        // Many rows lie in L2, so each full tile prefetches those of the next.
        if ROWS == tile_rows::<D::Simd>(PANELS) {
            prefetch_near(next_tile.wrapping_add(word * ROWS).cast());
        }
        let mut weights = dots[0];
        for panel in 0..PANELS {
            weights[panel] = simd.line(&chunks[panel][word]);
        }
        for row in 0..ROWS {
            let two_inputs = simd.splat_word(x[row][word]);
            for panel in 0..PANELS {
                dots[row][panel] =
                    dot.add_int16_products(dots[row][panel], weights[panel], two_inputs);
            }
        }
    }
    for row in 0..ROWS {
        let x_scale = f32::from_bits(x[row][0]);
        for panel in 0..PANELS {
            let weight_scales = &chunks[panel][0];
            let sum = &mut sums[row][panel];
            add_scaled(simd, dots[row][panel], weight_scales, x_scale, sum);
        }
    }
    prefetcher
}
