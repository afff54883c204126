//! Answers reads on the device, so that only what was asked for comes back. One launch surveys the
//! logits in slices. In the next a cube serves a read, mostly from the slices' summaries.

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;
use cubecl::server::Handle;
use furcate_core::{Read, Reading, Result, Sampling};

use super::context::{Bound, Context, Floats, launch};
use super::sampling::{self, Ranking, SHARE, SLICE, SUMMARY_FIELDS, draw_arguments, needs_list};
use super::team::{Team, UNITS};
use super::values::{LOWEST, at};

const LOG_PROBS: usize = 0;
const LOGITS: usize = 1;
const RANKED: usize = 2;

// A read's fields.
const ROW: usize = 0;
const KIND: usize = 1;
const COUNT: usize = 2;
const OUTPUT: usize = 3;
const ARGUMENTS: usize = 4;
const READ_FIELDS: usize = 5;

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

/// `totals` gets each slice's largest logit, and its sum of exponentials against that.
#[cube(launch)]
fn survey_kernel(
    logits: &Array<f32>,
    reads: &Array<u32>,
    totals: &mut Array<f32>,
    summaries: &mut Array<u32>,
    scratch: &mut Array<u32>,
    output: &mut Array<u32>,
    read_count: usize,
    width: usize,
    #[comptime] plane: usize,
) {
    let slices = width.div_ceil(SLICE);
    if CUBE_POS >= read_count * slices {
        terminate!();
    }
    let read = CUBE_POS / slices * READ_FIELDS;
    let kind = at(reads, read + KIND);
    let first = CUBE_POS % slices * SLICE + UNIT_POS as usize;
    let mut team = Team::new(plane);
    let mut own = Array::<f32>::new(SHARE);
    let mut top = f32::new(LOWEST);
    #[unroll]
    for index in 0..SHARE {
        let token = first + index * UNITS;
        own[index] = select(
            token < width,
            logits[at(reads, read + ROW) * width + token],
            LOWEST,
        );
        top = f32::max(top, own[index]);
        if kind == LOGITS && token < width {
            output[at(reads, read + OUTPUT) + 1 + token] = u32::reinterpret(own[index]);
        }
    }
    top = team.max(top, UNITS);
    let mut sum = 0.0f32;
    #[unroll]
    for index in 0..SHARE {
        sum += select(
            first + index * UNITS < width,
            f32::exp(own[index] - top),
            0.0,
        );
    }
    sum = team.sum(sum, UNITS);
    if UNIT_POS == 0 {
        totals[2 * CUBE_POS] = top;
        totals[2 * CUBE_POS + 1] = sum;
    }
    if kind == RANKED {
        let draw = at(reads, read + ARGUMENTS);
        sampling::summarise(
            &mut own, first, width, reads, draw, summaries, scratch, &mut team,
        );
    }
}

