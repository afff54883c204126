//! The rounding of `--quantize`'s 8-bit form: int8, with one scale for a long run of inputs.
//!
//! Weights and activations are both [rotated](crate::hadamard), which is what lets a scale cover so
//! many inputs. They are also *bounded*, for processors without VNNI. Those sum products of bytes in
//! 16 bits, eight products to a lane, which whole bytes could overflow. So the scales keep the L2
//! norm of each lane's eight numbers small enough that by Cauchy-Schwarz they cannot. Rotated values
//! are close to Gaussian, and the bound then costs a small part of a bit.

use bytemuck::{Pod, Zeroable};

use super::int8::{MIN_MAGNITUDE, rotated};
use crate::cpu::isa::{BoundedBlock, Floats, LANES, Simd};
use crate::cpu::lanes::{ROUNDING_BIAS, load, max_abs, max_lane, swap_lanes};
use crate::cpu::matmul::tile::{CHUNK, CHUNK_BLOCKS};
use crate::quantized::{BLOCK, STEPS, WIDE_RUN};

/// The runs of a chunk. Each has one scale.
pub const CHUNK_RUNS: usize = CHUNK / WIDE_RUN;
pub const RUN_BLOCKS: usize = WIDE_RUN / BLOCK;
/// The lines of one run of a panel: one of scales, and then the codes.
pub const RUN_LINES: usize = 1 + RUN_BLOCKS * STEPS;
/// The code of a weight of zero.
const ZERO_CODE: i32 = 128;

/// What the scaled values of a run stay within, before they are rounded.
pub struct Bounds {
    /// The magnitude of the sum of two neighbours.
    max_pair_sum: f32,
    /// The norm of the eight numbers that share a 16-bit lane. Rounding adds less than 1.5.
    max_lane_norm: f32,
}

/// After rounding, the two norms are at most 204 and 160, whose product fits in int16.
pub const WEIGHT_BOUNDS: Bounds = Bounds {
    max_pair_sum: f32::INFINITY,
    max_lane_norm: 202.5,
};
/// `vpmaddubsw` saturates the sum of two products. With codes up to 255, and a rounded pair's sum
/// up to 128, it never has to.
const ACTIVATION_BOUNDS: Bounds = Bounds {
    max_pair_sum: 127.9,
    max_lane_norm: 158.5,
};

/// The smallest scale at which a run's values fit in bytes and keep the bounds. It is NaN if a
/// value is.
#[inline(always)]
pub fn bounded_scale<S: Simd>(simd: S, values: &[f32], bounds: &Bounds) -> f32 {
    /// This still rounds to 127.
    const MAX_BYTE: f32 = 127.4;
    const ALL_BUT_SIGN: u32 = 0x7fff_ffff;
    let largest = max_abs(simd, values).clamp(MIN_MAGNITUDE, f32::INFINITY);
    // Values are taken relative to the largest, so that no square overflows.
    let inverse = largest.recip();
    let mut max_pair_sums = simd.splat(0.0);
    let mut max_lane_squares = simd.splat(0.0);
    for vector in values.chunks_exact(LANES) {
        let x = load(simd, vector, 0.0) * inverse;
        let pair_sums = x + swap_lanes::<S, 1>(simd, x);
        max_pair_sums = max_pair_sums.max((pair_sums.bits() & ALL_BUT_SIGN).floats());
        max_lane_squares = max_lane_squares.max(lane_totals(simd, x * x));
    }
    let for_pairs = max_lane(max_pair_sums) / bounds.max_pair_sum;
    let for_lanes = max_lane(max_lane_squares).sqrt() / bounds.max_lane_norm;
    largest * for_pairs.max(for_lanes).max(1.0 / MAX_BYTE)
}

/// Gives each of 16 inputs the total of its 16-bit lane. One lane sums the first two of each four
/// inputs, and the other the last two.
#[inline(always)]
fn lane_totals<S: Simd>(simd: S, x: Floats<S>) -> Floats<S> {
    let twos = x + swap_lanes::<S, 1>(simd, x);
    let fours = twos + swap_lanes::<S, 4>(simd, twos);
    fours + swap_lanes::<S, 8>(simd, fours)
}

/// One chunk of one row of activations.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct BoundedChunk {
    pub blocks: [BoundedBlock; CHUNK_BLOCKS],
    pub scales: [f32; CHUNK_RUNS],
    /// What a run's dot product with unsigned codes starts from, so that code 128 is zero.
    pub starts: [u32; CHUNK_RUNS],
}

impl BoundedChunk {
    #[inline(always)]
    pub fn round<S: Simd>(simd: S, values: &[f32]) -> Self {
        let rotated = rotated(values);
        let mut chunk = Self::zeroed();
        let run_blocks = chunk.blocks.chunks_exact_mut(RUN_BLOCKS);
        for (run, (values, blocks)) in rotated.chunks_exact(WIDE_RUN).zip(run_blocks).enumerate() {
            let scale = bounded_scale(simd, values, &ACTIVATION_BOUNDS);
            let inverse_scale = scale.recip();
            let mut run_start = 0i32;
            for (index, vector) in values.chunks_exact(LANES).enumerate() {
                let block = &mut blocks[index / 2];
                let half = index % 2;
                let rounded = load(simd, vector, 0.0) * inverse_scale + ROUNDING_BIAS;
                let bytes: &mut [[u8; LANES]; 2] = bytemuck::must_cast_mut(&mut block.bytes);
                for (byte, word) in bytes[half].iter_mut().zip(rounded.bits().to_array()) {
                    *byte = word as u8;
                }

                // Inputs 0 and 2 belong to the low and to the high 16-bit lane.
                let totals = lane_totals(simd, rounded - ROUNDING_BIAS).to_array();
                let low_start = (totals[0] as i32).wrapping_mul(-ZERO_CODE);
                let high_start = (totals[2] as i32).wrapping_mul(-ZERO_CODE);
                block.starts[half] =
                    u32::from(low_start as u16) | u32::from(high_start as u16) << 16;
                run_start = run_start.wrapping_add(low_start).wrapping_add(high_start);
            }
            chunk.scales[run] = scale;
            chunk.starts[run] = run_start.cast_unsigned();
        }
        chunk
    }
}
