//! Rounds weights to the rotated formats of `--quantize`.

use std::sync::LazyLock;

use half::f16;

use super::isa::{Floats, Isa, LANES, Simd, with_simd};
use super::lanes::{ROUNDING_BIAS, load, max_lane, sum_lanes};
use super::matmul::rounding::bounded::{WEIGHT_BOUNDS, bounded_scale};
use crate::hadamard::rotate;
use crate::quantized::{BLOCK, Quantized, ROTATED_GROUP, WIDE_RUN};

/// The largest integer scale of the 4-bit format. Times a code, it still fits in a byte.
const MAX_STEP_FACTOR: f32 = 17.0;
const MAX_NIBBLE: f32 = 15.0;
const MAX_BYTE: f32 = 255.0;
const MIDDLE_BYTE: f32 = 128.0;
const BLOCKS_PER_GROUP: usize = ROTATED_GROUP / BLOCK;

/// The values that codes stand for: `code * step - offset`.
#[derive(Clone, Copy)]
struct Grid {
    step: f32,
    offset: f32,
    max_code: f32,
}

/// Appends the scales of `values` as the format stores them, and writes one code a byte.
pub(crate) fn quantize_rotated(
    format: Quantized,
    values: &[f32],
    scales: &mut Vec<u8>,
    codes: &mut [u8],
) {
    static ISA: LazyLock<Isa> = LazyLock::new(Isa::fastest);
    let (groups, _) = values.as_chunks::<ROTATED_GROUP>();
    let (group_codes, _) = codes.as_chunks_mut::<ROTATED_GROUP>();
    with_simd!(*ISA, simd => for (values, codes) in groups.iter().zip(group_codes) {
        let mut rotated = *values;
        rotate(&mut rotated);
        match format.bits {
            8 => round_to_bytes(simd, &rotated, scales, codes),
            _ => round_to_nibbles(simd, &rotated, scales, codes),
        }
    });
}

/// Each run of 128 weights has a float scale, and the middle code stands for zero.
#[inline(always)]
fn round_to_bytes<S: Simd>(
    simd: S,
    values: &[f32; ROTATED_GROUP],
    scales: &mut Vec<u8>,
    codes: &mut [u8; ROTATED_GROUP],
) {
    for (values, codes) in values
        .chunks_exact(WIDE_RUN)
        .zip(codes.chunks_exact_mut(WIDE_RUN))
    {
        let scale = bounded_scale(simd, values, &WEIGHT_BOUNDS);
        scales.extend(scale.to_le_bytes());
        let grid = Grid {
            step: scale,
            offset: MIDDLE_BYTE * scale,
            max_code: MAX_BYTE,
        };
        grid.write_codes(simd, values, codes);
    }
}

/// As in Q4_K, each block has an integer scale and an integer offset, and the group has a float
/// that each of the two counts in.
#[inline(always)]
fn round_to_nibbles<S: Simd>(
    simd: S,
    values: &[f32; ROTATED_GROUP],
    scales: &mut Vec<u8>,
    codes: &mut [u8; ROTATED_GROUP],
) {
    /// A block's grid may start a little below its lowest value.
    const OFFSET_ROOM: f32 = 1.25;
    let (blocks, _) = values.as_chunks::<BLOCK>();
    let mut extents = [Extent {
        lowest: 0.0,
        highest: 0.0,
    }; BLOCKS_PER_GROUP];
    for (extent, block) in extents.iter_mut().zip(blocks) {
        let first = load(simd, block, 0.0);
        let second = load(simd, &block[LANES..], 0.0);
        // An offset cannot be negative, so every grid reaches down to zero.
        extent.lowest = -max_lane((-first).max(-second)).max(0.0);
        extent.highest = max_lane(first.max(second));
    }
    let mut widest = 0f32;
    let mut deepest = 0f32;
    for extent in &extents {
        widest = widest.max(extent.highest - extent.lowest);
        deepest = deepest.max(-extent.lowest);
    }
    let step_unit = positive_half(widest / (MAX_NIBBLE * MAX_STEP_FACTOR));
    let offset_unit = positive_half(OFFSET_ROOM * deepest / MAX_BYTE);
    scales.extend(step_unit.to_le_bytes());
    scales.extend(offset_unit.to_le_bytes());

    let units = Units {
        step: step_unit.to_f32(),
        offset: offset_unit.to_f32(),
    };
    for ((block, extent), codes) in blocks
        .iter()
        .zip(extents)
        .zip(codes.chunks_exact_mut(BLOCK))
    {
        let factors = best_factors(simd, block, extent, units);
        scales.extend([factors.step as u8, factors.offset as u8]);
        units.grid(factors).write_codes(simd, block, codes);
    }
}

