//! The product with quantized weights. Each block of a row of activations is rounded to bytes by
//! its own scale. A block's dot product is an exact integer on any processor, and the blocks are
//! summed in order, so a result depends on its own row alone.

#![allow(clippy::needless_range_loop, reason = "constant ranges keep values in registers")]

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16};

use super::buffer::{Buffer, Unfilled};
use super::dot::{self, Codes, to_float};
use super::lanes::{LANES, total};
use super::linear::{even_parts, prefetch};
use super::packed::{Packed, widen_f16};
use super::team;
use crate::quantized::{BLOCK, Plane, STEPS};
use crate::{Quantized, Scales};

/// The rows that share one unpacking of the weights. Their sums stay in the first-level cache.
const MOST_ROWS: usize = 64;
/// The rows whose dot products are taken at once in 16 registers.
const TILE_ROWS: usize = 2;
/// How far ahead of its reading the stream of weights is prefetched.
const STREAM_LEAD: usize = 16 << 10;

/// One block of one row.
#[derive(Clone, Copy, Default)]
struct Rounded {
    /// Signed bytes.
    codes: [u32; STEPS],
    scale: f32,
    /// Of the rounded values: in the whole block, then in each half.
    sums: [f32; 3],
}

/// Some rows: all their first blocks, then all their second ones, and so on.
pub(super) struct Rows {
    rows: Range<usize>,
    blocks: Vec<Rounded>,
    /// The same codes as floats, where the processor has no integer dot product.
    floats: Vec<[f32; BLOCK]>,
}

/// Some rows times one group of panels.
pub(super) struct Task<'a> {
    pub rows: &'a Rows,
    pub weights: &'a Packed,
    pub form: Quantized,
    pub panels: Range<usize>,
    pub output: &'a Unfilled,
}

pub(super) fn round(level: Level, x: &Buffer) -> Vec<Rows> {
    let parts: Vec<_> = even_parts(x.rows(), MOST_ROWS).collect();
    team::map(parts.len(), 1, |part| {
        let rows = parts[part].clone();
        let mut blocks = vec![Rounded::default(); rows.len() * x.width() / BLOCK];
        let has_dot_product = dispatch!(level, simd => {
            for (index, row) in rows.clone().enumerate() {
                for (block, values) in blocks[index..].iter_mut().step_by(rows.len()).zip(x.row(row).as_chunks().0) {
                    *block = round_block(simd, values);
                }
            }
            dot::is_native(simd)
        });
        let widened =
            |block: &Rounded| bytemuck::cast::<_, [i8; BLOCK]>(block.codes).map(f32::from);
        let floats =
            if has_dot_product { Vec::new() } else { blocks.iter().map(widened).collect() };
        Rows { rows, blocks, floats }
    })
}

#[inline(always)]
fn round_block<S: Simd>(simd: S, values: &[f32; BLOCK]) -> Rounded {
    // Adding this leaves the nearest integer in the low bits.
    const ROUND: f32 = 12_582_912.0;
    let (low, high) =
        (f32x16::from_slice(simd, &values[..LANES]), f32x16::from_slice(simd, &values[LANES..]));
    let scale = low.abs().max(high.abs()).reduce_max().max(1e-30) / 127.0;
    let (low, high) = (low * scale.recip() + ROUND, high * scale.recip() + ROUND);
    let mut bytes = [0u8; BLOCK];
    for (bytes, half) in
        bytes.as_chunks_mut::<LANES>().0.iter_mut().zip([low.to_array(), high.to_array()])
    {
        for (byte, value) in bytes.iter_mut().zip(half) {
            *byte = value.to_bits() as u8;
        }
    }
    let (low, high) = (total(low - ROUND), total(high - ROUND));
    Rounded {
        codes: bytemuck::cast(bytes),
        scale,
        sums: [(low + high) * scale, low * scale, high * scale],
    }
}

