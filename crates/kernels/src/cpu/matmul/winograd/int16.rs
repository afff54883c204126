//! Winograd's inner product with int16 weights.
//!
//! A weight plus an activation must fit in int16, so each gets half of the range. The few
//! activations beyond it are clipped, and what they lose is multiplied apart. A chunk that has a
//! weight beyond it is multiplied in the plain way.

use bytemuck::{Pod, Zeroable};

use super::step::{MAX_TILE_ROWS, add_step, row_term};
use crate::cpu::isa::{Dot, Line, Simd, Words, each_step, keep_in_order, prefetch_near};
use crate::cpu::matmul::accumulate::add_scaled;
use crate::cpu::matmul::prefetch::BurstPrefetcher;
use crate::cpu::matmul::rounding::int16::{CHUNK_WORDS, chunk_words, round_activations};
use crate::cpu::matmul::tile::{CHUNK_BLOCKS, each_tile};
use crate::cpu::matmul::work_items::{WorkItem, WorkItems};
use crate::quantized::STEPS;

const HALF_RANGE: i16 = 1 << 14;
/// A chunk's L2 norm is under 2¹⁶, so fewer values than this can be beyond [`HALF_RANGE`].
const MAX_OUTLIERS: usize = 16;
/// A shorter chunk is still whole blocks, and a block of one row is one cache line.
const CHUNK_STEPS: usize = CHUNK_BLOCKS * STEPS;

/// One chunk of one row of activations, clipped to half the range of int16.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ClippedChunk {
    steps: [[u32; 2]; CHUNK_STEPS],
    scale: f32,
    row_term: u32,
    outlier_count: u32,
    /// This makes the struct a whole number of cache lines.
    padding: [u32; 13],
    outliers: [Outlier; MAX_OUTLIERS],
}

/// A word of activations that was clipped.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Outlier {
    word: u32,
    /// What clipping took from the word's two int16.
    excess: [i16; 2],
}

impl ClippedChunk {
    /// Rounds `values` as the vector kernel does, and then clips them.
    #[inline(always)]
    pub fn round<S: Simd>(&mut self, simd: S, values: &[f32]) {
        const WORDS_AT_ONCE: usize = 8;
        let mut rounded = [0; CHUNK_WORDS];
        round_activations(simd, values, &mut rounded);
        self.scale = f32::from_bits(rounded[0]);
        self.steps.as_flattened_mut().copy_from_slice(&rounded[1..]);
        self.outlier_count = 0;

        let steps = &mut self.steps[..(chunk_words(values.len()) - 1) / 2];
        let groups: &mut [[[i16; 2]; WORDS_AT_ONCE]] = bytemuck::cast_slice_mut(steps);
        for (group, words) in groups.iter_mut().enumerate() {
            // Outliers are rare, so a whole vector is checked for them first.
            let magnitudes = words
                .as_flattened()
                .iter()
                .map(|value| value.unsigned_abs());
            if magnitudes.max() <= Some(HALF_RANGE.cast_unsigned()) {
                continue;
            }
            for (word, index) in words.iter_mut().zip(group * WORDS_AT_ONCE..) {
                let clipped = word.map(|value| value.clamp(-HALF_RANGE, HALF_RANGE));
                if clipped != *word {
                    self.outliers[self.outlier_count as usize] = Outlier {
                        word: index as u32,
                        excess: [word[0] - clipped[0], word[1] - clipped[1]],
                    };
                    self.outlier_count += 1;
                    *word = clipped;
                }
            }
        }
        self.row_term = row_term(steps);
    }
}

/// One chunk of a panel.
struct WeightChunk<'a, S: Simd> {
    scales: &'a Line,
    words: &'a [Line],
    /// This is `None` if a weight is beyond half the range.
    output_terms: Option<Words<S>>,
}

pub fn matmul_int16<D: Dot>(dot: D, mut items: WorkItems<1>) {
    dot.enter(
        #[inline(always)]
        move || {
            while let Some(item) = items.next() {
                multiply_item(dot, item);
            }
        },
    );
}

