//! `bench native`: M questions of K options about one text.

mod content;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::run::Run;
use crate::statistics::median;

/// The report of `bench native`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NativeReport {
    /// What ran.
    #[serde(flatten)]
    pub run: Run,
    /// Whether the grid is smaller than the full one.
    pub quick: bool,
    /// The rows of each padded batch of `b_batched`.
    pub b_chunk: usize,
    /// By the text's length, then by K.
    pub native: BTreeMap<usize, BTreeMap<usize, Cell>>,
}

/// The ways of answering that are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Arm {
    /// The text once, then one suffix a question with all its options.
    Native,
    /// The same prompts whole, in padded batches. Its answers equal `Native`'s.
    BBatched,
    /// The text once, then each question, then each option's own words.
    PerCandidate,
    /// The text and a shared list of options once, then each question.
    OptionsFirst,
    /// As `Native`, but the text's state is loaded from disk.
    Stored,
}

/// All arms for one text length and one K. Each arm has a timing for each M.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each arm is described in `Arm`")]
pub struct Cell {
    /// The text's length.
    pub state_tokens: usize,
    /// The length of a question with its options.
    pub suffix_tokens: usize,
    pub native: Vec<Timing>,
    pub native_peak_mem_mb: Option<f64>,
    pub b_batched: Vec<Timing>,
    pub b_batched_peak_mem_mb: Option<f64>,
    #[serde(default)]
    pub per_candidate: Vec<Timing>,
    pub per_candidate_peak_mem_mb: Option<f64>,
    #[serde(default)]
    pub options_first: Vec<Timing>,
    pub options_first_peak_mem_mb: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stored: Vec<Timing>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stored_peak_mem_mb: Option<f64>,
}

/// One arm at one M. Times are medians of the samples.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Timing {
    /// The number of questions.
    pub m: usize,
    /// Reading the text alone.
    pub t_state_ms: f64,
    /// Answering all questions, which includes reading the text. Speed-ups come from this.
    pub t_queries_ms: f64,
    /// The sum of the two, which counts the text twice.
    pub total_ms: f64,
    /// `total_ms` over that of M = 1, if that was run.
    pub ratio: Option<f64>,
    /// `t_queries_ms` over M.
    pub marginal_ms: f64,
    /// Every sample of `t_state_ms`.
    #[serde(default)]
    pub t_state_samples_ms: Vec<f64>,
    /// Every sample of `t_queries_ms`.
    #[serde(default)]
    pub t_queries_samples_ms: Vec<f64>,
    /// The tokens that went through the model in each sample.
    pub computed_tokens: Option<usize>,
    /// The process's peak resident memory, in megabytes.
    pub peak_mem_mb: Option<f64>,
    /// A hash of the bits of every value read.
    pub answers_sha: Option<String>,
    /// Whether all samples gave the same bits, and recomputation gave those too.
    pub exact: Option<bool>,
}

impl Arm {
    /// Every arm.
    pub const ALL: &[Self] = &[
        Self::Native,
        Self::BBatched,
        Self::PerCandidate,
        Self::OptionsFirst,
        Self::Stored,
    ];

    /// Its name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::BBatched => "b_batched",
            Self::PerCandidate => "per_candidate",
            Self::OptionsFirst => "options_first",
            Self::Stored => "stored",
        }
    }
}

impl Cell {
    /// An arm's timings.
    pub fn timings(&self, arm: Arm) -> &[Timing] {
        match arm {
            Arm::Native => &self.native,
            Arm::BBatched => &self.b_batched,
            Arm::PerCandidate => &self.per_candidate,
            Arm::OptionsFirst => &self.options_first,
            Arm::Stored => &self.stored,
        }
    }

    /// Adds a timing, and derives its times from its samples. M = 1 must come first.
    pub fn push(&mut self, arm: Arm, mut timing: Timing) {
        let (timings, arm_peak_mb) = match arm {
            Arm::Native => (&mut self.native, &mut self.native_peak_mem_mb),
            Arm::BBatched => (&mut self.b_batched, &mut self.b_batched_peak_mem_mb),
            Arm::PerCandidate => (&mut self.per_candidate, &mut self.per_candidate_peak_mem_mb),
            Arm::OptionsFirst => (&mut self.options_first, &mut self.options_first_peak_mem_mb),
            Arm::Stored => (&mut self.stored, &mut self.stored_peak_mem_mb),
        };
        timing.t_state_ms = median(&timing.t_state_samples_ms);
        timing.t_queries_ms = median(&timing.t_queries_samples_ms);
        timing.total_ms = timing.t_state_ms + timing.t_queries_ms;
        timing.marginal_ms = timing.t_queries_ms / timing.m as f64;
        let first = timings.first().unwrap_or(&timing);
        timing.ratio = (first.m == 1).then(|| timing.total_ms / first.total_ms);
        if let Some(peak_mb) = timing.peak_mem_mb {
            *arm_peak_mb = Some(peak_mb.max(arm_peak_mb.unwrap_or(peak_mb)));
        }
        timings.push(timing);
    }
}
