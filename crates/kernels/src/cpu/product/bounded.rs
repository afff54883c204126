//! The matmul with the 8-bit form of `--quantize`: bytes times bytes, under one scale for a long run
//! of inputs.
//!
//! Weights and activations are both [rotated](crate::hadamard), which is what lets a scale be that
//! wide. They are also *bounded*, for processors without VNNI. Those sum products of bytes in 16
//! bits, eight products to a lane, which whole bytes could overflow. So the scales keep the L2 norm
//! of each lane's eight numbers small enough that by Cauchy-Schwarz they cannot. Rotated values are
//! close to Gaussian, and the bound then costs a small part of a bit.

#![allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep values in registers"
)]

use bytemuck::{Pod, Zeroable};

use super::codes::BLOCKS;
use super::int16::add_scaled;
use super::pieces::Pieces;
use super::tile::{Bursts, CHUNK, each_tile};
use crate::cpu::isa::{BoundedBlock, Dot, Floats, LANES, Line, Simd};
use crate::cpu::lanes::{ROUND, largest_lane, largest_size, load, swapped};
use crate::hadamard::rotate;
use crate::quantized::{BLOCK, STEPS, WIDE_RUN};

/// The scales of a chunk.
pub(super) const RUNS: usize = CHUNK / WIDE_RUN;
const RUN_BLOCKS: usize = WIDE_RUN / BLOCK;
/// A run of a panel: its scales, and its codes.
pub(super) const RUN_LINES: usize = 1 + RUN_BLOCKS * STEPS;
/// The code of a weight of zero.
const MIDDLE: i32 = 128;

/// What the integers of a run stay within, before they are rounded.
pub(in crate::cpu) struct Bounds {
    /// Of the sum of two neighbours.
    pair_sum: f32,
    /// Of the eight numbers that share a lane. Rounding adds less than 1.5.
    lane_norm: f32,
}

/// With that added, the two norms are 204 and 160, whose product fits in 16 bits.
pub(in crate::cpu) const WEIGHT_BOUNDS: Bounds = Bounds {
    pair_sum: f32::INFINITY,
    lane_norm: 202.5,
};
/// The instruction saturates the sum of two products. With codes up to 255 and a rounded pair's sum
/// up to 128, it never has to.
const ACTIVATION_BOUNDS: Bounds = Bounds {
    pair_sum: 127.9,
    lane_norm: 158.5,
};

/// One chunk of one row of activations.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct BoundedChunk {
    pub blocks: [BoundedBlock; BLOCKS],
    pub scales: [f32; RUNS],
    /// What a run's dot product with unsigned codes starts from, so that the middle code is zero.
    pub starts: [u32; RUNS],
}

/// The least scale at which a run's values fit in bytes, and keep the bounds. It keeps NaN.
#[inline(always)]
pub(in crate::cpu) fn bounded_scale<S: Simd>(simd: S, values: &[f32], bounds: &Bounds) -> f32 {
    const LARGEST_BYTE: f32 = 127.4;
    let largest = largest_size(simd, values).clamp(1e-30, f32::INFINITY);
    // Relative to the largest, so that no square overflows.
    let inverse = largest.recip();
    let mut pair_sums = simd.splat(0.0);
    let mut lane_squares = simd.splat(0.0);
    for vector in values.chunks_exact(LANES) {
        let x = load(simd, vector, 0.0) * inverse;
        let pairs = x + swapped::<S, 1>(simd, x);
        pair_sums = pair_sums.max((pairs.bits() & 0x7fff_ffff).floats());
        lane_squares = lane_squares.max(lane_totals(simd, x * x));
    }
    let for_pairs = largest_lane(pair_sums) / bounds.pair_sum;
    let for_lanes = largest_lane(lane_squares).sqrt() / bounds.lane_norm;
    largest * for_pairs.max(for_lanes).max(1.0 / LARGEST_BYTE)
}

/// Of 16 inputs, a 16-bit lane sums the first two of each four, or the last two. This gives each
/// input the total of its lane.
#[inline(always)]
fn lane_totals<S: Simd>(simd: S, x: Floats<S>) -> Floats<S> {
    let pairs = x + swapped::<S, 1>(simd, x);
    let halves = pairs + swapped::<S, 4>(simd, pairs);
    halves + swapped::<S, 8>(simd, halves)
}