/// Weights too small for a scale in f16 still get the least one.
fn positive_half(scale: f32) -> f16 {
    f16::from_f32(scale).max(f16::from_bits(1))
}

/// The range that the grid of a block must span.
#[derive(Clone, Copy)]
struct Extent {
    lowest: f32,
    highest: f32,
}

/// A block's integer scale and integer offset.
#[derive(Clone, Copy)]
struct Factors {
    step: f32,
    offset: f32,
}

/// The two floats of a group, which the [`Factors`] of its blocks multiply.
#[derive(Clone, Copy)]
struct Units {
    step: f32,
    offset: f32,
}

impl Units {
    #[inline(always)]
    fn grid(self, factors: Factors) -> Grid {
        Grid {
            step: factors.step * self.step,
            offset: factors.offset * self.offset,
            max_code: MAX_NIBBLE,
        }
    }
}

/// The integer scale and offset that round a block best, among those near the grid that just spans
/// it. Clipping its ends a little often rounds the other values better.
#[inline(always)]
fn best_factors<S: Simd>(simd: S, block: &[f32; BLOCK], extent: Extent, units: Units) -> Factors {
    const STEP_CHANGES: [f32; 3] = [-1.0, 0.0, 1.0];
    /// How far the grid is moved, in steps.
    const SHIFTS: [f32; 7] = [0.0, -0.15, 0.15, -0.3, 0.3, -0.45, 0.45];
    let spanning = ((extent.highest - extent.lowest) / (MAX_NIBBLE * units.step)).floor();
    let middle = (extent.highest + extent.lowest) / 2.0;
    let inverse_offset_unit = units.offset.recip();
    let mut min_error = f32::INFINITY;
    let mut best = Factors {
        step: 1.0,
        offset: 0.0,
    };
    for change in STEP_CHANGES {
        let step_factor = (spanning + change).clamp(1.0, MAX_STEP_FACTOR);
        for shift in SHIFTS {
            let offset = (MAX_NIBBLE / 2.0 + shift) * step_factor * units.step - middle;
            let offset_factor = (offset * inverse_offset_unit).round_ties_even();
            let factors = Factors {
                step: step_factor,
                offset: offset_factor.clamp(0.0, MAX_BYTE),
            };
            let error = units.grid(factors).squared_error(simd, block);
            if error < min_error {
                min_error = error;
                best = factors;
            }
        }
    }
    best
}

impl Grid {
    /// Where 16 values lie on the grid, in steps from its lowest code.
    #[inline(always)]
    fn coordinates<S: Simd>(self, simd: S, values: &[f32]) -> Floats<S> {
        (load(simd, values, 0.0) + self.offset) * self.step.recip()
    }

    #[inline(always)]
    fn nearest_codes<S: Simd>(self, simd: S, coordinates: Floats<S>) -> Floats<S> {
        let not_negative = coordinates.max(simd.splat(0.0));
        // Vectors have no `min`, so this negates a `max`.
        let clamped = -(-not_negative).max(simd.splat(-self.max_code));
        (clamped + ROUNDING_BIAS) - ROUNDING_BIAS
    }

    #[inline(always)]
    fn squared_error<S: Simd>(self, simd: S, block: &[f32; BLOCK]) -> f32 {
        let mut squares = simd.splat(0.0);
        for vector in block.chunks_exact(LANES) {
            let coordinates = self.coordinates(simd, vector);
            let errors = self.nearest_codes(simd, coordinates) - coordinates;
            squares = errors.mul_add(errors, squares);
        }
        sum_lanes(squares) * self.step * self.step
    }

    #[inline(always)]
    fn write_codes<S: Simd>(self, simd: S, values: &[f32], codes: &mut [u8]) {
        let (code_vectors, _) = codes.as_chunks_mut::<LANES>();
        for (vector, codes) in values.chunks_exact(LANES).zip(code_vectors) {
            let nearest = self.nearest_codes(simd, self.coordinates(simd, vector));
            for (code, word) in codes
                .iter_mut()
                .zip((nearest + ROUNDING_BIAS).bits().to_array())
            {
                *code = word as u8;
            }
        }
    }
}
