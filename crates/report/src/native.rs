//! `bench native`: M questions of K options about one text.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::chart::{Chart, Point};
use crate::content::{Content, Metric, samples_or_median, value_of};
use crate::run::Run;
use crate::statistics::{grouped, median};
use crate::table::{Table, cell, without_blanks};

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
        let (timings, arm_peak_mb) = match arm {
            Arm::Native => (&mut self.native, &mut self.native_peak_mem_mb),
            Arm::BBatched => (&mut self.b_batched, &mut self.b_batched_peak_mem_mb),
            Arm::PerCandidate => (&mut self.per_candidate, &mut self.per_candidate_peak_mem_mb),
            Arm::OptionsFirst => (&mut self.options_first, &mut self.options_first_peak_mem_mb),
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

/// One timing, and where it lies in the grid.
struct GridPoint<'a> {
    text_tokens: usize,
    /// K.
    option_count: usize,
    arm: Arm,
    cell: &'a Cell,
    timing: &'a Timing,
}

impl NativeReport {
    /// Sorted by the text's length, K and M.
    fn grid(&self) -> Vec<GridPoint<'_>> {
        let mut grid = Vec::new();
        for (&text_tokens, cells) in &self.native {
            for (&option_count, cell) in cells {
                for &arm in Arm::ALL {
                    for timing in cell.timings(arm) {
                        grid.push(GridPoint {
                            text_tokens,
                            option_count,
                            arm,
                            cell,
                            timing,
                        });
                    }
                }
            }
        }
        grid.sort_by_key(|point| (point.text_tokens, point.option_count, point.timing.m));
        grid
    }

    /// The published run's `b_batched` caches the text, and copies that cache for each candidate.
    /// That is what furcate calls `per_candidate`.
    pub(crate) fn rename_foreign_arms(&mut self) {
        for cell in self.native.values_mut().flat_map(BTreeMap::values_mut) {
            cell.per_candidate.append(&mut cell.b_batched);
            cell.per_candidate_peak_mem_mb = cell.b_batched_peak_mem_mb.take();
        }
    }

    /// The arm that speed-ups are measured against.
    fn baseline(&self) -> Arm {
        if self.run.is_foreign() {
            Arm::PerCandidate
        } else {
            Arm::BBatched
        }
    }

    fn speedup(&self, point: &GridPoint) -> Option<f64> {
        let baselines = point.cell.timings(self.baseline());
        let baseline = baselines.iter().find(|timing| timing.m == point.timing.m)?;
        Some(baseline.t_queries_ms / point.timing.t_queries_ms)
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
        let mut table = Table::new([
            "text", "K", "M", "arm", "tokens", "text ms", "all ms", "ms each", "speed-up",
            "peak MB", "exact",
        ]);
        for point in self.grid() {
            let timing = point.timing;
            table.push([
                point.text_tokens.to_string(),
                point.option_count.to_string(),
                timing.m.to_string(),
                point.arm.name().to_owned(),
                cell::text(timing.computed_tokens.map(|tokens| tokens.to_string())),
                format!("{:.0}", timing.t_state_ms),
                format!("{:.0}", timing.t_queries_ms),
                format!("{:.1}", timing.marginal_ms),
                cell::ratio(self.speedup(&point)),
                cell::number(timing.peak_mem_mb, 0),
                cell::check(timing.exact),
            ]);
        }
        without_blanks(vec![table])
    }

    fn remark(&self) -> Option<String> {
        let mut baseline = self.baseline().name().to_owned();
        if self.run.is_foreign() {
            baseline += ", which the file calls b_batched";
        }
        Some(format!(
            "M questions of K options. \"all\" includes reading the text; \
             speed-ups are over {baseline}."
        ))
    }

    /// The times against M for each K, and then against K for each M.
    fn charts(&self) -> Vec<Chart> {
        let mut against_questions = Vec::new();
        let mut against_options = Vec::new();
        for GridPoint {
            text_tokens,
            option_count,
            arm,
            timing,
            ..
        } in self.grid()
        {
            let title = format!("All answers, ms: {text_tokens} tokens");
            let point = |x| Point {
                series: arm.name().to_owned(),
                x,
                y: timing.t_queries_ms,
            };
            against_questions.push((format!("{title}, K = {option_count}"), point(timing.m)));
            against_options.push((format!("{title}, M = {}", timing.m), point(option_count)));
        }
        let mut charts = Vec::new();
        for (title, points) in grouped(against_questions) {
            charts.extend(Chart::lines(&title, "questions (M)", points));
        }
        for (title, points) in grouped(against_options) {
            charts.extend(Chart::lines(&title, "options (K)", points));
        }
        charts
    }

    fn metrics(&self) -> Vec<Metric> {
        let mut metrics = Vec::new();
        for GridPoint {
            text_tokens,
            option_count,
            arm,
            timing,
            ..
        } in self.grid()
        {
            let arm = arm.name();
            metrics.push(Metric {
                name: format!(
                    "{arm}, text {text_tokens}, K {option_count}, M {}",
                    timing.m
                ),
                samples: samples_or_median(&timing.t_queries_samples_ms, timing.t_queries_ms),
                exact: timing.exact,
                hash: timing.answers_sha.clone(),
            });
        }
        metrics
    }
}
