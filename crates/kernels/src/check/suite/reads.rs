//! Runs each kind of read of logits.

use furcate_forest::{Read, Sampling};

use super::inputs::{Inputs, PassResult};
use crate::ops::Kernels;

/// This fills some of the slices that a GPU cuts logits into, and part of one more.
const VOCABULARY: usize = 3300;

pub(super) fn run<K: Kernels>(inputs: &Inputs<K>) -> Vec<PassResult> {
    vec![
        read_each_row(inputs, "log-probabilities", log_probs),
        read_each_row(inputs, "top k", |_| Read::TopK(3)),
        read_each_row(inputs, "sampling", sample),
    ]
}

fn log_probs(id: usize) -> Read {
    let last_token = VOCABULARY as u32 - 1;
    Read::LogProbs(vec![last_token, (id % VOCABULARY) as u32])
}

/// The settings repeat with periods that share no factor, so the ids meet many combinations.
fn sample(id: usize) -> Read {
    const PROMPT_LEN: usize = 100;
    let mut sampling = Sampling::default();
    sampling.seed = Some(id as u64);
    sampling.temperature = [0.0, 1.0, 3.0][id % 3];
    sampling.top_k = [0, 7, 0, 3][id % 4];
    sampling.top_p = [1.0, 0.6, 1.0, 1.0, 0.3][id % 5];
    sampling.min_p = if id.is_multiple_of(7) { 0.5 } else { 0.0 };
    sampling.repetition_penalty = 1.3;
    sampling.presence_penalty = 0.5;
    sampling.frequency_penalty = -0.4;
    let history: Vec<u32> = (0..400).map(|index| index * index % 2999).collect();
    Read::Sample(sampling.draw(&history, PROMPT_LEN))
}

/// The values of a row are its reading's tokens, and then its numbers.
fn read_each_row<K: Kernels>(
    inputs: &Inputs<K>,
    name: &'static str,
    read_of_id: fn(usize) -> Read,
) -> PassResult {
    let reads: Vec<Read> = inputs.ids.iter().copied().map(read_of_id).collect();
    let reads_by_row: Vec<(usize, &Read)> = reads.iter().enumerate().collect();
    let logits = inputs.scaled_rows(1, VOCABULARY, 9.0);
    let pending = inputs.kernels.start_reads(logits, &reads_by_row);

    let mut values = Vec::new();
    let readings = inputs.kernels.finish_reads(vec![pending]).into_iter();
    for reading in readings.collect::<Result<Vec<_>, _>>().unwrap_or_default() {
        values.extend(reading.tokens.iter().map(|&token| token as f32));
        values.extend(&reading.values);
    }
    if values.is_empty() {
        // The reads failed, and NaN makes their check fail too.
        values = vec![f32::NAN; reads.len()];
    }
    PassResult {
        name,
        rows: inputs.all_rows(),
        values,
    }
}
