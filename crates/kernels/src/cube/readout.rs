//! Answers reads of the logits on the device, so that only what was asked for comes back.
//!
//! The first launch has a workgroup for each slice of each read's row. In the second, one workgroup
//! finishes each read, mostly from what the slices have left.

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;
use cubecl::server::Handle;
use furcate_forest::{Draw, Read, Reading, Result, Sampling};

use super::buffer::{Buffer, GpuTensor};
use super::context::{Context, launch};
use super::math::{LOWEST, read_usize};
use super::reduce::Reducer;
use super::sampling::candidates::Candidates;
use super::sampling::parameters::{append_draw, needs_candidates, scratch_words};
use super::sampling::slices::{SLICE_TOKENS, SUMMARY_FIELDS, TOKENS_PER_THREAD, summarise_slice};
use super::workgroup::WORKGROUP_SIZE;

/// Picking more tokens than this, one by one, costs more than downloading the logits.
const MAX_PICKED: usize = 64;

// The kinds of read.
/// The log-probabilities of the tokens in its arguments.
const LOG_PROBS: usize = 0;
/// The whole row, for the host to answer from.
const ALL_LOGITS: usize = 1;
/// Tokens that the draw in its arguments picks, with their log-probabilities.
const PICKED_TOKENS: usize = 2;

// The words of a read's entry in the table.
const READ_ROW: usize = 0;
const READ_KIND: usize = 1;
/// How many values it returns.
const READ_COUNT: usize = 2;
/// The offset of its result in the output.
const READ_OUTPUT: usize = 3;
/// The offset of its arguments, which come after all the entries.
const READ_ARGUMENTS: usize = 4;
const READ_FIELDS: usize = 5;

/// Results that are still on the device. Each is its row's log-sum-exp, then its values, and then
/// any tokens that were picked.
pub struct PendingReads {
    output: Handle,
    results: Vec<ResultShape>,
}

struct ResultShape {
    value_count: usize,
    token_count: usize,
    /// A read that the host must answer from all the logits.
    on_host: Option<Read>,
}

/// `totals` gets two numbers for each slice: its largest logit, and its sum of exponentials
/// against that.
#[cube(launch)]
fn read_slices_kernel(
    logits: &Array<f32>,
    table: &Array<u32>,
    totals: &mut Array<f32>,
    summaries: &mut Array<u32>,
    scratch: &mut Array<u32>,
    output: &mut Array<u32>,
    read_count: usize,
    vocabulary: usize,
    #[comptime] subgroup_size: usize,
) {
    let slices = vocabulary.div_ceil(SLICE_TOKENS);
    if CUBE_POS >= read_count * slices {
        terminate!();
    }
    let read = CUBE_POS / slices * READ_FIELDS;
    let kind = read_usize(table, read + READ_KIND);
    let first_token = CUBE_POS % slices * SLICE_TOKENS + UNIT_POS as usize;
    let mut reducer = Reducer::new(subgroup_size);

    let mut thread_logits = Array::<f32>::new(TOKENS_PER_THREAD);
    let mut maximum = f32::new(LOWEST);
    #[unroll]
    for index in 0..TOKENS_PER_THREAD {
        let token = first_token + index * WORKGROUP_SIZE;
        let row_start = read_usize(table, read + READ_ROW) * vocabulary;
        thread_logits[index] = select(token < vocabulary, logits[row_start + token], LOWEST);
        maximum = f32::max(maximum, thread_logits[index]);
        if kind == ALL_LOGITS && token < vocabulary {
            let values_start = read_usize(table, read + READ_OUTPUT) + 1;
            output[values_start + token] = u32::reinterpret(thread_logits[index]);
        }
    }
    maximum = reducer.max(maximum, WORKGROUP_SIZE);

    let mut sum = 0.0f32;
    #[unroll]
    for index in 0..TOKENS_PER_THREAD {
        let exists = first_token + index * WORKGROUP_SIZE < vocabulary;
        sum += select(exists, f32::exp(thread_logits[index] - maximum), 0.0);
    }
    sum = reducer.sum(sum, WORKGROUP_SIZE);
    if UNIT_POS == 0 {
        totals[2 * CUBE_POS] = maximum;
        totals[2 * CUBE_POS + 1] = sum;
    }

    if kind == PICKED_TOKENS {
        let draw = read_usize(table, read + READ_ARGUMENTS);
        summarise_slice(
            &mut thread_logits,
            first_token,
            vocabulary,
            table,
            draw,
            summaries,
            scratch,
            &mut reducer,
        );
    }
}