impl Task<'_> {
    pub fn run(&self, level: Level) {
        macro_rules! sweep {
            ($bits:literal, $parts:literal) => {
                match self.rows.rows.len() {
                    1 => dispatch!(level, simd => self.sweep::<_, $bits, $parts, 1>(simd)),
                    _ => dispatch!(level, simd => self.sweep::<_, $bits, $parts, MOST_ROWS>(simd)),
                }
            };
        }
        match (self.form.bits, self.form.scales) {
            (_, Scales::NestedHalves) => sweep!(6, 2),
            (2, _) => sweep!(2, 1),
            (3, _) => sweep!(3, 1),
            (4, _) => sweep!(4, 1),
            (5, _) => sweep!(5, 1),
            (6, _) => sweep!(6, 1),
            _ => sweep!(8, 1),
        }
    }

    /// With `MOST` 1, the sums stay in registers.
    #[inline(always)]
    fn sweep<S: Simd, const BITS: usize, const PARTS: usize, const MOST: usize>(&self, simd: S) {
        let (weights, step_bytes) = (self.weights, 2 * S::u8s::LEN);
        let panel_bytes = weights.panel_bytes();
        let count = if MOST == 1 { 1 } else { self.rows.rows.len() };
        let sums = &mut [[S::f32s::splat(simd, 0.0); 2]; MOST][..count];
        for panel in self.panels.clone() {
            let bytes = &weights.bytes[panel * panel_bytes..][..panel_bytes];
            let from = |step: u32, steps: usize| {
                &bytes[step as usize * step_bytes..][..steps * step_bytes]
            };
            let blocks = weights.blocks.iter().zip(self.rows.blocks.chunks_exact(count));
            for (index, (steps, x)) in blocks.enumerate() {
                let (scales, codes) =
                    ([from(steps.scales[0], 1), from(steps.scales[1], 1)], from(steps.codes, BITS));
                for line in (0..(BITS + 1) * step_bytes).step_by(64) {
                    prefetch(codes.as_ptr().wrapping_add(STREAM_LEAD + line));
                }
                Block { task: self, index, scales, codes }
                    .add::<S, BITS, PARTS, MOST>(simd, x, sums);
            }
            for (row, sums) in self.rows.rows.clone().zip(&mut *sums) {
                for (index, sums) in sums.iter_mut().enumerate() {
                    let sums = std::mem::replace(sums, S::f32s::splat(simd, 0.0));
                    // SAFETY: only this task has these rows and this panel.
                    unsafe { weights.store(simd, self.output, row, 2 * panel + index, sums) };
                }
            }
        }
    }
}

/// One block of one panel.
struct Block<'a> {
    task: &'a Task<'a>,
    index: usize,
    scales: [&'a [u8]; 2],
    codes: &'a [u8],
}

/// For each part of a block, and each vector, the scales and the offsets.
type Factors<S, const PARTS: usize> = [[[<S as Simd>::f32s; 2]; 2]; PARTS];

#[inline(always)]
fn word<S: Simd>(simd: S, panel: &[u8], word: usize, vector: usize) -> S::u32s {
    S::u8s::from_slice(simd, &panel[(2 * word + vector) * S::u8s::LEN..][..S::u8s::LEN]).bitcast()
}

/// Adds one part of a block to a row's sums.
#[inline(always)]
fn accumulate<S: Simd, const PARTS: usize>(
    sums: &mut [S::f32s; 2],
    dots: [S::f32s; 2],
    x: &Rounded,
    factors: &Factors<S, PARTS>,
    part: usize,
) {
    for vector in 0..2 {
        let [scale, offset] = factors[part][vector];
        sums[vector] = (dots[vector] * x.scale)
            .mul_add_precise(scale, offset.mul_add_precise(x.sums[PARTS - 1 + part], sums[vector]));
    }
}

