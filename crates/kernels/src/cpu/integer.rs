//! The product with quantized weights. Each block of a row of activations is rounded to bytes by
//! its own scale. A block's dot product is an exact integer on any processor, and the blocks are
//! summed in order, so a result depends on its own row alone.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16};

use super::buffer::{Buffer, Unfilled};
use super::lanes::{LANES, total};
use super::linear::{even_parts, prefetch};
use super::packed::{Packed, widen_f16};
use super::team;
use crate::quantized::{BLOCK, Plane, STEPS};
use crate::{Quantized, Scales};

/// The rows that share one unpacking of the weights. Their sums stay in the first-level cache.
const MOST_ROWS: usize = 64;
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

#[inline(always)]
fn has_dot_product<S: Simd>(_: S) -> bool {
    cfg!(target_arch = "x86_64") && S::f32s::LEN >= 8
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
            has_dot_product(simd)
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
        match (self.form.bits, self.form.scales) {
            (_, Scales::NestedHalves) => dispatch!(level, simd => self.sweep::<_, 6, 2>(simd)),
            (2, _) => dispatch!(level, simd => self.sweep::<_, 2, 1>(simd)),
            (3, _) => dispatch!(level, simd => self.sweep::<_, 3, 1>(simd)),
            (4, _) => dispatch!(level, simd => self.sweep::<_, 4, 1>(simd)),
            (5, _) => dispatch!(level, simd => self.sweep::<_, 5, 1>(simd)),
            (6, _) => dispatch!(level, simd => self.sweep::<_, 6, 1>(simd)),
            _ => dispatch!(level, simd => self.sweep::<_, 8, 1>(simd)),
        }
    }

    #[inline(always)]
    fn sweep<S: Simd, const BITS: usize, const PARTS: usize>(&self, simd: S) {
        let zero = [S::f32s::splat(simd, 0.0); 2];
        match self.rows.rows.len() {
            // One row's sums stay in registers.
            1 => self.sweep_rows::<S, BITS, PARTS>(simd, &mut [zero]),
            rows => self.sweep_rows::<S, BITS, PARTS>(simd, &mut [zero; MOST_ROWS][..rows]),
        }
    }

    #[inline(always)]
    fn sweep_rows<S: Simd, const BITS: usize, const PARTS: usize>(
        &self,
        simd: S,
        sums: &mut [[S::f32s; 2]],
    ) {
        let (weights, step_bytes) = (self.weights, 2 * S::u8s::LEN);
        let panel_bytes = weights.panel_bytes();
        for panel in self.panels.clone() {
            let bytes = &weights.bytes[panel * panel_bytes..][..panel_bytes];
            let from = |step: u32, steps: usize| {
                &bytes[step as usize * step_bytes..][..steps * step_bytes]
            };
            for (index, steps) in weights.blocks.iter().enumerate() {
                let (scales, codes) =
                    ([from(steps.scales[0], 1), from(steps.scales[1], 1)], from(steps.codes, BITS));
                for line in (0..(BITS + 1) * step_bytes).step_by(64) {
                    prefetch(codes.as_ptr().wrapping_add(STREAM_LEAD + line));
                }
                let block = Block { task: self, index, scales, codes };
                // Only 32 registers hold the codes of both vectors.
                if S::f32s::LEN == 16 {
                    block.add::<S, BITS, PARTS, 2>(simd, 0, sums);
                } else {
                    block.add::<S, BITS, PARTS, 1>(simd, 0, sums);
                    block.add::<S, BITS, PARTS, 1>(simd, 1, sums);
                }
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

#[inline(always)]
fn word<S: Simd>(simd: S, panel: &[u8], word: usize, vector: usize) -> S::u32s {
    S::u8s::from_slice(simd, &panel[(2 * word + vector) * S::u8s::LEN..][..S::u8s::LEN]).bitcast()
}

#[inline(always)]
fn to_float<S: Simd>(integers: S::u32s) -> S::f32s {
    integers.bitcast::<S::i32s>().to_float()
}

#[allow(clippy::needless_range_loop, reason = "constant ranges keep the codes in registers")]
impl Block<'_> {
    /// Adds this block to each row's sums, in `VECTORS` vectors from `first` on.
    #[inline(always)]
    fn add<S: Simd, const BITS: usize, const PARTS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        first: usize,
        sums: &mut [[S::f32s; 2]],
    ) {
        let zero = S::f32s::splat(simd, 0.0);
        let (mut codes, mut factors) =
            ([[S::u32s::splat(simd, 0); STEPS]; VECTORS], [[[zero; 2]; PARTS]; VECTORS]);
        for vector in 0..VECTORS {
            for part in 0..PARTS {
                factors[vector][part] = self.factors(simd, first + vector, part);
            }
            macro_rules! plane {
                ($($index:literal)*) => {$(
                    let plane = const { Plane::all(BITS)[$index] };
                    for step in 0..if plane.width > 0 { STEPS } else { 0 } {
                        let (index, shift) = plane.place(step);
                        let bits = word(simd, self.codes, index, first + vector);
                        let bits = if shift >= plane.start { bits >> (shift - plane.start) as u32 } else { bits << (plane.start - shift) as u32 };
                        codes[vector][step] |= bits & (plane.mask() << plane.start);
                    }
                )*};
            }
            plane!(0 1 2 3);
        }
        let mut floats = [zero; BLOCK];
        if !has_dot_product(simd) {
            for input in 0..BLOCK {
                floats[input] =
                    to_float::<S>((codes[0][input / 4] >> (input % 4 * 8) as u32) & 255);
            }
        }

        let (rows, start, steps) = (self.task.rows, self.index * sums.len(), STEPS / PARTS);
        for (row, (x, sums)) in rows.blocks[start..].iter().zip(sums).enumerate() {
            for part in 0..PARTS {
                for vector in 0..VECTORS {
                    let dot = match has_dot_product(simd) {
                        true => to_float::<S>(dot::<S, BITS>(
                            simd,
                            &codes[vector][part * steps..][..steps],
                            &x.codes[part * steps..][..steps],
                        )),
                        false => float_dot(
                            simd,
                            &floats[4 * part * steps..][..4 * steps],
                            &rows.floats[start + row][4 * part * steps..],
                        ),
                    };
                    let ([scale, offset], sum) = (factors[vector][part], &mut sums[first + vector]);
                    *sum = (dot * x.scale).mul_add_precise(
                        scale,
                        offset.mul_add_precise(x.sums[PARTS - 1 + part], *sum),
                    );
                }
            }
        }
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

/// These sums are integers below 2²⁴, so they are exact in any order.
#[inline(always)]
fn float_dot<S: Simd>(simd: S, codes: &[S::f32s], x: &[f32]) -> S::f32s {
    let mut sums = [S::f32s::splat(simd, 0.0); 4];
    for (input, (codes, &x)) in codes.iter().zip(x).enumerate() {
        sums[input % 4] = codes.mul_add(x, sums[input % 4]);
    }
    (sums[0] + sums[1]) + (sums[2] + sums[3])
}

/// In each lane, the sum of the unsigned bytes of `codes` times the signed bytes of `x`.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn dot<S: Simd, const BITS: usize>(simd: S, codes: &[S::u32s], x: &[u32]) -> S::u32s {
    use std::arch::x86_64::*;

    let mut sums = S::u32s::splat(simd, 0);
    let output = sums.as_mut_slice().as_mut_ptr();
    // SAFETY: 16 lanes mean the AVX-512 level, which includes VNNI, and 8 lanes mean AVX2. Each
    // branch loads and stores vectors of just that many lanes.
    unsafe {
        if S::u32s::LEN == 16 {
            let mut sum = _mm512_setzero_si512();
            for (codes, &x) in codes.iter().zip(x) {
                sum = _mm512_dpbusd_epi32(
                    sum,
                    _mm512_loadu_si512(codes.as_slice().as_ptr().cast()),
                    _mm512_set1_epi32(x as i32),
                );
            }
            _mm512_storeu_si512(output.cast(), sum);
        } else {
            assert_eq!(S::u32s::LEN, 8);
            // This many steps fit in 16-bit sums. Whole bytes do not, so they go a nibble at a time.
            let (run, nibbles) = if BITS == 8 { (8, 2) } else { (128 >> BITS, 1) };
            let mut sum = _mm256_setzero_si256();
            for nibble in 0..nibbles {
                for (codes, x) in codes.chunks(run).zip(x.chunks(run)) {
                    let mut pairs = _mm256_setzero_si256();
                    for (&codes, &x) in codes.iter().zip(x) {
                        let codes =
                            if BITS == 8 { (codes >> (4 * nibble)) & 0x0f0f_0f0f } else { codes };
                        let codes = _mm256_loadu_si256(codes.as_slice().as_ptr().cast());
                        pairs = _mm256_add_epi16(
                            pairs,
                            _mm256_maddubs_epi16(codes, _mm256_set1_epi32(x as i32)),
                        );
                    }
                    sum = _mm256_add_epi32(
                        sum,
                        _mm256_madd_epi16(pairs, _mm256_set1_epi16(1 << (4 * nibble))),
                    );
                }
            }
            _mm256_storeu_si256(output.cast(), sum);
        }
    }
    sums
}

#[cfg(not(target_arch = "x86_64"))]
fn dot<S: Simd, const BITS: usize>(_: S, _: &[S::u32s], _: &[u32]) -> S::u32s {
    unreachable!("only x86-64 has a dot product")
}
