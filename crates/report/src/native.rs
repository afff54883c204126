//! `bench native`: M questions of K options about one text.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use serde_json::Value;

use crate::chart::Chart;
use crate::content::{Content, Metric, samples_or, value_of};
use crate::statistics::grouped;
use crate::table::{optional, yes_or_no};
use crate::{Run, Table, median};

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
    ];

    /// Its name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::BBatched => "b_batched",
            Self::PerCandidate => "per_candidate",
            Self::OptionsFirst => "options_first",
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
        }
    }

    /// Adds a timing, and derives its times from its samples. M = 1 must come first.
    pub fn push(&mut self, arm: Arm, mut timing: Timing) {
        let (timings, peak) = match arm {
            Arm::Native => (&mut self.native, &mut self.native_peak_mem_mb),
            Arm::BBatched => (&mut self.b_batched, &mut self.b_batched_peak_mem_mb),
            Arm::PerCandidate => (&mut self.per_candidate, &mut self.per_candidate_peak_mem_mb),
            Arm::OptionsFirst => (&mut self.options_first, &mut self.options_first_peak_mem_mb),
        };
        timing.t_state_ms = median(&timing.t_state_samples_ms);
        timing.t_queries_ms = median(&timing.t_queries_samples_ms);
        timing.total_ms = timing.t_state_ms + timing.t_queries_ms;
        timing.marginal_ms = timing.t_queries_ms / timing.m as f64;
        let single = timings.first().unwrap_or(&timing);
        timing.ratio = (single.m == 1).then(|| timing.total_ms / single.total_ms);
        *peak = peak
            .iter()
            .copied()
            .chain(timing.peak_mem_mb)
            .reduce(f64::max);
        timings.push(timing);
    }
}

/// One arm's timing, with its text's length and its K.
type Placed<'a> = (usize, usize, Arm, &'a Timing);

impl NativeReport {
    /// Sorted by the text's length, K and M.
    fn timings(&self) -> Vec<Placed<'_>> {
        let cells = self
            .native
            .iter()
            .flat_map(|(text, cells)| cells.iter().map(|(k, cell)| (*text, *k, cell)));
        let arms = cells.flat_map(|(text, k, cell)| {
            Arm::ALL.iter().flat_map(move |&arm| {
                cell.timings(arm)
                    .iter()
                    .map(move |timing| (text, k, arm, timing))
            })
        });
        let mut all: Vec<_> = arms.collect();
        all.sort_by_key(|&(text, k, _, timing)| (text, k, timing.m));
        all
    }

    fn baseline(&self) -> Arm {
        if self.run.is_foreign() {
            Arm::PerCandidate
        } else {
            Arm::BBatched
        }
    }
}

impl Content for NativeReport {
    fn run(&self) -> &Run {
        &self.run
    }

    fn value(&self) -> Value {
        value_of(self)
    }

    fn tables(&self) -> Vec<Table> {
        let header = [
            "text", "K", "M", "arm", "tokens", "text ms", "all ms", "ms each", "speed-up",
            "peak MB", "exact",
        ];
        let mut table = Table::new(header);
        for (text, k, arm, timing) in self.timings() {
            let baseline = self.native[&text][&k]
                .timings(self.baseline())
                .iter()
                .find(|other| other.m == timing.m);
            table.push([
                text.to_string(),
                k.to_string(),
                timing.m.to_string(),
                arm.name().to_owned(),
                optional(timing.computed_tokens, |tokens| tokens.to_string()),
                format!("{:.0}", timing.t_state_ms),
                format!("{:.0}", timing.t_queries_ms),
                format!("{:.1}", timing.marginal_ms),
                optional(baseline, |baseline| {
                    format!("{:.2}x", baseline.t_queries_ms / timing.t_queries_ms)
                }),
                optional(timing.peak_mem_mb, |peak| format!("{peak:.0}")),
                yes_or_no(timing.exact),
            ]);
        }
        table.measured().into_iter().collect()
    }

    fn remark(&self) -> Option<String> {
        let renamed = if self.run.is_foreign() {
            ", which the file calls b_batched"
        } else {
            ""
        };
        let baseline = self.baseline().name();
        Some(format!(
            "M questions of K options. \"all\" includes reading the text; speed-ups are over {baseline}{renamed}."
        ))
    }

    fn charts(&self) -> Vec<Chart> {
        let against = |axis, fixed: &str, split: fn(usize, usize) -> (usize, usize)| {
            let points = self.timings().into_iter().map(|(text, k, arm, timing)| {
                let (x, own) = split(timing.m, k);
                ((text, own), (arm.name().to_owned(), x, timing.t_queries_ms))
            });
            let charts = grouped(points)
                .into_iter()
                .flat_map(|((text, own), points)| {
                    Chart::lines(
                        &format!("All answers, ms: {text} tokens, {fixed} = {own}"),
                        axis,
                        points,
                    )
                });
            charts.collect::<Vec<_>>()
        };
        let mut charts = against("questions (M)", "K", |m, k| (m, k));
        charts.extend(against("options (K)", "M", |m, k| (k, m)));
        charts
    }

    fn metrics(&self) -> Vec<Metric> {
        let metrics = self
            .timings()
            .into_iter()
            .map(|(text, k, arm, timing)| Metric {
                name: format!("{}, text {text}, K {k}, M {}", arm.name(), timing.m),
                samples: samples_or(&timing.t_queries_samples_ms, timing.t_queries_ms),
                exact: timing.exact,
                hash: timing.answers_sha.clone(),
            });
        metrics.collect()
    }
}
