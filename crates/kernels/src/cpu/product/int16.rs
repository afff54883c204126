//! The int16 product. A chunk of a row of weights, and of activations, is rounded to int16 by its
//! own scale. A chunk's dot product is an exact integer, and the chunks are summed in order, in f32.
//!
//! The scales bound the two L2 norms to 2¹⁵ and 2¹⁶, so by Cauchy-Schwarz no sum leaves 32 bits.

#![allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep values in registers"
)]

use super::pieces::Pieces;
use super::tile::{Ahead, CHUNK, each_tile, tile_rows};
use crate::cpu::isa::{Dot, LANES, Line, Simd, Words, prefetch_near};
use crate::cpu::lanes::{ROUND, int16_scale, load};

/// A scale, then two inputs a word: within each 32, input `i` shares a word with `i + 16`.
pub(super) const CHUNK_WORDS: usize = 1 + CHUNK / 2;
/// Rounding adds at most 8 to a chunk's norm. The rest of the margin is for f32's own errors.
const WEIGHT_NORM: f32 = 32_750.0;
const ACTIVATION_NORM: f32 = 65_500.0;

/// The words of a chunk of `inputs`.
pub(super) fn chunk_words(inputs: usize) -> usize {
    1 + inputs.next_multiple_of(2 * LANES) / 2
}

/// The scale is a power of two, so that all but the smallest 16-bit weights stay exact.
#[inline(always)]
pub(super) fn round_weights<S: Simd>(simd: S, values: &[f32], words: &mut [u32]) {
    let least = int16_scale(simd, values, WEIGHT_NORM);
    let power_of_two = f32::from_bits((least.to_bits().wrapping_add(0x7f_ffff)) & 0x7f80_0000);
    round(
        simd,
        values,
        if least.is_finite() {
            power_of_two
        } else {
            f32::NAN
        },
        words,
    );
}

#[inline(always)]
pub(super) fn round_activations<S: Simd>(simd: S, values: &[f32], words: &mut [u32]) {
    round(
        simd,
        values,
        int16_scale(simd, values, ACTIVATION_NORM),
        words,
    );
}

#[inline(always)]
fn round<S: Simd>(simd: S, values: &[f32], scale: f32, words: &mut [u32]) {
    words[0] = scale.to_bits();
    let words = words[1..chunk_words(values.len())].as_chunks_mut().0;
    if scale == 0.0 || !scale.is_finite() {
        return words.fill([0; LANES]);
    }
    let (inverse, round) = (simd.splat(scale.recip()), simd.splat(ROUND));
    for (values, words) in values.chunks(2 * LANES).zip(words) {
        let low = load(simd, values, 0.0).mul_add(inverse, round);
        let high = load(simd, values.get(LANES..).unwrap_or_default(), 0.0).mul_add(inverse, round);
        *words = (low.bits() & 0xffff | high.bits() << 16).to_array();
    }
}

/// The values of a chunk, padded to whole words.
pub(super) fn widen(words: &[u32]) -> impl Iterator<Item = f32> {
    let scale = f32::from_bits(words[0]);
    words[1..].chunks(LANES).flat_map(move |words| {
        let half = move |shift: u32| {
            words
                .iter()
                .map(move |word| f32::from((word >> shift) as i16) * scale)
        };
        half(0).chain(half(16))
    })
}

pub(super) fn multiply<D: Dot, const PANELS: usize>(dot: D, mut pieces: Pieces<PANELS>) {
    dot.enter(
        #[inline(always)]
        move || {
            while let Some(piece) = pieces.next() {
                let (words, mut panels) = (chunk_words(piece.depth), piece.panels());
                for panel in &mut panels {
                    *panel = &panel[piece.chunk * CHUNK_WORDS..][..words];
                }
                let (x, sums) = (piece.x.as_chunks().0, piece.sums);
                let tiles = (sums.len() / tile_rows::<D::Simd>(PANELS)).max(1);
                let mut ahead = piece.ahead.over(tiles * words);
                each_tile!(sums.len(), tile_rows::<D::Simd>(PANELS), |first, ROWS| {
                    ahead =
                        tile::<D, ROWS, PANELS>(dot, panels, &x[first..], &mut sums[first..], ahead)
                });
            }
        },
    );
}

#[inline(always)]
fn tile<D: Dot, const ROWS: usize, const PANELS: usize>(
    dot: D,
    panels: [&[Line]; PANELS],
    x: &[[u32; CHUNK_WORDS]],
    sums: &mut [[Line; PANELS]],
    mut ahead: Ahead,
) -> Ahead {
    let (simd, words, x, sums) = (dot.simd(), panels[0].len(), &x[..ROWS], &mut sums[..ROWS]);
    assert!(words <= CHUNK_WORDS && panels.iter().all(|panel| panel.len() == words));
    let next_tile = x.as_ptr_range().end.cast::<u32>();
    let mut dots = [[simd.splat_word(0); PANELS]; ROWS];
    ahead.step::<PANELS>();
    for word in 1..words {
        ahead.step::<PANELS>();
        if ROWS == tile_rows::<D::Simd>(PANELS) {
            prefetch_near(next_tile.wrapping_add(word * ROWS).cast());
        }
        let mut weights = dots[0];
        for panel in 0..PANELS {
            weights[panel] = simd.floats(panels[panel][word].0).bits();
        }
        for row in 0..ROWS {
            let x = simd.splat_word(x[row][word]);
            for panel in 0..PANELS {
                dots[row][panel] = dot.pairs(dots[row][panel], weights[panel], x);
            }
        }
    }
    for row in 0..ROWS {
        let scale = f32::from_bits(x[row][0]);
        for panel in 0..PANELS {
            add_scaled(
                simd,
                dots[row][panel],
                &panels[panel][0],
                scale,
                &mut sums[row][panel],
            );
        }
    }
    ahead
}

/// Adds one row's dot products with a panel to its sums. Vectors and tiles both end here.
#[inline(always)]
pub(super) fn add_scaled<S: Simd>(
    simd: S,
    dots: Words<S>,
    weight_scales: &Line,
    x_scale: f32,
    sums: &mut Line,
) {
    let term = dots.to_float() * simd.floats(weight_scales.0);
    sums.0 = term
        .mul_add(simd.splat(x_scale), simd.floats(sums.0))
        .to_array();
}