#[cube(launch)]
fn finish_reads_kernel(
    logits: &Array<f32>,
    table: &Array<u32>,
    totals: &Array<f32>,
    summaries: &Array<u32>,
    scratch: &mut Array<u32>,
    output: &mut Array<u32>,
    read_count: usize,
    vocabulary: usize,
    #[comptime] subgroup_size: usize,
) {
    if CUBE_POS >= read_count {
        terminate!();
    }
    let thread = UNIT_POS as usize;
    let read = CUBE_POS * READ_FIELDS;
    let row_start = read_usize(table, read + READ_ROW) * vocabulary;
    let kind = read_usize(table, read + READ_KIND);
    let count = read_usize(table, read + READ_COUNT);
    let result_start = read_usize(table, read + READ_OUTPUT);
    let values_start = result_start + 1;
    let arguments = read_usize(table, read + READ_ARGUMENTS);
    let slices = vocabulary.div_ceil(SLICE_TOKENS);
    let first_slice = CUBE_POS * slices;
    let mut reducer = Reducer::new(subgroup_size);

    let mut maximum = f32::new(LOWEST);
    for slice in range_stepped(first_slice + thread, first_slice + slices, WORKGROUP_SIZE) {
        maximum = f32::max(maximum, totals[2 * slice]);
    }
    maximum = reducer.max(maximum, WORKGROUP_SIZE);
    let mut sum = 0.0f32;
    for slice in range_stepped(first_slice + thread, first_slice + slices, WORKGROUP_SIZE) {
        let slice_sum = totals[2 * slice + 1];
        let slice_maximum = totals[2 * slice];
        sum = fma(slice_sum, f32::exp(slice_maximum - maximum), sum);
    }
    let log_sum_exp = maximum + f32::ln(reducer.sum(sum, WORKGROUP_SIZE));
    if thread == 0 {
        output[result_start] = u32::reinterpret(log_sum_exp);
    }

    if kind == LOG_PROBS {
        for index in range_stepped(thread, count, WORKGROUP_SIZE) {
            let token = read_usize(table, arguments + index);
            output[values_start + index] =
                u32::reinterpret(logits[row_start + token] - log_sum_exp);
        }
    } else if kind == PICKED_TOKENS {
        let candidates = Candidates::new(
            table,
            arguments,
            summaries,
            vocabulary,
            scratch,
            &mut reducer,
        );
        let mut token = 0usize;
        for rank in 0..count {
            token = candidates.pick(table, summaries, scratch, rank, token, &mut reducer);
            if thread == 0 {
                let log_prob = logits[row_start + token] - log_sum_exp;
                output[values_start + rank] = u32::reinterpret(log_prob);
                output[values_start + count + rank] = token as u32;
            }
        }
    }
}

/// The kernels' table, and the memory that its reads need.
struct ReadTable {
    vocabulary: usize,
    /// The entries of all reads, and then their arguments.
    words: Vec<usize>,
    results: Vec<ResultShape>,
    output_words: usize,
    scratch_words: usize,
}

impl ReadTable {
    fn new(reads: &[(usize, &Read)], vocabulary: usize) -> Self {
        let mut table = Self {
            vocabulary,
            words: vec![0; READ_FIELDS * reads.len()],
            results: Vec::with_capacity(reads.len()),
            output_words: 0,
            scratch_words: 0,
        };
        for &(row, read) in reads {
            table.add(row, read);
        }
        table
    }

