//! The int16 matmul of attention, whose right operand is read in place from the KV cache.

#![allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep values in registers"
)]

use super::prefetch::Prefetcher;
use crate::cpu::isa::{Dot, LANES, Simd, Words};
use crate::cpu::matmul::tile::{each_tile, takes_two_panels, tile_rows};
use crate::cpu::slab::KvInteger;
use crate::kv_blocks::ATTENTION_CHUNK;

/// The lines from one row of `a` to the next: a chunk of scores, and the two panels that may be
/// written past its end. An odd number keeps the rows from competing for the same sets of the
/// cache.
pub(super) const ROW_LINES: usize = ATTENTION_CHUNK / LANES + 3;
pub(super) const ROW_WORDS: usize = ROW_LINES * LANES;

/// Some steps of the matmul's depth. A step is a word of each row of `a`, which holds two int16,
/// and a pair of integers for each column of `b`.
pub(super) struct DepthRun<'a> {
    /// The first step's word in a row of `a`.
    pub first_word: usize,
    pub steps: usize,
    pub b: &'a [u8],
    /// The distance in `b` from one step to the next.
    pub step_bytes: usize,
    /// The distance in `b` from one panel of 16 columns to the next.
    pub panel_bytes: usize,
}

/// `c = a · b` or `c += a · b`, in int32.
pub(super) struct Int16Matmul<'a> {
    pub a: &'a [u32],
    pub rows: usize,
    pub runs: &'a [DepthRun<'a>],
    /// The panels of 16 columns. An odd number may be rounded up.
    pub panels: usize,
    pub c: &'a mut [u32],
    pub c_stride: usize,
    /// Whether the result is added to `c`, or replaces it.
    pub accumulate: bool,
    pub prefetcher: &'a mut Prefetcher,
}

/// Loads 16 pairs of integers, each as a word of two int16.
#[inline(always)]
pub(super) fn load_pairs<S: Simd, T: KvInteger>(simd: S, pairs: [[T; 2]; LANES]) -> Words<S> {
    let mut wide = [0i16; 2 * LANES];
    for (wide, &integer) in wide.iter_mut().zip(pairs.as_flattened()) {
        *wide = integer.into();
    }
    simd.words(bytemuck::must_cast(wide))
}

impl Int16Matmul<'_> {
    pub fn run<D: Dot, T: KvInteger>(self, dot: D) {
        // The constant keeps the kernel of two panels from being compiled where it never runs.
        if const { takes_two_panels(D::Simd::REGISTERS, 1) }
            && takes_two_panels(D::Simd::REGISTERS, self.rows)
            && self.panels > 1
        {
            self.in_panels::<D, T, 2>(dot);
        } else {
            self.in_panels::<D, T, 1>(dot);
        }
    }

    fn in_panels<D: Dot, T: KvInteger, const PANELS: usize>(mut self, dot: D) {
        dot.enter(
            #[inline(always)]
            move || {
                for panel in (0..self.panels).step_by(PANELS) {
                    each_tile!(self.rows, tile_rows::<D::Simd>(PANELS), |first, ROWS| {
                        self.tile::<D, T, ROWS, PANELS>(dot, first, panel)
                    });
                }
            },
        );
    }

    /// Computes `ROWS` rows of `PANELS` panels of `c`, whose sums stay in registers throughout.
    #[inline(always)]
    fn tile<D: Dot, T: KvInteger, const ROWS: usize, const PANELS: usize>(
        &mut self,
        dot: D,
        first_row: usize,
        first_panel: usize,
    ) {
        let simd = dot.simd();
        let c = &mut self.c[first_row * self.c_stride + first_panel * LANES..];
        let c = &mut c[..(ROWS - 1) * self.c_stride + PANELS * LANES];
        let c_offset = |row: usize, panel: usize| row * self.c_stride + panel * LANES;
        let mut sums = [[simd.splat_word(0); PANELS]; ROWS];
        if self.accumulate {
            for row in 0..ROWS {
                for panel in 0..PANELS {
                    // SAFETY: `c` was cut to end with the last row's last panel.
                    let sum = unsafe {
                        let address = c.as_ptr().add(c_offset(row, panel));
                        address.cast::<[u32; LANES]>().read()
                    };
                    sums[row][panel] = simd.words(sum);
                }
            }
        }
        for run in self.runs {
            let a = &self.a[first_row * ROW_WORDS + run.first_word..];
            let a = &a[..(ROWS - 1) * ROW_WORDS + run.steps];
            let last_step = (PANELS - 1) * run.panel_bytes + (run.steps - 1) * run.step_bytes;
            let b = &run.b[first_panel * run.panel_bytes..];
            let b = &b[..last_step + size_of::<[[T; 2]; LANES]>()];
            self.prefetcher
                .advance(run.steps * PANELS * size_of::<[[T; 2]; LANES]>(), ROWS);
            for step in 0..run.steps {
                let mut columns = [simd.splat_word(0); PANELS];
                for panel in 0..PANELS {
                    let offset = panel * run.panel_bytes + step * run.step_bytes;
                    // SAFETY: `b` was cut to end with the last panel's last step.
                    let pairs = unsafe {
                        let address = b.as_ptr().add(offset);
                        address.cast::<[[T; 2]; LANES]>().read_unaligned()
                    };
                    columns[panel] = load_pairs(simd, pairs);
                }
                for row in 0..ROWS {
                    // SAFETY: `a` was cut to end with the last row's last step.
                    let pair = simd.splat_word(unsafe { *a.get_unchecked(row * ROW_WORDS + step) });
                    for panel in 0..PANELS {
                        sums[row][panel] =
                            dot.add_int16_products(sums[row][panel], columns[panel], pair);
                    }
                }
            }
        }
        for row in 0..ROWS {
            for panel in 0..PANELS {
                // SAFETY: `c` was cut to end with the last row's last panel.
                unsafe {
                    let address = c.as_mut_ptr().add(c_offset(row, panel));
                    address
                        .cast::<[u32; LANES]>()
                        .write(sums[row][panel].to_array());
                }
            }
        }
    }
}
