//! [`Draw::pick`] on the device, with the same noise. It differs only in near ties: the noise is
//! in f32, and tokens that tie at the edge of `top_k` or `top_p` all stay.
//!
//! A draw without filters needs only each slice's own winner. Any other reads the slices that can
//! matter once more, and each unit lists its own candidates.

use cubecl::prelude::*;
use furcate_core::Draw;

use super::noise::noise;
use super::team::{Team, UNITS};
use super::values::{LOWEST, at, number};

/// The tokens of a slice, and those of them that one unit has.
pub(super) const SLICE: usize = SHARE * UNITS;
pub(super) const SHARE: usize = 4;

// A slice's summary: its best score, and its winner with the winner's score.
const BEST: usize = 0;
const WINNER: usize = 1;
const WINNER_SCORE: usize = 2;
pub(super) const SUMMARY_FIELDS: usize = 3;

/// In place of scratch, for a draw that lists nothing.
const NO_LIST: usize = u32::MAX as usize;
/// What all tokens' weights add up to. Integers can be summed in any order.
const WHOLE: f32 = 2_147_483_648.0;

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

pub(super) fn needs_list(draw: &Draw, count: usize) -> bool {
    let sampling = draw.sampling();
    let filters = sampling.top_k > 0 || sampling.top_p < 1.0 || sampling.min_p > 0.0;
    count > 1 || (sampling.temperature > 0.0 && filters)
}

/// A draw that lists has `scratch` for a score and for a place in the list for every token.
pub(super) fn draw_arguments(draw: &Draw, scratch: Option<usize>) -> Vec<usize> {
    let scratch = scratch.unwrap_or(NO_LIST);
    let (sampling, key) = (draw.sampling(), draw.key());
    let top_k = sampling.top_k.min(1 << 24);
    let whole = [
        scratch,
        key as u32 as usize,
        (key >> 32) as usize,
        top_k,
        draw.seen().count(),
    ];
    let numbers = [
        sampling.temperature,
        sampling.top_p,
        sampling.min_p.ln().max(LOWEST),
        sampling.repetition_penalty,
        sampling.presence_penalty,
        sampling.frequency_penalty,
    ];
    let seen = draw
        .seen()
        .flat_map(|(token, count)| [token as usize, count as usize]);
    whole
        .into_iter()
        .chain(numbers.map(|number| number.to_bits() as usize))
        .chain(seen)
        .collect()
}

/// An integer that sorts as the number does.
#[cube]
fn rank(score: f32) -> u32 {
    let bits = u32::reinterpret(score);
    bits ^ select((bits >> 31) == 1, 0xffff_ffffu32, 0x8000_0000u32)
}

