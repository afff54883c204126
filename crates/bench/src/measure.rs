use std::time::{Duration, Instant};

use furcate_core::{Completion, Cursor, Error, Result, Trie};
use furcate_engine::{Engine, Strategy};
use sha2::{Digest, Sha256};

use crate::machine::PeakMemory;

/// One timed run.
pub(crate) struct Sample<T> {
    pub result: T,
    pub seconds: f64,
    pub peak_mb: Option<f64>,
}

pub(crate) fn sample<T>(work: impl FnOnce() -> Result<T>) -> Result<Sample<T>> {
    let (memory, start) = (PeakMemory::restart(), Instant::now());
    let result = work()?;
    Ok(Sample {
        result,
        seconds: start.elapsed().as_secs_f64(),
        peak_mb: memory.megabytes(),
    })
}

/// Runs each arm once a round, in the opposite order every other round. Returns each arm's samples.
pub(crate) fn alternate<A, T>(
    arms: &[A],
    rounds: usize,
    mut run: impl FnMut(&A) -> Result<T>,
) -> Result<Vec<Vec<T>>> {
    let mut samples: Vec<Vec<T>> = arms.iter().map(|_| Vec::new()).collect();
    let mut order: Vec<usize> = (0..arms.len()).collect();
    for _ in 0..rounds {
        for &arm in &order {
            samples[arm].push(run(&arms[arm])?);
        }
        order.reverse();
    }
    Ok(samples)
}

pub(crate) fn seconds<T>(samples: &[Sample<T>]) -> Vec<f64> {
    samples.iter().map(|sample| sample.seconds).collect()
}

pub(crate) fn peak_mb<T>(samples: &[Sample<T>]) -> Option<f64> {
    samples
        .iter()
        .filter_map(|sample| sample.peak_mb)
        .reduce(f64::max)
}

/// The model's rough speed, for saying how long a benchmark will take.
pub(crate) struct Pace {
    token: f64,
    pass: f64,
}

impl Pace {
    /// Also serves as the warm-up.
    pub fn measure(engine: &Engine) -> Result<Self> {
        const PROMPT: usize = 96;
        let time = |tokens| {
            sample(|| engine.evaluate(chain(&vec![1; tokens]), Strategy::Serial))
                .map(|run| run.seconds)
        };
        time(PROMPT)?;
        Ok(Self {
            token: time(PROMPT)? / PROMPT as f64,
            pass: time(1)?,
        })
    }

    /// The time for `tokens` in full passes, and for `steps` of decoding.
    pub fn estimate(&self, tokens: usize, steps: usize) -> Duration {
        Duration::from_secs_f64(self.token * tokens as f64 + self.pass * steps as f64)
    }
}

/// One sequence, whose last row is read.
pub(crate) fn chain(tokens: &[u32]) -> Trie {
    let mut trie = Trie::new();
    let end = trie.extend(Cursor::START, tokens);
    trie.read(end, &[0]);
    trie
}

/// Refuses a list of settings that is empty or holds a zero.
pub(crate) fn check_counts(name: &str, counts: &[usize]) -> Result<()> {
    match counts.is_empty() || counts.contains(&0) {
        true => Err(Error::input("must be 1 or more").within(name)),
        false => Ok(()),
    }
}

pub(crate) fn sha256(bytes: impl AsRef<[u8]>) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

pub(crate) fn short_hash(bytes: impl AsRef<[u8]>) -> String {
    sha256(bytes)[..16].to_owned()
}

pub(crate) fn bits(values: &[f32]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect()
}

/// The tokens and the bits of their log-probabilities.
pub(crate) fn output_bits(completion: &Completion) -> Vec<u8> {
    completion
        .tokens
        .iter()
        .flat_map(|token| token.to_le_bytes())
        .chain(bits(&completion.log_probs))
        .collect()
}
