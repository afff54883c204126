//! The f32 microkernel, which attention uses too.
//!
//! Each output is one chain of fused multiply-adds in input order, so it has the same bits whatever
//! tile computes it.

#![allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep values in registers"
)]

use super::prefetch::StreamPrefetcher;
use super::tile::{CHUNK, each_tile, tile_rows};
use crate::cpu::isa::{Floats, LANES, Simd, Words, keep_in_order};

/// The floats from one row of the left operand to the next: a chunk, and the two vectors that may be
/// written past its end. One more makes the number of lines odd, so rows use different cache sets.
pub const ROW_STRIDE: usize = CHUNK + 3 * LANES;

/// How the right operand is stored.
pub trait FloatFormat {
    /// What a panel holds of one step.
    type Step: bytemuck::Pod;
    /// The inputs of a step.
    const INPUTS: usize = 1;

    /// The values for one input of a step. Only bf16 needs `upper_halves`, which masks the upper
    /// half of each word.
    fn widen<S: Simd>(simd: S, step: Self::Step, input: usize, upper_halves: Words<S>)
    -> Floats<S>;
}

/// A word has two inputs, so that a shift widens one and a mask the other.
pub struct Bf16;
pub struct F16;
pub struct F32;

impl FloatFormat for Bf16 {
    type Step = [u32; LANES];
    const INPUTS: usize = 2;

    #[inline(always)]
    fn widen<S: Simd>(
        simd: S,
        step: Self::Step,
        input: usize,
        upper_halves: Words<S>,
    ) -> Floats<S> {
        let pairs = simd.words(step);
        let bits = if input == 0 {
            pairs << 16
        } else {
            pairs & upper_halves
        };
        bits.floats()
    }
}

impl FloatFormat for F16 {
    type Step = [u16; LANES];

    #[inline(always)]
    fn widen<S: Simd>(simd: S, step: Self::Step, _: usize, _: Words<S>) -> Floats<S> {
        simd.halves(step)
    }
}

impl FloatFormat for F32 {
    type Step = [f32; LANES];

    #[inline(always)]
    fn widen<S: Simd>(simd: S, step: Self::Step, _: usize, _: Words<S>) -> Floats<S> {
        simd.floats(step)
    }
}

/// `c = a · b` or `c += a · b`, for one or two panels of columns.
pub struct FloatMatmul<'a> {
    /// Its rows are [`ROW_STRIDE`] apart.
    pub a: &'a [f32],
    pub rows: usize,
    /// The columns of `a`, which are at most a chunk.
    pub depth: usize,
    pub b: &'a [u8],
    /// The bytes from one of `b`'s panels to the next.
    pub b_panel_stride: usize,
    /// The bytes from one of `b`'s steps to the next.
    pub b_step_stride: usize,
    pub c: &'a mut [f32],
    /// The floats from one row of `c` to the next.
    pub c_stride: usize,
    /// Whether the result is added to `c`, and does not replace it.
    pub accumulate: bool,
}

impl FloatMatmul<'_> {
    /// How often [`run`](Self::run) steps its prefetcher, at least.
    pub fn steps<S: Simd, F: FloatFormat, const PANELS: usize>(
        _: S,
        rows: usize,
        depth: usize,
    ) -> usize {
        let tiles = (rows / tile_rows::<S>(PANELS)).max(1);
        tiles * depth.div_ceil(F::INPUTS)
    }

    pub fn run<S: Simd, F: FloatFormat, const PANELS: usize>(
        mut self,
        simd: S,
        prefetcher: &mut StreamPrefetcher,
    ) {
        simd.enter(
            #[inline(always)]
            move || {
                each_tile!(self.rows, tile_rows::<S>(PANELS), |first_row, ROWS| {
                    *prefetcher = self.run_tile::<S, F, ROWS, PANELS>(simd, first_row, *prefetcher)
                })
            },
        );
    }

    /// The prefetcher goes in and out by value, so that it stays in registers meanwhile.
    #[inline(always)]
    fn run_tile<S: Simd, F: FloatFormat, const ROWS: usize, const PANELS: usize>(
        &mut self,
        simd: S,
        first_row: usize,
        mut prefetcher: StreamPrefetcher,
    ) -> StreamPrefetcher {
        let panel_stride = self.b_panel_stride;
        let step_stride = self.b_step_stride;
        let steps = self.depth.div_ceil(F::INPUTS);
        assert!(steps > 0 && steps * F::INPUTS <= CHUNK);
        // These two are the only bounds checks of the inner loop.
        let a_len = (ROWS - 1) * ROW_STRIDE + steps * F::INPUTS;
        let b_len = (PANELS - 1) * panel_stride + (steps - 1) * step_stride + size_of::<F::Step>();
        let a = &self.a[first_row * ROW_STRIDE..][..a_len];
        let b = &self.b[..b_len];
        // Where the compiler knows this mask, it turns the masking into a blend, which on AMD
        // competes with the multiply-adds and costs a fifth of their rate.
        let mask = if F::INPUTS == 2 {
            std::hint::black_box(0xffff_0000)
        } else {
            0
        };
        let upper_halves = simd.splat_word(mask);

        let mut sums = [[simd.splat(0.0); PANELS]; ROWS];
        if self.accumulate {
            for row in 0..ROWS {
                let c = self.c_row::<PANELS>(first_row + row);
                for panel in 0..PANELS {
                    sums[row][panel] = simd.floats(c[panel]);
                }
            }
        }
        for step in 0..steps {
            prefetcher.step::<PANELS>();
            for input in 0..F::INPUTS {
                let mut weights = sums[0];
                for panel in 0..PANELS {
                    let offset = panel * panel_stride + step * step_stride;
                    // SAFETY: `b` was cut to end with the last panel's last step.
                    let stored =
                        unsafe { b.as_ptr().add(offset).cast::<F::Step>().read_unaligned() };
                    weights[panel] = F::widen(simd, stored, input, upper_halves);
                }
                for row in 0..ROWS {
                    let index = row * ROW_STRIDE + step * F::INPUTS + input;
                    // SAFETY: `a` was cut to end with the last row's last input.
                    let x = simd.splat(unsafe { *a.get_unchecked(index) });
                    for panel in 0..PANELS {
                        sums[row][panel] = x.mul_add(weights[panel], sums[row][panel]);
                    }
                }
                keep_in_order();
            }
        }
        for row in 0..ROWS {
            let c = self.c_row::<PANELS>(first_row + row);
            for panel in 0..PANELS {
                c[panel] = sums[row][panel].to_array();
            }
        }
        prefetcher
    }

    /// One row of `c`, as a vector for each panel.
    #[inline(always)]
    fn c_row<const PANELS: usize>(&mut self, row: usize) -> &mut [[f32; LANES]] {
        let values = &mut self.c[row * self.c_stride..][..PANELS * LANES];
        values.as_chunks_mut().0
    }
}