impl Block<'_> {
    /// Adds this block to each row's sums.
    #[inline(always)]
    fn add<S: Simd, const BITS: usize, const PARTS: usize, const MOST: usize>(
        &self,
        simd: S,
        x: &[Rounded],
        sums: &mut [[S::f32s; 2]],
    ) {
        let mut factors = [[[S::f32s::splat(simd, 0.0); 2]; 2]; PARTS];
        for part in 0..PARTS {
            factors[part] = [self.factors(simd, 0, part), self.factors(simd, 1, part)];
        }
        let (codes, steps) = (self.unpack::<S, BITS>(simd), STEPS / PARTS);
        if !dot::is_native(simd) {
            let (codes, rows) = (dot::widen(simd, &codes), &self.task.rows.floats);
            for ((x, floats), sums) in x.iter().zip(&rows[self.index * x.len()..]).zip(sums) {
                for part in 0..PARTS {
                    let inputs = 4 * part * steps..4 * (part + 1) * steps;
                    let dots = dot::of_floats(simd, &codes[inputs.clone()], &floats[inputs]);
                    accumulate::<S, PARTS>(sums, dots, x, &factors, part);
                }
            }
            return;
        }

        let codes = Codes::<S, BITS>::new(codes);
        macro_rules! tiles {
            ($rows:expr, $x:expr, $sums:expr) => {{
                let ((tiles, x), (tile_sums, sums)) =
                    ($x.as_chunks::<$rows>(), $sums.as_chunks_mut::<$rows>());
                for (x, sums) in tiles.iter().zip(tile_sums) {
                    for part in 0..PARTS {
                        let dots =
                            codes.times(simd, x.each_ref().map(|x| &x.codes), part * steps, steps);
                        for row in 0..$rows {
                            accumulate::<S, PARTS>(
                                &mut sums[row],
                                dots[row],
                                &x[row],
                                &factors,
                                part,
                            );
                        }
                    }
                }
                (x, sums)
            }};
        }
        // 32 registers hold all the codes. With 16, several rows share each reading of them.
        let (x, sums) =
            if S::f32s::LEN == 16 || MOST == 1 { (x, sums) } else { tiles!(TILE_ROWS, x, sums) };
        tiles!(1, x, sums);
    }

    /// For each step and each vector, four codes a lane.
    #[inline(always)]
    fn unpack<S: Simd, const BITS: usize>(&self, simd: S) -> [[S::u32s; 2]; STEPS] {
        let mut codes = [[S::u32s::splat(simd, 0); 2]; STEPS];
        macro_rules! plane {
            ($($index:literal)*) => {$(
                let plane = const { Plane::all(BITS)[$index] };
                for step in 0..if plane.width > 0 { STEPS } else { 0 } {
                    let (index, shift) = plane.place(step);
                    for vector in 0..2 {
                        let bits = word(simd, self.codes, index, vector);
                        let bits = if shift >= plane.start { bits >> (shift - plane.start) as u32 } else { bits << (plane.start - shift) as u32 };
                        codes[step][vector] |= bits & (plane.mask() << plane.start);
                    }
                }
            )*};
        }
        plane!(0 1 2 3);
        codes
    }

    /// The scales and the offsets of one part of the block.
    #[inline(always)]
    fn factors<S: Simd>(&self, simd: S, vector: usize, part: usize) -> [S::f32s; 2] {
        let form = self.task.form;
        let (first, second) =
            (word(simd, self.scales[0], 0, vector), word(simd, self.scales[1], 0, vector));
        let own = if self.index % 2 == 1 { second >> 16 } else { second };
        let scale = match form.scales {
            Scales::F16(_) => return [widen_f16::<S>(first), widen_f16::<S>(first >> 16)],
            Scales::Bf16(_) => return [(first << 16).bitcast(), (first & 0xffff_0000).bitcast()],
            Scales::F32(_) => return [first.bitcast(), second.bitcast()],
            Scales::Nested => {
                return [
                    widen_f16::<S>(first) * to_float::<S>(own & 255),
                    -widen_f16::<S>(first >> 16) * to_float::<S>((own >> 8) & 255),
                ];
            }
            Scales::Centred => widen_f16::<S>(own),
            Scales::NestedHalves => {
                widen_f16::<S>(first)
                    * (to_float::<S>(((own >> (8 * part) as u32) & 255) ^ 128) - 128.0)
            }
        };
        [scale, scale * -form.middle()]
    }
}
