//! Winograd's inner product with 16-bit weights.
//!
//! A weight plus an activation must fit in int16, so each gets half of the range. The few
//! activations that pass it are clipped, and what they lose is multiplied apart. A chunk with a
//! weight that passes it is multiplied in the plain way.

use bytemuck::{Pod, Zeroable};

use super::{ROWS_AT_ONCE, add_step, row_term};
use crate::cpu::isa::{Dot, Line, Simd, Words, each_step, prefetch_near};
use crate::cpu::product::int16::{CHUNK_WORDS, add_scaled, chunk_words, round_activations};
use crate::cpu::product::pieces::Pieces;
use crate::cpu::product::tile::{Bursts, CHUNK, each_tile};

const HALF_RANGE: i16 = 1 << 14;
/// A chunk's L2 norm is under 2¹⁶, so fewer values than this are clipped.
const MOST_OUTLIERS: usize = 16;
const STEPS: usize = CHUNK / 4;
/// Every chunk is a whole number of these.
const STEPS_AT_ONCE: usize = 8;

/// One chunk of one row of activations.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(in crate::cpu::product) struct Row {
    /// Clipped.
    steps: [[u32; 2]; STEPS],
    scale: f32,
    row_term: u32,
    outlier_count: u32,
    /// Makes a row whole cache lines.
    padding: [u32; 13],
    outliers: [Outlier; MOST_OUTLIERS],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Outlier {
    word: u32,
    /// What clipping took from the word's two int16.
    excess: [i16; 2],
}

impl Row {
    #[inline(always)]
    pub fn round<S: Simd>(&mut self, simd: S, values: &[f32]) {
        let mut rounded = [0; CHUNK_WORDS];
        round_activations(simd, values, &mut rounded);
        self.scale = f32::from_bits(rounded[0]);
        self.steps.as_flattened_mut().copy_from_slice(&rounded[1..]);
        let steps = &mut self.steps[..(chunk_words(values.len()) - 1) / 2];
        self.outlier_count = 0;
        let groups = bytemuck::cast_slice_mut::<_, [[i16; 2]; STEPS_AT_ONCE]>(steps);
        for (group, words) in groups.iter_mut().enumerate() {
            let largest = words
                .as_flattened()
                .iter()
                .map(|value| value.unsigned_abs())
                .max();
            if largest <= Some(HALF_RANGE.cast_unsigned()) {
                continue;
            }
            for (word, index) in words.iter_mut().zip(group * STEPS_AT_ONCE..) {
                let clipped = word.map(|value| value.clamp(-HALF_RANGE, HALF_RANGE));
                if clipped != *word {
                    let excess = [word[0] - clipped[0], word[1] - clipped[1]];
                    self.outliers[self.outlier_count as usize] = Outlier {
                        word: index as u32,
                        excess,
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
struct Weights<'a, S: Simd> {
    scales: &'a Line,
    words: &'a [Line],
    /// The sum of `w₀w₁`, if all are within half the range.
    output_terms: Option<Words<S>>,
}

pub(super) fn multiply<D: Dot>(dot: D, mut pieces: Pieces<1>) {
    dot.enter(
        #[inline(always)]
        move || {
            while let Some(piece) = pieces.next() {
                let chunk = &piece.lines[piece.chunk * CHUNK_WORDS..][..chunk_words(piece.depth)];
                let words = &chunk[1..];
                let weights = Weights {
                    scales: &chunk[0],
                    words,
                    output_terms: output_terms(dot, words),
                };
                let x: &[Row] = bytemuck::cast_slice(piece.x);
                let sums = piece.sums;
                let mut ahead = piece
                    .ahead
                    .in_bursts(sums.len() / ROWS_AT_ONCE * STEPS / STEPS_AT_ONCE);
                each_tile!(sums.len(), ROWS_AT_ONCE, |first, ROWS| {
                    tile::<D, ROWS>(dot, &weights, &x[first..], &mut sums[first..], &mut ahead)
                });
            }
        },
    );
}

#[inline(always)]
fn output_terms<D: Dot>(dot: D, words: &[Line]) -> Option<Words<D::Simd>> {
    let simd = dot.simd();
    let half_range = simd.splat_word(bytemuck::must_cast([HALF_RANGE; 2]));
    let mut terms = simd.splat_word(0);
    // Raised by half the range, a weight that is within it has its top bit clear.
    let mut raised = simd.splat_word(0);
    for [first, second] in words.as_chunks().0 {
        let [first, second] = [simd.line(first), simd.line(second)];
        terms = dot.pairs(terms, first, second);
        raised = raised | first.add_halves(half_range) | second.add_halves(half_range);
    }
    let all_lanes = raised
        .to_array()
        .into_iter()
        .fold(0, |all, word| all | word);
    (all_lanes & 0x8000_8000 == 0).then_some(terms)
}

#[inline(always)]
fn tile<D: Dot, const ROWS: usize>(
    dot: D,
    weights: &Weights<D::Simd>,
    x: &[Row],
    sums: &mut [[Line; 1]],
    ahead: &mut Bursts,
) {
    let simd = dot.simd();
    let x = &x[..ROWS];
    let sums = &mut sums[..ROWS];
    let groups = weights
        .words
        .as_chunks::<2>()
        .0
        .as_chunks::<STEPS_AT_ONCE>()
        .0;
    let groups = &groups[..groups.len().min(STEPS / STEPS_AT_ONCE)];
    // The rows lie in the second-level cache, so each tile fetches those of the next.
    let next_tile = x.as_ptr_range().end;
    let mut dots = [simd.splat_word(0); ROWS];
    if let Some(output_terms) = weights.output_terms {
        for row in 0..ROWS {
            dots[row] = dots[row] - output_terms - x[row].row_term;
        }
        for (group, steps) in groups.iter().enumerate() {
            ahead.burst::<1>();
            for row in 0..ROWS {
                let next_row = next_tile.wrapping_add(row).cast::<Line>();
                prefetch_near(next_row.wrapping_add(group).cast());
            }
            each_step!(step in 0..STEPS_AT_ONCE => {
                add_step(dot, &mut dots, &steps[step], |row| &x[row].steps[group * STEPS_AT_ONCE + step]);
            });
        }
    } else {
        for (group, steps) in groups.iter().enumerate() {
            ahead.burst::<1>();
            for (index, line) in steps.as_flattened().iter().enumerate() {
                for row in 0..ROWS {
                    let word = x[row].steps.as_flattened()[2 * group * STEPS_AT_ONCE + index];
                    dots[row] = dot.pairs(dots[row], simd.line(line), simd.splat_word(word));
                }
                std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
            }
        }
    }
    for row in 0..ROWS {
        prefetch_near(
            next_tile
                .wrapping_add(row)
                .cast::<Line>()
                .wrapping_add(STEPS / STEPS_AT_ONCE)
                .cast(),
        );
        for outlier in &x[row].outliers[..x[row].outlier_count as usize] {
            let excess = simd.splat_word(bytemuck::must_cast(outlier.excess));
            dots[row] = dot.pairs(
                dots[row],
                simd.line(&weights.words[outlier.word as usize]),
                excess,
            );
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