#[cube(launch)]
fn answer_kernel(
    logits: &Array<f32>,
    reads: &Array<u32>,
    totals: &Array<f32>,
    summaries: &Array<u32>,
    scratch: &mut Array<u32>,
    output: &mut Array<u32>,
    read_count: usize,
    width: usize,
    #[comptime] plane: usize,
) {
    if CUBE_POS >= read_count {
        terminate!();
    }
    let unit = UNIT_POS as usize;
    let read = CUBE_POS * READ_FIELDS;
    let start = at(reads, read + ROW) * width;
    let kind = at(reads, read + KIND);
    let count = at(reads, read + COUNT);
    let values = at(reads, read + OUTPUT) + 1;
    let arguments = at(reads, read + ARGUMENTS);
    let slices = width.div_ceil(SLICE);
    let first = CUBE_POS * slices;
    let mut team = Team::new(plane);

    let mut top = f32::new(LOWEST);
    for slice in range_stepped(first + unit, first + slices, UNITS) {
        top = f32::max(top, totals[2 * slice]);
    }
    top = team.max(top, UNITS);
    let mut sum = 0.0f32;
    for slice in range_stepped(first + unit, first + slices, UNITS) {
        sum = fma(
            totals[2 * slice + 1],
            f32::exp(totals[2 * slice] - top),
            sum,
        );
    }
    let log_total = top + f32::ln(team.sum(sum, UNITS));
    if unit == 0 {
        output[values - 1] = u32::reinterpret(log_total);
    }
    if kind == LOG_PROBS {
        for index in range_stepped(unit, count, UNITS) {
            output[values + index] =
                u32::reinterpret(logits[start + at(reads, arguments + index)] - log_total);
        }
    } else if kind == RANKED {
        let ranking = Ranking::new(reads, arguments, summaries, width, scratch, &mut team);
        let mut token = 0usize;
        for rank in 0..count {
            token = ranking.next(reads, summaries, scratch, rank, token, &mut team);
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
        let (mut words, mut scratch) = (0, 0);
        for &(row, read) in reads {
            let first_argument = READ_FIELDS * reads.len() + arguments.len();
            let mut ranked = |draw: &_, count| {
                let lists = needs_list(draw, count);
                arguments.extend(draw_arguments(draw, lists.then_some(scratch)));
                scratch += usize::from(lists) * 2 * width;
                (RANKED, count)
            };
            let (kind, count) = match read {
                Read::TopK(count @ ..=MOST_PICKED) => {
                    let mut greedy = Sampling::default();
                    (greedy.temperature, greedy.top_k) = (0.0, *count);
                    ranked(&greedy.draw(&[], 0), width.min(*count))
                }
                Read::Sample(draw) if !draw.is_filtered() => ranked(draw, 1),
                Read::LogProbs(tokens) => {
                    arguments.extend(tokens.iter().map(|&token| token as usize));
                    (LOG_PROBS, tokens.len())
                }
                _ => (LOGITS, width),
            };
            table.extend([row, kind, count, words, first_argument]);
            let tokens = if kind == RANKED { count } else { 0 };
            wanted.push(Wanted {
                values: count,
                tokens,
                on_host: (kind == LOGITS).then(|| read.clone()),
            });
            words += 1 + count + tokens;
        }
        let (table, slices) = (
            self.table(table.into_iter().chain(arguments)),
            reads.len() * width.div_ceil(SLICE),
        );
        let [totals, summaries, scratch, words] =
            [2 * slices, SUMMARY_FIELDS * slices, scratch, words].map(|words| self.empty(words));
        macro_rules! launch_with {
            ($kernel:ident, $cubes:expr) => {
                launch!(
                    self,
                    $kernel,
                    $cubes,
                    logits.arg(),
                    table.arg(),
                    totals.arg(),
                    summaries.arg(),
                    scratch.arg(),
                    words.arg(),
                    reads.len(),
                    width,
                    self.abilities.plane
                )
            };
        }
        launch_with!(survey_kernel, slices);
        launch_with!(answer_kernel, reads.len());
        Answers {
            words,
            reads: wanted,
        }
    }

    pub fn finish(&self, answers: Vec<Answers>) -> Result<Vec<Reading>> {
        let downloaded = self.download(
            answers
                .iter()
                .map(|answers| answers.words.clone())
                .collect(),
        );
        let mut readings = Vec::new();
        for (Answers { reads, .. }, words) in answers.into_iter().zip(downloaded) {
            let mut words = words.into_iter();
            for Wanted {
                values,
                tokens,
                on_host,
            } in reads
            {
                let floats: Vec<f32> = words
                    .by_ref()
                    .take(1 + values)
                    .map(f32::from_bits)
                    .collect();
                // This also refuses a total that is not finite.
                let mut reading = on_host
                    .unwrap_or(Read::Logits)
                    .answer(&floats[1..], floats[0])?;
                reading.tokens.extend(words.by_ref().take(tokens));
                readings.push(reading);
            }
        }
        Ok(readings)
    }
}