    fn add(&mut self, row: usize, read: &Read) {
        let arguments = self.words.len();
        let (kind, value_count) = match read {
            &Read::TopK(top_k) if top_k <= MAX_PICKED => {
                let mut greedy = Sampling::default();
                greedy.temperature = 0.0;
                greedy.top_k = top_k;
                let count = top_k.min(self.vocabulary);
                self.add_draw(&greedy.draw(&[], 0), count);
                (PICKED_TOKENS, count)
            }
            Read::Sample(draw) if !draw.is_filtered() => {
                self.add_draw(draw, 1);
                (PICKED_TOKENS, 1)
            }
            Read::LogProbs(tokens) => {
                self.words
                    .extend(tokens.iter().map(|&token| token as usize));
                (LOG_PROBS, tokens.len())
            }
            _ => (ALL_LOGITS, self.vocabulary),
        };
        let entry = &mut self.words[READ_FIELDS * self.results.len()..];
        entry[READ_ROW] = row;
        entry[READ_KIND] = kind;
        entry[READ_COUNT] = value_count;
        entry[READ_OUTPUT] = self.output_words;
        entry[READ_ARGUMENTS] = arguments;

        let token_count = if kind == PICKED_TOKENS {
            value_count
        } else {
            0
        };
        self.output_words += 1 + value_count + token_count;
        self.results.push(ResultShape {
            value_count,
            token_count,
            on_host: (kind == ALL_LOGITS).then(|| read.clone()),
        });
    }

    fn add_draw(&mut self, draw: &Draw, count: usize) {
        let mut scratch = None;
        if needs_candidates(draw, count) {
            scratch = Some(self.scratch_words);
            self.scratch_words += scratch_words(self.vocabulary);
        }
        append_draw(&mut self.words, draw, scratch);
    }
}

impl<R: CubeRuntime> Context<R> {
    pub fn start_reads(&self, logits: &GpuTensor<R>, reads: &[(usize, &Read)]) -> PendingReads {
        let [_, vocabulary] = logits.dims();
        let read_table = ReadTable::new(reads, vocabulary);
        let total_slices = reads.len() * vocabulary.div_ceil(SLICE_TOKENS);
        let table = self.table(read_table.words);
        let totals = self.scratch(2 * total_slices);
        let summaries = self.scratch(SUMMARY_FIELDS * total_slices);
        let scratch = self.scratch(read_table.scratch_words);
        let output = self.scratch(read_table.output_words);
        // Both kernels take the same arguments.
        macro_rules! launch_step {
            ($workgroups:expr, $kernel:ident) => {
                launch!(
                    self,
                    $workgroups,
                    $kernel(
                        logits.arg(),
                        table.arg(),
                        totals.arg(),
                        summaries.arg(),
                        scratch.arg(),
                        output.arg(),
                        reads.len(),
                        vocabulary,
                        self.capabilities.subgroup_size
                    )
                )
            };
        }
        launch_step!(total_slices, read_slices_kernel);
        launch_step!(reads.len(), finish_reads_kernel);
        PendingReads {
            output,
            results: read_table.results,
        }
    }

    /// Waits for the device once, and returns all readings in order.
    pub fn finish_reads(&self, pending: Vec<PendingReads>) -> Vec<Result<Reading>> {
        let outputs = pending.iter().map(|batch| batch.output.clone()).collect();
        let outputs = self.download(outputs);
        let mut readings = Vec::new();
        for (batch, output) in pending.into_iter().zip(outputs) {
            let mut words = output.into_iter();
            for result in batch.results {
                let log_sum_exp = words.next().expect("every result starts with it");
                let values = words.by_ref().take(result.value_count);
                let values: Vec<f32> = values.map(f32::from_bits).collect();
                let tokens: Vec<u32> = words.by_ref().take(result.token_count).collect();
                // `Read::Logits` passes the values through. Like any read, it refuses a
                // log-sum-exp that is not finite.
                let read = result.on_host.unwrap_or(Read::Logits);
                let mut reading = read.answer(&values, f32::from_bits(log_sum_exp));
                if let Ok(reading) = &mut reading {
                    reading.tokens.extend(tokens);
                }
                readings.push(reading);
            }
        }
        readings
    }
}