impl BoundedChunk {
    #[inline(always)]
    pub fn round<S: Simd>(simd: S, values: &[f32]) -> Self {
        let mut rotated = [0.0; CHUNK];
        rotated.copy_from_slice(values);
        rotate(&mut rotated);
        let mut chunk = Self::zeroed();
        let runs = rotated
            .chunks_exact(WIDE_RUN)
            .zip(chunk.blocks.chunks_exact_mut(RUN_BLOCKS));
        for (run, (values, blocks)) in runs.enumerate() {
            let scale = bounded_scale(simd, values, &ACTIVATION_BOUNDS);
            let inverse = scale.recip();
            let mut run_start = 0i32;
            for (index, vector) in values.chunks_exact(LANES).enumerate() {
                let rounded = load(simd, vector, 0.0) * inverse + ROUND;
                let block = &mut blocks[index / 2];
                let bytes: &mut [[u8; LANES]; 2] = bytemuck::must_cast_mut(&mut block.bytes);
                for (byte, word) in bytes[index % 2].iter_mut().zip(rounded.bits().to_array()) {
                    *byte = word as u8;
                }
                let totals = lane_totals(simd, rounded - ROUND).to_array();
                let first = (totals[0] as i32).wrapping_mul(-MIDDLE);
                let last = (totals[2] as i32).wrapping_mul(-MIDDLE);
                block.starts[index % 2] = u32::from(first as u16) | u32::from(last as u16) << 16;
                run_start = run_start.wrapping_add(first).wrapping_add(last);
            }
            chunk.scales[run] = scale;
            chunk.starts[run] = run_start.cast_unsigned();
        }
        chunk
    }
}

pub(super) fn multiply<D: Dot, const PANELS: usize>(dot: D, mut pieces: Pieces<PANELS>) {
    dot.enter(
        #[inline(always)]
        move || {
            while let Some(piece) = pieces.next() {
                let mut panels = piece.panels();
                for panel in &mut panels {
                    *panel = &panel[piece.chunk * RUNS * RUN_LINES..][..RUNS * RUN_LINES];
                }
                let x: &[BoundedChunk] = bytemuck::cast_slice(piece.x);
                let sums = piece.sums;
                let tiles = (sums.len() / D::BOUNDED_ROWS).max(1);
                let mut ahead = piece.ahead.in_bursts(tiles * BLOCKS);
                each_tile!(sums.len(), D::BOUNDED_ROWS, |first, ROWS| {
                    tile::<D, ROWS, PANELS>(
                        dot,
                        panels,
                        &x[first..],
                        &mut sums[first..],
                        &mut ahead,
                    )
                });
            }
        },
    );
}

#[inline(always)]
fn tile<D: Dot, const ROWS: usize, const PANELS: usize>(
    dot: D,
    panels: [&[Line]; PANELS],
    x: &[BoundedChunk],
    sums: &mut [[Line; PANELS]],
    ahead: &mut Bursts,
) {
    let simd = dot.simd();
    let x = &x[..ROWS];
    let sums = &mut sums[..ROWS];
    for run in 0..RUNS {
        let mut dots = [[simd.splat_word(0); PANELS]; ROWS];
        if !D::CENTRES_BOUNDED_CODES {
            for row in 0..ROWS {
                dots[row] = [simd.splat_word(x[row].starts[run]); PANELS];
            }
        }
        let mut runs = panels;
        for panel in 0..PANELS {
            runs[panel] = &panels[panel][run * RUN_LINES..][..RUN_LINES];
        }
        for block in 0..RUN_BLOCKS {
            ahead.burst::<PANELS>();
            let mut codes = [&runs[0][1..].as_chunks().0[block]; PANELS];
            for panel in 0..PANELS {
                codes[panel] = &runs[panel][1..].as_chunks().0[block];
            }
            let mut rows = [&x[0].blocks[0]; ROWS];
            for row in 0..ROWS {
                rows[row] = &x[row].blocks[run * RUN_BLOCKS + block];
            }
            dot.bounded_bytes(&mut dots, codes, rows);
        }
        for row in 0..ROWS {
            for panel in 0..PANELS {
                let sum = &mut sums[row][panel];
                add_scaled(
                    simd,
                    dots[row][panel],
                    &runs[panel][0],
                    x[row].scales[run],
                    sum,
                );
            }
        }
    }
}
