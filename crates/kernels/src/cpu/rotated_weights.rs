//! Rounds weights to the rotated forms of `--quantize`.

use std::sync::LazyLock;

use half::f16;

use super::isa::{Floats, Isa, LANES, Simd, with_simd};
use super::lanes::{ROUND, largest_lane, load, total};
use super::product::bounded::{WEIGHT_BOUNDS, bounded_scale};
use crate::Quantized;
use crate::hadamard::rotate;
use crate::quantized::{BLOCK, ROTATED_GROUP, WIDE_RUN};

/// The largest integer scale of the 4-bit form. Times a code, it still fits in a byte.
const LARGEST_FACTOR: f32 = 17.0;
const LARGEST_NIBBLE: f32 = 15.0;
const LARGEST_BYTE: f32 = 255.0;
const BLOCKS: usize = ROTATED_GROUP / BLOCK;

/// The values that codes stand for: `code * step - offset`.
#[derive(Clone, Copy)]
struct Grid {
    step: f32,
    offset: f32,
    largest_code: f32,
}

/// Appends the scales of `values` as the form stores them, and writes one code a byte.
pub(crate) fn quantize_rotated(
    form: Quantized,
    values: &[f32],
    scales: &mut Vec<u8>,
    codes: &mut [u8],
) {
    static ISA: LazyLock<Isa> = LazyLock::new(Isa::fastest);
    let groups = values
        .as_chunks::<ROTATED_GROUP>()
        .0
        .iter()
        .zip(codes.as_chunks_mut().0);
    with_simd!(*ISA, simd => for (values, codes) in groups {
        let mut rotated = *values;
        rotate(&mut rotated);
        match form.bits {
            8 => round_to_bytes(simd, &rotated, scales, codes),
            _ => round_to_nibbles(simd, &rotated, scales, codes),
        }
    });
}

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
            offset: 128.0 * scale,
            largest_code: LARGEST_BYTE,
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
    let blocks = values.as_chunks::<BLOCK>().0;
    let mut ranges = [Range {
        lowest: 0.0,
        highest: 0.0,
    }; BLOCKS];
    for (range, block) in ranges.iter_mut().zip(blocks) {
        let [first, second] = [load(simd, block, 0.0), load(simd, &block[LANES..], 0.0)];
        // An offset cannot be negative, so every grid reaches down to zero.
        range.lowest = -largest_lane((-first).max(-second)).max(0.0);
        range.highest = largest_lane(first.max(second));
    }
    let widest = ranges
        .iter()
        .fold(0f32, |most, range| most.max(range.highest - range.lowest));
    let deepest = ranges
        .iter()
        .fold(0f32, |most, range| most.max(-range.lowest));
    let step_unit = positive_half(widest / (LARGEST_NIBBLE * LARGEST_FACTOR));
    let offset_unit = positive_half(OFFSET_ROOM * deepest / LARGEST_BYTE);
    scales.extend(step_unit.to_le_bytes());
    scales.extend(offset_unit.to_le_bytes());

    let units = Units {
        step: step_unit.to_f32(),
        offset: offset_unit.to_f32(),
    };
    for ((block, range), codes) in blocks.iter().zip(ranges).zip(codes.chunks_exact_mut(BLOCK)) {
        let factors = best_factors(simd, block, range, units);
        scales.extend(factors.map(|factor| factor as u8));
        units.grid(factors).write_codes(simd, block, codes);
    }
}

/// Weights too small for a scale in f16 still get the least one.
fn positive_half(scale: f32) -> f16 {
    f16::from_f32(scale).max(f16::from_bits(1))
}

#[derive(Clone, Copy)]
struct Range {
    lowest: f32,
    highest: f32,
}

/// What a block's two integers count in.
#[derive(Clone, Copy)]
struct Units {
    step: f32,
    offset: f32,
}

impl Units {
    #[inline(always)]
    fn grid(self, [step, offset]: [f32; 2]) -> Grid {
        Grid {
            step: step * self.step,
            offset: offset * self.offset,
            largest_code: LARGEST_NIBBLE,
        }
    }
}

/// The integer scale and offset that round a block best, among those near the grid that just spans
/// it. Clipping its ends a little often rounds the other values better.
#[inline(always)]
fn best_factors<S: Simd>(simd: S, block: &[f32; BLOCK], range: Range, units: Units) -> [f32; 2] {
    const STEP_CHANGES: [f32; 3] = [-1.0, 0.0, 1.0];
    /// In steps.
    const SHIFTS: [f32; 7] = [0.0, -0.15, 0.15, -0.3, 0.3, -0.45, 0.45];
    let spanning = ((range.highest - range.lowest) / (LARGEST_NIBBLE * units.step)).floor();
    let middle = (range.highest + range.lowest) / 2.0;
    let inverse_offset_unit = units.offset.recip();
    let mut least_error = f32::INFINITY;
    let mut best = [1.0, 0.0];
    for change in STEP_CHANGES {
        let step_factor = (spanning + change).clamp(1.0, LARGEST_FACTOR);
        for shift in SHIFTS {
            let offset = (LARGEST_NIBBLE / 2.0 + shift) * step_factor * units.step - middle;
            let offset_factor = (offset * inverse_offset_unit).round_ties_even();
            let factors = [step_factor, offset_factor.clamp(0.0, LARGEST_BYTE)];
            let error = units.grid(factors).squared_error(simd, block);
            if error < least_error {
                least_error = error;
                best = factors;
            }
        }
    }
    best
}

impl Grid {
    /// Where 16 values lie on the grid, and their nearest codes.
    #[inline(always)]
    fn place<S: Simd>(self, simd: S, values: &[f32]) -> [Floats<S>; 2] {
        let places = (load(simd, values, 0.0) + self.offset) * self.step.recip();
        let clamped = -(-places.max(simd.splat(0.0))).max(simd.splat(-self.largest_code));
        [places, (clamped + ROUND) - ROUND]
    }

    #[inline(always)]
    fn squared_error<S: Simd>(self, simd: S, block: &[f32; BLOCK]) -> f32 {
        let mut squares = simd.splat(0.0);
        for vector in block.chunks_exact(LANES) {
            let [places, codes] = self.place(simd, vector);
            let errors = codes - places;
            squares = errors.mul_add(errors, squares);
        }
        total(squares) * self.step * self.step
    }

    #[inline(always)]
    fn write_codes<S: Simd>(self, simd: S, values: &[f32], codes: &mut [u8]) {
        for (vector, codes) in values
            .chunks_exact(LANES)
            .zip(codes.as_chunks_mut::<LANES>().0)
        {
            let [_, nearest] = self.place(simd, vector);
            for (code, word) in codes.iter_mut().zip((nearest + ROUND).bits().to_array()) {
                *code = word as u8;
            }
        }
    }
}
