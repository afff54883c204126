//! [`Draw::pick`] on the device, with the same noise. It differs only in near ties: the noise is
//! in f32, and tokens that tie at the edge of `top_k` or `top_p` all stay.

use cubecl::prelude::*;
use furcate_core::Draw;

use super::readout::{Board, UNITS, next_best};
use super::recurrence::log_of_one_plus;
use super::reductions::{LOWEST, at, total, winner};

// The places of a draw's arguments.
const SCRATCH: usize = 0;
const KEY: usize = 1;
const TOP_K: usize = 3;
const SEEN_COUNT: usize = 4;
const TEMPERATURE: usize = 5;
const TOP_P: usize = 6;
const LOG_MIN_P: usize = 7;
const REPETITION: usize = 8;
const PRESENCE: usize = 9;
const FREQUENCY: usize = 10;
const SEEN: usize = 11;

pub(super) fn draw_arguments(draw: &Draw, scratch: usize) -> Vec<usize> {
    let (sampling, key) = (draw.sampling(), draw.key());
    let top_k = sampling.top_k.min(1 << 24);
    let whole = [scratch, key as u32 as usize, (key >> 32) as usize, top_k, draw.seen().count()];
    let numbers = [
        sampling.temperature,
        sampling.top_p,
        sampling.min_p.ln().max(LOWEST),
        sampling.repetition_penalty,
        sampling.presence_penalty,
        sampling.frequency_penalty,
    ];
    let seen = draw.seen().flat_map(|(token, count)| [token as usize, count as usize]);
    whole.into_iter().chain(numbers.map(|number| number.to_bits() as usize)).chain(seen).collect()
}

/// WGSL has no 64-bit integers.
#[derive(CubeType)]
struct Wide {
    low: u32,
    high: u32,
}

#[cube]
fn times(a: Wide, low: u32, high: u32) -> Wide {
    let inner = (a.low >> 16) * (low & 0xffff) + (((a.low & 0xffff) * (low & 0xffff)) >> 16);
    let outer = (a.low & 0xffff) * (low >> 16) + (inner & 0xffff);
    let carry = (a.low >> 16) * (low >> 16) + (inner >> 16) + (outer >> 16);
    Wide { low: a.low * low, high: carry + a.low * high + a.high * low }
}

#[cube]
fn folded(z: Wide, #[comptime] shift: u32) -> Wide {
    Wide {
        low: z.low ^ (z.low >> shift) ^ (z.high << comptime!(32 - shift)),
        high: z.high ^ (z.high >> shift),
    }
}

/// Gumbel noise from `furcate_core::random::mix`.
#[cube]
fn noise(key_low: u32, key_high: u32, token: u32) -> f32 {
    let step = times(Wide { low: token + 1, high: token >> 31 }, 0x7f4a_7c15u32, 0x9e37_79b9u32);
    let low = key_low + step.low;
    let sum = Wide { low, high: key_high + step.high + u32::cast_from(low < key_low) };
    let first = times(folded(sum, 30u32), 0x1ce4_e5b9u32, 0xbf58_476du32);
    let bits = folded(times(folded(first, 27u32), 0x1331_11ebu32, 0x94d0_49bbu32), 31u32);
    // The largest noise comes from uniform values near one, so those are counted down from it.
    let rest = ((bits.high ^ 0xffff_ffffu32) as f32
        + ((bits.low ^ 0xffff_ffffu32) as f32 + 0.5) / 4_294_967_296.0)
        / 4_294_967_296.0;
    let uniform = (bits.high as f32 + 0.5) / 4_294_967_296.0;
    -f32::ln(-select(rest < 0.5, log_of_one_plus(-rest), f32::ln(uniform)))
}

/// An integer that sorts as the number does.
#[cube]
fn rank(score: f32) -> u32 {
    let bits = u32::reinterpret(score);
    bits ^ select((bits >> 31) == 1, 0xffff_ffffu32, 0x8000_0000u32)
}

/// How many tokens rank at `floor` or above, or their weight.
#[cube]
fn mass(
    scores: &Array<f32>,
    start: usize,
    width: usize,
    floor: u32,
    board: &mut Board,
    #[comptime] weighted: bool,
) -> f32 {
    let mut sum = 0.0f32;
    for token in range_stepped(start + UNIT_POS as usize, start + width, UNITS) {
        if rank(scores[token]) >= floor {
            if weighted {
                sum += f32::exp(scores[token]);
            } else {
                sum += 1.0;
            }
        }
    }
    total(sum, &mut board.values)
}

/// The highest floor that leaves a mass of `wanted`, found a bit at a time.
#[cube]
fn cutoff(
    scores: &Array<f32>,
    start: usize,
    width: usize,
    wanted: f32,
    board: &mut Board,
    #[comptime] weighted: bool,
) -> u32 {
    let mut floor = 0u32;
    for bit in 0..32u32 {
        let higher = floor | (0x8000_0000u32 >> bit);
        let left = mass(scores, start, width, higher, board, weighted);
        floor = select(left >= wanted && left > 0.0, higher, floor);
    }
    floor
}

#[cube]
fn number(table: &Array<u32>, index: usize) -> f32 {
    f32::reinterpret(table[index])
}

#[cube]
pub(super) fn pick(
    logits: &Array<f32>,
    row: usize,
    width: usize,
    table: &Array<u32>,
    draw: usize,
    scores: &mut Array<f32>,
    board: &mut Board,
) -> usize {
    let unit = UNIT_POS as usize;
    let start = at(table, draw + SCRATCH);
    for token in range_stepped(unit, width, UNITS) {
        scores[start + token] = logits[row + token];
    }
    for index in 0..at(table, draw + SEEN_COUNT) {
        let token = at(table, draw + SEEN + 2 * index);
        if token % UNITS == unit && token < width {
            let count = table[draw + SEEN + 2 * index + 1] as f32;
            let logit = scores[start + token];
            let repetition = number(table, draw + REPETITION);
            let penalty = number(table, draw + FREQUENCY) * count
                + number(table, draw + PRESENCE) * f32::min(count, 1.0);
            scores[start + token] =
                select(logit > 0.0, logit / repetition, logit * repetition) - penalty;
        }
    }
    let mut picked = next_best(scores, start, width, f32::new(3.0e38), 0usize, board);
    let temperature = number(table, draw + TEMPERATURE);
    if temperature > 0.0 {
        // Only the unit that wrote the top score may read it.
        let mut own = 0.0f32;
        if picked % UNITS == unit {
            own = scores[start + picked];
        }
        let top = total(own, &mut board.values);
        for token in range_stepped(start + unit, start + width, UNITS) {
            scores[token] = (scores[token] - top) / temperature;
        }
        let mut floor = 0u32;
        if table[draw + TOP_K] > 0 {
            floor = cutoff(scores, start, width, table[draw + TOP_K] as f32, board, false);
        }
        if number(table, draw + TOP_P) < 1.0 {
            let wanted =
                number(table, draw + TOP_P) * mass(scores, start, width, floor, board, true);
            floor = u32::max(floor, cutoff(scores, start, width, wanted, board, true));
        }
        let mut best = f32::new(LOWEST);
        for token in range_stepped(unit, width, UNITS) {
            let score = scores[start + token];
            if rank(score) >= floor && score >= number(table, draw + LOG_MIN_P) {
                let noisy = score + noise(table[draw + KEY], table[draw + KEY + 1], token as u32);
                if noisy > best {
                    best = noisy;
                    picked = token;
                }
            }
        }
        picked = winner(best, picked, &mut board.values, &mut board.indices);
    }
    picked
}