#[cube]
fn penalised(logit: f32, token: usize, table: &Array<u32>, draw: usize) -> f32 {
    let count = at(table, draw + SEEN_COUNT);
    let mut low = 0usize;
    let mut high = count;
    while low < high {
        let middle = (low + high) / 2;
        if at(table, draw + SEEN + 2 * middle) < token {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    let mut score = logit;
    if low < count && at(table, draw + SEEN + 2 * low) == token {
        let times = table[draw + SEEN + 2 * low + 1] as f32;
        let repetition = number(table, draw + REPETITION);
        let penalty = number(table, draw + FREQUENCY) * times
            + number(table, draw + PRESENCE) * f32::min(times, 1.0);
        score = select(logit > 0.0, logit / repetition, logit * repetition) - penalty;
    }
    score
}

/// A score as the log of its weight against `top`.
#[cube]
fn scaled(score: f32, top: f32, table: &Array<u32>, draw: usize) -> f32 {
    let temperature = number(table, draw + TEMPERATURE);
    f32::max(
        (score - top) / select(temperature > 0.0, temperature, 1.0),
        LOWEST,
    )
}

/// The token with the largest of these is drawn.
#[cube]
fn merit(score: f32, top: f32, token: usize, table: &Array<u32>, draw: usize) -> f32 {
    let mut merit = f32::max(score, LOWEST);
    if number(table, draw + TEMPERATURE) > 0.0 {
        merit = scaled(score, top, table, draw)
            + noise(table[draw + KEY], table[draw + KEY + 1], token as u32);
    }
    merit
}

/// One unit's best token so far.
#[derive(CubeType)]
struct Leader {
    merit: f32,
    token: u32,
}

#[cube]
impl Leader {
    fn none() -> Leader {
        Leader {
            merit: f32::new(LOWEST),
            token: u32::MAX,
        }
    }

    fn enter(&mut self, merit: f32, token: usize) {
        if merit > self.merit || (merit == self.merit && (token as u32) < self.token) {
            self.merit = merit;
            self.token = token as u32;
        }
    }
}

/// Summarises this cube's slice. A unit has the `logits` of every 256th token from `first` on.
#[cube]
pub(super) fn summarise(
    logits: &mut Array<f32>,
    first: usize,
    width: usize,
    table: &Array<u32>,
    draw: usize,
    summaries: &mut Array<u32>,
    scratch: &mut Array<u32>,
    team: &mut Team,
) {
    let scores = at(table, draw + SCRATCH);
    let mut best = f32::new(LOWEST);
    #[unroll]
    for index in 0..SHARE {
        let token = first + index * UNITS;
        if token < width {
            logits[index] = f32::max(penalised(logits[index], token, table, draw), LOWEST);
            best = f32::max(best, logits[index]);
            if scores != NO_LIST {
                scratch[scores + token] = u32::reinterpret(logits[index]);
            }
        }
    }
    best = team.max(best, UNITS);
    let summary = CUBE_POS * SUMMARY_FIELDS;
    if UNIT_POS == 0 {
        summaries[summary + BEST] = u32::reinterpret(best);
    }
    if scores == NO_LIST {
        let mut leader = Leader::none();
        #[unroll]
        for index in 0..SHARE {
            let token = first + index * UNITS;
            if token < width {
                leader.enter(merit(logits[index], best, token, table, draw), token);
            }
        }
        let winner = team.winner(leader.merit, leader.token);
        #[unroll]
        for index in 0..SHARE {
            if first + index * UNITS == winner as usize {
                summaries[summary + WINNER] = winner;
                summaries[summary + WINNER_SCORE] = u32::reinterpret(logits[index]);
            }
        }
    }
}

/// The tokens that a cube's read can pick from.
#[derive(CubeType)]
pub(super) struct Ranking {
    draw: usize,
    /// Where the slices' summaries, the scores and the list start.
    summaries: usize,
    slices: usize,
    scores: usize,
    list: usize,
    /// Where this unit's entries end. It has every 256th.
    len: usize,
    top: f32,
    /// The lowest [`rank`] that the filters leave.
    floor: u32,
}

#[cube]
impl Ranking {
    pub fn new(
        table: &Array<u32>,
        draw: usize,
        summaries: &Array<u32>,
        width: usize,
        scratch: &mut Array<u32>,
        team: &mut Team,
    ) -> Ranking {
        let slices = width.div_ceil(SLICE);
        let scores = at(table, draw + SCRATCH);
        let mut ranking = Ranking {
            draw,
            summaries: CUBE_POS * slices * SUMMARY_FIELDS,
            slices,
            scores,
            list: scores + width,
            len: UNIT_POS as usize,
            top: f32::new(LOWEST),
            floor: 0u32,
        };
        for slice in range_stepped(UNIT_POS as usize, slices, UNITS) {
            ranking.top = f32::max(ranking.top, ranking.best(summaries, slice));
        }
        ranking.top = team.max(ranking.top, UNITS);
        if scores != NO_LIST {
            let mut counts = SharedMemory::<Atomic<u32>>::new(comptime!(UNITS + 2));
            let total = ranking.list(table, summaries, width, scratch, team);
            // Counting comes first, and then weighing what that has left.
            let from = select(table[draw + TOP_K] > 0, 0u32, 1u32);
            let to = select(number(table, draw + TOP_P) < 1.0, 2u32, 1u32);
            if number(table, draw + TEMPERATURE) > 0.0 {
                for filter in from..to {
                    let floor =
                        ranking.cutoff(table, scratch, filter == 1, total, &mut counts, team);
                    ranking.floor = u32::max(ranking.floor, floor);
                }
            }
        }
        ranking
    }

    fn best(&self, summaries: &Array<u32>, slice: usize) -> f32 {
        number(summaries, self.summaries + slice * SUMMARY_FIELDS + BEST)
    }

    /// Lists the tokens that the filters may leave, and returns the weight of the slices read.
    fn list(
        &mut self,
        table: &Array<u32>,
        summaries: &Array<u32>,
        width: usize,
        scratch: &mut Array<u32>,
        team: &mut Team,
    ) -> f32 {
        // The k best tokens are at least as good as the k-th best of the slices' best.
        let top_k = at(table, self.draw + TOP_K);
        let mut bound = f32::new(LOWEST);
        for slice in range_stepped(UNIT_POS as usize, select(top_k > 0, self.slices, 0), UNITS) {
            let own = self.best(summaries, slice);
            let mut as_good = 0usize;
            for other in 0..self.slices {
                as_good += usize::cast_from(self.best(summaries, other) >= own);
            }
            bound = select(as_good >= top_k, f32::max(bound, own), bound);
        }
        bound = team.max(bound, UNITS);
        // Tokens below this cannot add up to what `top_p` leaves out.
        let top_p = number(table, self.draw + TOP_P);
        let mut least = number(table, self.draw + LOG_MIN_P);
        if top_p < 1.0 {
            least = select(top_k > 0, LOWEST, f32::ln((1.0 - top_p) / width as f32));
        }
        let mut total = 0.0f32;
        for slice in 0..self.slices {
            if self.best(summaries, slice) >= bound {
                #[unroll]
                for index in 0..SHARE {
                    let token = slice * SLICE + index * UNITS + UNIT_POS as usize;
                    if token < width {
                        let score = number(scratch, self.scores + token);
                        let log_weight = scaled(score, self.top, table, self.draw);
                        total += f32::exp(log_weight);
                        if score >= bound && log_weight >= least {
                            scratch[self.list + self.len] = token as u32;
                            self.len += UNITS;
                        }
                    }
                }
            }
        }
        team.sum(total, UNITS)
    }

    /// The highest floor that leaves `top_k` tokens, or `top_p` of the weight, found a byte at a time.
    fn cutoff(
        &self,
        table: &Array<u32>,
        scratch: &Array<u32>,
        weighs: bool,
        total: f32,
        counts: &mut SharedMemory<Atomic<u32>>,
        team: &mut Team,
    ) -> u32 {
        let unit = UNIT_POS as usize;
        let mut wanted = table[self.draw + TOP_K];
        let mut floor = 0u32;
        let mut known = 0u32;
        // Mesa 22 takes an atomic addition for a barrier, so all units make as many rounds.
        let rounds = team.max((self.len / UNITS) as f32, UNITS) as usize;
        for byte in 0..4u32 {
            let shift = 24 - 8 * byte;
            sync_cube();
            counts[unit].store(0u32);
            sync_cube();
            for entry in range_stepped(unit, rounds * UNITS, UNITS) {
                let score = number(scratch, self.scores + at(scratch, self.list + entry));
                let own = rank(score);
                if entry < self.len && own >= self.floor && (own & known) == floor {
                    let share = f32::exp(scaled(score, self.top, table, self.draw)) / total;
                    let weight = select(weighs, (share * WHOLE + 0.5) as u32, 1);
                    counts[((own >> shift) & 255) as usize].fetch_add(weight);
                }
            }
            sync_cube();
            let own = counts[unit].load();
            let (above, all) = team.sum_after(own);
            if weighs && byte == 0 {
                let whole = select(wanted > 0, all as f32, WHOLE);
                wanted = u32::max((whole * number(table, self.draw + TOP_P)) as u32, 1);
            }
            if above < wanted && (above + own >= wanted || unit == 0) {
                counts[UNITS].store(unit as u32);
                counts[comptime!(UNITS + 1)].store(above);
            }
            sync_cube();
            floor |= counts[UNITS].load() << shift;
            known |= 255u32 << shift;
            wanted -= counts[comptime!(UNITS + 1)].load();
        }
        floor
    }

    /// The token that is picked, or for a `place` above zero the one that ranks after `last`.
    pub fn next(
        &self,
        table: &Array<u32>,
        summaries: &Array<u32>,
        scratch: &Array<u32>,
        place: usize,
        last: usize,
        team: &mut Team,
    ) -> usize {
        let lists = self.scores != NO_LIST;
        let mut leader = Leader::none();
        for entry in range_stepped(
            UNIT_POS as usize,
            select(lists, self.len, self.slices),
            UNITS,
        ) {
            let summary = self.summaries + entry * SUMMARY_FIELDS;
            let mut token = at(summaries, summary + WINNER);
            let mut score = number(summaries, summary + WINNER_SCORE);
            let mut counts = true;
            if lists {
                token = at(scratch, self.list + entry);
                score = number(scratch, self.scores + token);
                let least = number(table, self.draw + LOG_MIN_P);
                let bound = number(scratch, self.scores + last);
                counts = rank(score) >= self.floor
                    && scaled(score, self.top, table, self.draw) >= least
                    && (place == 0 || score < bound || (score == bound && token > last));
            }
            if counts {
                leader.enter(merit(score, self.top, token, table, self.draw), token);
            }
        }
        team.winner(leader.merit, leader.token) as usize
    }
}