#[inline(always)]
fn multiply_item<D: Dot>(dot: D, item: WorkItem<1>) {
    let chunk = &item.lines[item.chunk * CHUNK_WORDS..][..chunk_words(item.depth)];
    let words = &chunk[1..];
    let weights = WeightChunk {
        scales: &chunk[0],
        words,
        output_terms: output_terms(dot, words),
    };
    let x: &[ClippedChunk] = bytemuck::cast_slice(item.x);
    let sums = item.sums;
    let tiles = sums.len() / MAX_TILE_ROWS;
    let mut prefetcher = item.prefetcher.in_bursts(tiles * CHUNK_BLOCKS);
    each_tile!(sums.len(), MAX_TILE_ROWS, |first, ROWS| {
        multiply_tile::<D, ROWS>(
            dot,
            &weights,
            &x[first..],
            &mut sums[first..],
            &mut prefetcher,
        )
    });
}

/// The sum of `w₀w₁` for each output, if every weight is within half the range.
#[inline(always)]
fn output_terms<D: Dot>(dot: D, words: &[Line]) -> Option<Words<D::Simd>> {
    const TOP_BITS: u32 = 0x8000_8000;
    let simd = dot.simd();
    let half_range = simd.splat_word(bytemuck::must_cast([HALF_RANGE; 2]));
    let mut terms = simd.splat_word(0);
    // Half the range plus a weight that is within it has its top bit clear.
    let mut bits_seen = simd.splat_word(0);
    for [w0, w1] in words.as_chunks().0 {
        let w0 = simd.line(w0);
        let w1 = simd.line(w1);
        terms = dot.add_int16_products(terms, w0, w1);
        bits_seen = bits_seen | w0.add_halves(half_range) | w1.add_halves(half_range);
    }
    let lanes = bits_seen.to_array().into_iter();
    let bits_of_any_lane = lanes.fold(0, |bits, lane| bits | lane);
    (bits_of_any_lane & TOP_BITS == 0).then_some(terms)
}

/// Multiplies the first `ROWS` rows of `x` by a chunk of weights.
#[inline(always)]
fn multiply_tile<D: Dot, const ROWS: usize>(
    dot: D,
    weights: &WeightChunk<D::Simd>,
    x: &[ClippedChunk],
    sums: &mut [[Line; 1]],
    prefetcher: &mut BurstPrefetcher,
) {
    let simd = dot.simd();
    let x = &x[..ROWS];
    let sums = &mut sums[..ROWS];
    let weight_steps = weights.words.as_chunks::<2>().0;
    let blocks = weight_steps.as_chunks::<STEPS>().0;
    // This lets the compiler drop the bounds checks of the inner loop.
    let blocks = &blocks[..blocks.len().min(CHUNK_BLOCKS)];
    // The rows lie in L2, so each tile prefetches those of the next.
    let next_tile = x.as_ptr_range().end;

    let mut dots = [simd.splat_word(0); ROWS];
    if let Some(output_terms) = weights.output_terms {
        for row in 0..ROWS {
            dots[row] = dots[row] - output_terms - x[row].row_term;
        }
        for (block, steps) in blocks.iter().enumerate() {
            prefetcher.burst::<1>();
            for row in 0..ROWS {
                prefetch_line(next_tile.wrapping_add(row), block);
            }
            each_step!(step in 0..STEPS => {
                add_step(dot, &mut dots, &steps[step], |row| &x[row].steps[block * STEPS + step]);
            });
        }
    } else {
        for (block, steps) in blocks.iter().enumerate() {
            prefetcher.burst::<1>();
            for (index, line) in steps.as_flattened().iter().enumerate() {
                for row in 0..ROWS {
                    let word = x[row].steps.as_flattened()[2 * block * STEPS + index];
                    dots[row] =
                        dot.add_int16_products(dots[row], simd.line(line), simd.splat_word(word));
                }
                keep_in_order();
            }
        }
    }

    for row in 0..ROWS {
        // The line after the blocks has the row's scale.
        prefetch_line(next_tile.wrapping_add(row), CHUNK_BLOCKS);
        for outlier in &x[row].outliers[..x[row].outlier_count as usize] {
            let excess = simd.splat_word(bytemuck::must_cast(outlier.excess));
            let outlier_weights = simd.line(&weights.words[outlier.word as usize]);
            dots[row] = dot.add_int16_products(dots[row], outlier_weights, excess);
        }
        add_scaled(
            simd,
            dots[row],
            weights.scales,
            x[row].scale,
            &mut sums[row][0],
        );
    }
}

#[inline(always)]
fn prefetch_line(chunk: *const ClippedChunk, line: usize) {
    prefetch_near(chunk.cast::<Line>().wrapping_add(line).cast());
}
