//! The table, charts and metrics of `bench native`.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Arm, Cell, NativeReport, Timing};
use crate::chart::{Chart, Point};
use crate::content::{Content, Metric, samples_or_median, value_of};
use crate::run::Run;
use crate::sheet::{Format, Row, Sheet};
use crate::spread::Spread;
use crate::statistics::grouped;
use crate::term::{Term, terms};

const COLUMNS: [(&str, &str); 8] = [
    ("text", "The text's length, in tokens."),
    ("K", "The options of each question."),
    ("M", "The questions about the text."),
    ("tokens", "The tokens that went through the model."),
    ("text ms", "Reading the text alone."),
    (
        "all ms",
        "Answering all questions, which includes reading the text.",
    ),
    ("ms each", "That time over M."),
    ("peak MB", "The peak of memory."),
];

/// One timing, and where it lies in the grid.
struct GridPoint<'a> {
    text_tokens: usize,
    /// K.
    option_count: usize,
    arm: Arm,
    cell: &'a Cell,
    timing: &'a Timing,
}

impl Timing {
    fn all_ms(&self) -> Spread {
        Spread::around(self.t_queries_ms, &self.t_queries_samples_ms)
    }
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

    fn sheets(&self) -> Vec<Sheet> {
        let row = |point: &GridPoint| {
            let timing = point.timing;
            Row::default()
                .label("text", point.text_tokens)
                .label("K", point.option_count)
                .label("M", timing.m)
                .label("arm", point.arm.name())
                .count("tokens", timing.computed_tokens)
                .figure("text ms", Some(timing.t_state_ms), Format::Digits)
                .sampled("all ms", timing.all_ms(), Format::Digits)
                .figure("ms each", Some(timing.marginal_ms), Format::Digits)
                .figure("speed-up", self.speedup(point), Format::Ratio)
                .figure("peak MB", timing.peak_mem_mb, Format::Decimals(0))
                .check("exact", timing.exact)
        };
        let rows = self.grid().iter().map(row).collect();
        vec![Sheet::new("Questions about one text", rows)]
    }

    fn remarks(&self) -> Vec<String> {
        let mut baseline = self.baseline().name().to_owned();
        if self.run.is_foreign() {
            baseline += ", which the file calls b_batched";
        }
        vec![format!("Speed-ups are over {baseline}.")]
    }

    fn arms(&self) -> Vec<Term> {
        let term = |&arm: &Arm| Term {
            name: arm.name().to_owned(),
            meaning: match arm {
                Arm::Native => {
                    "The text once, then one suffix a question with all its options.".to_owned()
                }
                Arm::BBatched => format!(
                    "The same prompts whole, in padded batches of {}. It reads the text for each question.",
                    self.b_chunk
                ),
                Arm::PerCandidate => {
                    "The text once, then each question, then each option's own words.".to_owned()
                }
                Arm::OptionsFirst => {
                    "The text and one list of options once, then each question.".to_owned()
                }
                Arm::Stored => "As native, but the text's state is loaded from disk.".to_owned(),
            },
        };
        let grid = self.grid();
        let has_run = |&&arm: &&Arm| grid.iter().any(|point| point.arm == arm);
        Arm::ALL.iter().filter(has_run).map(term).collect()
    }

    fn columns(&self) -> Vec<Term> {
        terms(&COLUMNS)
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
                y: timing.all_ms(),
            };
            against_questions.push((format!("{title}, K={option_count}"), point(timing.m)));
            against_options.push((format!("{title}, M={}", timing.m), point(option_count)));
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
