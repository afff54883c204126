//! Answers reads on the device, so that only what was asked for comes back. A cube serves a read,
//! and a unit has the tokens whose ids leave its number as their remainder.

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;
use cubecl::server::Handle;
use furcate_core::{Read, Reading, Result};

use super::context::{Bound, Context, Floats, launch};
use super::reductions::{LOWEST, at, total, winner};
use super::sampling::{draw_arguments, pick};

pub(super) const UNITS: usize = 256;

const LOG_PROBS: usize = 0;
const TOP_K: usize = 1;
const SAMPLE: usize = 2;
const LOGITS: usize = 3;

/// Readings that are still on the device. Each is the log of its row's total, then its values,
/// then any tokens that were picked.
pub struct Answers {
    words: Handle,
    reads: Vec<Wanted>,
}

struct Wanted {
    values: usize,
    tokens: usize,
    /// A read that the host must answer from all the logits.
    on_host: Option<Read>,
}

/// What the units of a cube share.
#[derive(CubeType)]
pub(super) struct Board {
    pub values: SharedMemory<f32>,
    pub indices: SharedMemory<u32>,
}

/// The likeliest token that ranks after `last`, whose logit is `bound`.
#[cube]
pub(super) fn next_best(
    logits: &Array<f32>,
    start: usize,
    width: usize,
    bound: f32,
    last: usize,
    board: &mut Board,
) -> usize {
    let mut best = f32::new(LOWEST);
    let mut place = 0usize;
    for token in range_stepped(UNIT_POS as usize, width, UNITS) {
        let logit = logits[start + token];
        if logit > best && (logit < bound || (logit == bound && token > last)) {
            best = logit;
            place = token;
        }
    }
    winner(best, place, &mut board.values, &mut board.indices)
}

/// `reads` has each one's row, kind, count, place in the output and place of its arguments.
#[cube(launch)]
fn answer_kernel(
    logits: &Array<f32>,
    reads: &Array<u32>,
    scratch: &mut Array<f32>,
    output: &mut Array<u32>,
    read_count: usize,
    width: usize,
) {
    if CUBE_POS >= read_count {
        terminate!();
    }
    let unit = UNIT_POS as usize;
    let start = at(reads, 5 * CUBE_POS) * width;
    let kind = at(reads, 5 * CUBE_POS + 1);
    let count = at(reads, 5 * CUBE_POS + 2);
    let values = at(reads, 5 * CUBE_POS + 3) + 1;
    let arguments = at(reads, 5 * CUBE_POS + 4);
    let mut board =
        Board { values: SharedMemory::<f32>::new(UNITS), indices: SharedMemory::<u32>::new(UNITS) };

    let mut token = next_best(logits, start, width, f32::new(3.0e38), 0usize, &mut board);
    let top = logits[start + token];
    let mut sum = 0.0f32;
    for other in range_stepped(unit, width, UNITS) {
        sum += f32::exp(logits[start + other] - top);
    }
    let log_total = top + f32::ln(total(sum, &mut board.values));
    if unit == 0 {
        output[values - 1] = u32::reinterpret(log_total);
    }
    if kind == LOG_PROBS {
        for index in range_stepped(unit, count, UNITS) {
            output[values + index] =
                u32::reinterpret(logits[start + at(reads, arguments + index)] - log_total);
        }
    } else if kind == LOGITS {
        for index in range_stepped(unit, count, UNITS) {
            output[values + index] = u32::reinterpret(logits[start + index]);
        }
    } else {
        if kind == SAMPLE {
            token = pick(logits, start, width, reads, arguments, scratch, &mut board);
        }
        for rank in 0..count {
            if rank > 0 {
                token = next_best(logits, start, width, logits[start + token], token, &mut board);
            }
            if unit == 0 {
                output[values + rank] = u32::reinterpret(logits[start + token] - log_total);
                output[values + count + rank] = token as u32;
            }
        }
    }
}

/// Picking more tokens than this, one by one, costs more than sending the logits.
const MOST_PICKED: usize = 64;

impl<R: CubeRuntime> Context<R> {
    pub fn answer(&self, logits: &Floats<R>, reads: &[(usize, &Read)]) -> Answers {
        let width = logits.dims()[1];
        let (mut table, mut arguments, mut wanted) = (Vec::new(), Vec::new(), Vec::new());
        let (mut words, mut draws) = (0, 0);
        for &(row, read) in reads {
            let first_argument = 5 * reads.len() + arguments.len();
            let (kind, count) = match read {
                Read::LogProbs(tokens) => {
                    arguments.extend(tokens.iter().map(|&token| token as usize));
                    (LOG_PROBS, tokens.len())
                }
                Read::TopK(count @ ..=MOST_PICKED) => (TOP_K, width.min(*count)),
                Read::Sample(draw) => {
                    arguments.extend(draw_arguments(draw, draws * width));
                    draws += 1;
                    (SAMPLE, 1)
                }
                _ => (LOGITS, width),
            };
            table.extend([row, kind, count, words, first_argument]);
            let tokens = if matches!(kind, TOP_K | SAMPLE) { count } else { 0 };
            wanted.push(Wanted {
                values: count,
                tokens,
                on_host: (kind == LOGITS).then(|| read.clone()),
            });
            words += 1 + count + tokens;
        }
        let (table, words) = (self.table(table.into_iter().chain(arguments)), self.empty(words));
        launch!(
            self,
            answer_kernel,
            reads.len(),
            UNITS,
            logits.arg(),
            table.arg(),
            self.empty(draws * width).arg(),
            words.arg(),
            reads.len(),
            width
        );
        Answers { words, reads: wanted }
    }

    pub fn finish(&self, answers: Vec<Answers>) -> Result<Vec<Reading>> {
        let downloaded =
            self.download(answers.iter().map(|answers| answers.words.clone()).collect());
        let mut readings = Vec::new();
        for (Answers { reads, .. }, words) in answers.into_iter().zip(downloaded) {
            let mut words = words.into_iter();
            for Wanted { values, tokens, on_host } in reads {
                let floats: Vec<f32> =
                    words.by_ref().take(1 + values).map(f32::from_bits).collect();
                // This also refuses a total that is not finite.
                let mut reading =
                    on_host.unwrap_or(Read::Logits).answer(&floats[1..], floats[0])?;
                reading.tokens.extend(words.by_ref().take(tokens));
                readings.push(reading);
            }
        }
        Ok(readings)
    }
}
