//! What sampling computes for one token. Its *score* is its logit after the penalties.

use cubecl::prelude::*;

use super::noise::gumbel_noise;
use super::parameters::{
    FREQUENCY_PENALTY, KEY_HIGH, KEY_LOW, PRESENCE_PENALTY, REPETITION_PENALTY, SEEN, SEEN_COUNT,
    TEMPERATURE,
};
use crate::cube::math::{LOWEST, read_f32, read_usize};

/// An integer that sorts as `score` does.
#[cube]
pub(super) fn sort_key(score: f32) -> u32 {
    let bits = u32::reinterpret(score);
    let is_negative = (bits >> 31) == 1;
    bits ^ select(is_negative, 0xffff_ffffu32, 0x8000_0000u32)
}

#[cube]
pub(super) fn apply_penalties(logit: f32, token: usize, table: &Array<u32>, draw: usize) -> f32 {
    // Look for the token among the seen ones, by binary search.
    let seen_count = read_usize(table, draw + SEEN_COUNT);
    let mut low = 0usize;
    let mut high = seen_count;
    while low < high {
        let middle = (low + high) / 2;
        if read_usize(table, draw + SEEN + 2 * middle) < token {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    let mut score = logit;
    if low < seen_count && read_usize(table, draw + SEEN + 2 * low) == token {
        let occurrences = table[draw + SEEN + 2 * low + 1] as f32;
        let repetition = read_f32(table, draw + REPETITION_PENALTY);
        let penalty = read_f32(table, draw + FREQUENCY_PENALTY) * occurrences
            + read_f32(table, draw + PRESENCE_PENALTY) * f32::min(occurrences, 1.0);
        score = select(logit > 0.0, logit / repetition, logit * repetition) - penalty;
    }
    score
}

/// The log of a token's probability over that of the best token, at the draw's temperature.
#[cube]
pub(super) fn log_weight(score: f32, max_score: f32, table: &Array<u32>, draw: usize) -> f32 {
    let temperature = read_f32(table, draw + TEMPERATURE);
    let divisor = select(temperature > 0.0, temperature, 1.0);
    f32::max((score - max_score) / divisor, LOWEST)
}

/// The token with the largest of these is drawn. A greedy draw adds no noise.
#[cube]
pub(super) fn perturbed_score(
    score: f32,
    max_score: f32,
    token: usize,
    table: &Array<u32>,
    draw: usize,
) -> f32 {
    let mut perturbed = f32::max(score, LOWEST);
    if read_f32(table, draw + TEMPERATURE) > 0.0 {
        perturbed = log_weight(score, max_score, table, draw)
            + gumbel_noise(table[draw + KEY_LOW], table[draw + KEY_HIGH], token as u32);
    }
    perturbed
}

/// The best token that one thread has seen so far. A tie goes to the lower token.
#[derive(CubeType)]
pub(super) struct BestToken {
    pub perturbed: f32,
    pub token: u32,
}

#[cube]
impl BestToken {
    pub fn none() -> BestToken {
        BestToken {
            perturbed: f32::new(LOWEST),
            token: u32::MAX,
        }
    }

    pub fn consider(&mut self, perturbed: f32, token: usize) {
        let wins_tie = perturbed == self.perturbed && (token as u32) < self.token;
        if perturbed > self.perturbed || wins_tie {
            self.perturbed = perturbed;
            self.token = token as u32;
        }
    }
}
