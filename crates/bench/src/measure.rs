//! What all benchmarks use to time their work and to fingerprint its results.

use std::time::{Duration, Instant};

use furcate_core::{Completion, Cursor, Error, Result, Token, Trie};
use furcate_engine::{Engine, Strategy};
use sha2::{Digest, Sha256};

use crate::machine::PeakMemory;

const SHORT_HASH_DIGITS: usize = 16;

/// One timed run.
pub(crate) struct Sample<T> {
    pub result: T,
    pub seconds: f64,
    pub peak_mb: Option<f64>,
}

pub(crate) fn sample<T>(work: impl FnOnce() -> Result<T>) -> Result<Sample<T>> {
    let memory = PeakMemory::restart();
    let start = Instant::now();
    let result = work()?;
    Ok(Sample {
        result,
        seconds: start.elapsed().as_secs_f64(),
        peak_mb: memory.megabytes(),
    })
}

/// Runs each arm once a round, and returns each arm's samples. Every other round is in the opposite
/// order, so that a drift in the machine's speed favours no arm.
pub(crate) fn alternate<A, T>(
    arms: &[A],
    rounds: usize,
    run: &mut dyn FnMut(&A) -> Result<T>,
) -> Result<Vec<Vec<T>>> {
    let mut samples: Vec<Vec<T>> = arms.iter().map(|_| Vec::new()).collect();
    let mut order: Vec<usize> = (0..arms.len()).collect();
    for _ in 0..rounds {
        for &index in &order {
            samples[index].push(run(&arms[index])?);
        }
        order.reverse();
    }
    Ok(samples)
}

pub(crate) fn seconds<T>(samples: &[Sample<T>]) -> Vec<f64> {
    samples.iter().map(|sample| sample.seconds).collect()
}

pub(crate) fn peak_mb<T>(samples: &[Sample<T>]) -> Option<f64> {
    let peaks = samples.iter().filter_map(|sample| sample.peak_mb);
    peaks.reduce(f64::max)
}

/// Roughly how much a benchmark asks of the model.
#[derive(Clone, Copy, Default)]
pub(crate) struct Work {
    /// The tokens that go through the model in full passes.
    pub tokens: usize,
    pub decode_steps: usize,
}

impl Work {
    pub fn prefill(tokens: usize) -> Self {
        Self {
            tokens,
            decode_steps: 0,
        }
    }
}

/// The model's rough speed, for saying how long a benchmark will take.
pub(crate) struct Speed {
    seconds_per_token: f64,
    seconds_per_step: f64,
}

impl Speed {
    /// Also serves as the warm-up.
    pub fn measure(engine: &Engine) -> Result<Self> {
        const PROMPT_TOKENS: usize = 96;
        let time = |tokens| {
            sample(|| engine.evaluate(single_sequence(&vec![1; tokens]), Strategy::Serial))
        };
        time(PROMPT_TOKENS)?;
        Ok(Self {
            seconds_per_token: time(PROMPT_TOKENS)?.seconds / PROMPT_TOKENS as f64,
            seconds_per_step: time(1)?.seconds,
        })
    }

    pub fn estimate(&self, work: Work) -> Duration {
        let prefill_seconds = self.seconds_per_token * work.tokens as f64;
        let decode_seconds = self.seconds_per_step * work.decode_steps as f64;
        Duration::from_secs_f64(prefill_seconds + decode_seconds)
    }
}

/// A trie of one sequence, whose last row is read.
pub(crate) fn single_sequence(tokens: &[Token]) -> Trie {
    let mut trie = Trie::new();
    let end = trie.extend(Cursor::START, tokens);
    trie.read(end, &[0]);
    trie
}

/// Refuses a list of settings that is empty or holds a zero.
pub(crate) fn check_counts(name: &str, counts: &[usize]) -> Result<()> {
    if counts.is_empty() || counts.contains(&0) {
        return Err(Error::input("must be 1 or more").within(name));
    }
    Ok(())
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

pub(crate) fn short_hash(bytes: &[u8]) -> String {
    sha256(bytes)[..SHORT_HASH_DIGITS].to_owned()
}

pub(crate) fn bits(values: &[f32]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect()
}

/// The tokens and the bits of their log-probabilities.
pub(crate) fn output_bits(completion: &Completion) -> Vec<u8> {
    let tokens = completion
        .tokens
        .iter()
        .flat_map(|token| token.to_le_bytes());
    tokens.chain(bits(&completion.log_probs)).collect()
}
