//! The f32 product. Each output is one chain of fused multiply-adds in input order, so it is the
//! same whatever tile computes it. Attention uses it too.

#![allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep values in registers"
)]

use super::tile::{Ahead, CHUNK, each_tile, tile_rows};
use crate::cpu::isa::{Floats, LANES, Simd, Words};

/// The distance between rows of the left operand: a chunk and two vectors' excess, in an odd
/// number of lines to spread over the cache.
pub const ROW_STRIDE: usize = CHUNK + 3 * LANES;

/// How the right operand is stored.
pub trait Format {
    /// What a panel holds of one step.
    type Step: bytemuck::Pod;
    /// The inputs of a step.
    const INPUTS: usize = 1;

    /// The values for one input of a step. `upper` masks each word's upper half.
    fn widen<S: Simd>(simd: S, step: Self::Step, input: usize, upper: Words<S>) -> Floats<S>;
}

/// Two inputs a word, so that a shift widens one and a mask the other.
pub struct Bf16;
pub struct F16;
pub struct F32;

impl Format for Bf16 {
    type Step = [u32; LANES];
    const INPUTS: usize = 2;

    #[inline(always)]
    fn widen<S: Simd>(simd: S, step: Self::Step, input: usize, upper: Words<S>) -> Floats<S> {
        if input == 0 {
            simd.words(step) << 16
        } else {
            simd.words(step) & upper
        }
        .floats()
    }
}

impl Format for F16 {
    type Step = [u16; LANES];

    #[inline(always)]
    fn widen<S: Simd>(simd: S, step: Self::Step, _: usize, _: Words<S>) -> Floats<S> {
        simd.halves(step)
    }
}

impl Format for F32 {
    type Step = [f32; LANES];

    #[inline(always)]
    fn widen<S: Simd>(simd: S, step: Self::Step, _: usize, _: Words<S>) -> Floats<S> {
        simd.floats(step)
    }
}

/// `c = a · b` or `c += a · b`, for one or two panels of columns.
pub struct Product<'a> {
    /// Its rows are [`ROW_STRIDE`] apart.
    pub a: &'a [f32],
    pub rows: usize,
    pub depth: usize,
    pub b: &'a [u8],
    /// The bytes from one of `b`'s panels to the next, and from one step to the next.
    pub b_strides: [usize; 2],
    pub c: &'a mut [f32],
    pub c_stride: usize,
    pub adds: bool,
}

impl Product<'_> {
    /// How often [`run`](Self::run) takes a step of its `ahead`, at least.
    pub fn steps<S: Simd, F: Format, const PANELS: usize>(
        _: S,
        rows: usize,
        depth: usize,
    ) -> usize {
        (rows / tile_rows::<S>(PANELS)).max(1) * depth.div_ceil(F::INPUTS)
    }

    pub fn run<S: Simd, F: Format, const PANELS: usize>(mut self, simd: S, ahead: &mut Ahead) {
        simd.enter(
            #[inline(always)]
            move || {
                each_tile!(self.rows, tile_rows::<S>(PANELS), |first, ROWS| {
                    *ahead = self.tile::<S, F, ROWS, PANELS>(simd, first, *ahead)
                })
            },
        );
    }

    #[inline(always)]
    fn tile<S: Simd, F: Format, const ROWS: usize, const PANELS: usize>(
        &mut self,
        simd: S,
        first: usize,
        mut ahead: Ahead,
    ) -> Ahead {
        let (steps, [panel_stride, step_stride]) = (self.depth.div_ceil(F::INPUTS), self.b_strides);
        assert!(steps > 0 && steps * F::INPUTS <= CHUNK);
        let a = &self.a[first * ROW_STRIDE..][..(ROWS - 1) * ROW_STRIDE + steps * F::INPUTS];
        let b = &self.b
            [..(PANELS - 1) * panel_stride + (steps - 1) * step_stride + size_of::<F::Step>()];
        // Where the compiler knows this mask, it turns the masking into a blend, which on AMD
        // competes with the multiply-adds and costs a fifth of their rate.
        let upper = simd.splat_word(if F::INPUTS == 2 {
            std::hint::black_box(0xffff_0000)
        } else {
            0
        });

        let mut sums = [[simd.splat(0.0); PANELS]; ROWS];
        if self.adds {
            for row in 0..ROWS {
                let c = self.c[(first + row) * self.c_stride..][..PANELS * LANES]
                    .as_chunks()
                    .0;
                for panel in 0..PANELS {
                    sums[row][panel] = simd.floats(c[panel]);
                }
            }
        }
        for step in 0..steps {
            ahead.step::<PANELS>();
            for input in 0..F::INPUTS {
                let mut weights = sums[0];
                for panel in 0..PANELS {
                    // SAFETY: `b` was cut to end with the last panel's last step.
                    let stored = unsafe {
                        b.as_ptr()
                            .add(panel * panel_stride + step * step_stride)
                            .cast::<F::Step>()
                            .read_unaligned()
                    };
                    weights[panel] = F::widen(simd, stored, input, upper);
                }
                for row in 0..ROWS {
                    // SAFETY: `a` was cut to end with the last row's last input.
                    let x = simd.splat(unsafe {
                        *a.get_unchecked(row * ROW_STRIDE + step * F::INPUTS + input)
                    });
                    for panel in 0..PANELS {
                        sums[row][panel] = x.mul_add(weights[panel], sums[row][panel]);
                    }
                }
                // Hoisting the next input's weights would push sums out of the registers.
                std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
            }
        }
        for row in 0..ROWS {
            let c = self.c[(first + row) * self.c_stride..][..PANELS * LANES]
                .as_chunks_mut()
                .0;
            for panel in 0..PANELS {
                c[panel] = sums[row][panel].to_array();
            }
        }
        ahead
    }
}
