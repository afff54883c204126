//! The table, charts and metrics of `bench batching`.

use serde_json::Value;

use super::{BatchingReport, Comparison};
use crate::chart::{Chart, Point};
use crate::content::{Content, Metric, samples_or_median, value_of};
use crate::run::Run;
use crate::sheet::{Format, Row, Sheet};
use crate::spread::{Spread, paired_ratios};
use crate::statistics::grouped;
use crate::term::{Term, terms};

const ARMS: [(&str, &str); 4] = [
    ("serial", "One sequence at a time. Speed-ups are over this."),
    ("padded", "Fixed batches, padded to their longest sequence."),
    (
        "shared",
        "Packed without padding, and each shared prefix computed once.",
    ),
    (
        "continuous",
        "Continuous batching: a request starts as soon as there is room.",
    ),
];
const COLUMNS: [(&str, &str); 4] = [
    ("seconds", "The time for all examples of the task."),
    (
        "padding",
        "The share of the computed tokens that was padding.",
    ),
    (
        "changed",
        "The examples whose result differed from the serial one.",
    ),
    (
        "max delta",
        "The largest difference of a log-probability from the serial one.",
    ),
];

impl Comparison {
    /// Its range is that of the rounds, in each of which both arms ran.
    fn speedup_spread(&self) -> Spread {
        let ratios = paired_ratios(&self.serial_repeats, &self.batched_repeats);
        Spread::around(self.speedup, &ratios)
    }

    /// The row of its batched arm, or that of its serial arm, which has nothing to compare.
    fn row(&self, model: &str, is_batched: bool) -> Row {
        let percent = |share: Option<f64>| share.map(|share| 100.0 * share);
        let batched = is_batched.then_some(self);
        let (seconds, samples, score) = if is_batched {
            (
                self.batched_seconds,
                &self.batched_repeats,
                self.batched_score,
            )
        } else {
            (self.serial_seconds, &self.serial_repeats, self.serial_score)
        };
        Row::default()
            .label("model", model)
            .label("task", &self.task)
            .label("arm", batched.map_or("serial", |arm| &arm.strategy))
            .label("batch", batched.map_or(1, |arm| arm.batch_size))
            .sampled("seconds", Spread::around(seconds, samples), Format::Digits)
            .figure("speed-up", batched.map(|arm| arm.speedup), Format::Ratio)
            .figure(
                "padding",
                percent(batched.and(self.padding_share)),
                Format::Percent,
            )
            .count("changed", batched.map(|arm| arm.changed_predictions))
            .figure(
                "max delta",
                batched.and(self.max_logprob_delta),
                Format::Scientific,
            )
            .figure("accuracy", percent(score), Format::Percent)
    }
}

impl BatchingReport {
    /// Each comparison with its model's name, which is empty if the report has only one model.
    fn comparisons(&self) -> Vec<(&str, &Comparison)> {
        let has_several_models = self.data.reports.len() > 1;
        let mut comparisons = Vec::new();
        for report in &self.data.reports {
            let model = if has_several_models {
                report.model.as_str()
            } else {
                ""
            };
            comparisons.extend(report.comparisons.iter().map(|row| (model, row)));
        }
        comparisons
    }
}

impl Content for BatchingReport {
    fn run(&self) -> &Run {
        &self.run
    }

    fn value(&self) -> Value {
        value_of(self)
    }

    fn sheets(&self) -> Vec<Sheet> {
        let comparisons = self.comparisons().into_iter();
        let by_task = comparisons.map(|(model, arm)| ((model, &arm.task, arm.examples), arm));
        let mut rows = Vec::new();
        for ((model, ..), arms) in grouped(by_task) {
            // Every comparison of a task repeats its serial samples.
            rows.push(arms[0].row(model, false));
            rows.extend(arms.iter().map(|arm| arm.row(model, true)));
        }
        vec![Sheet::new("Batches against one at a time", rows)]
    }

    fn arms(&self) -> Vec<Term> {
        terms(&ARMS)
    }

    fn columns(&self) -> Vec<Term> {
        terms(&COLUMNS)
    }

    fn charts(&self) -> Vec<Chart> {
        let mut titled_points = Vec::new();
        for (model, row) in self.comparisons() {
            let title = format!("Speed-up over serial: {} {model}", row.kind);
            let series = format!("{}, {}", row.task, row.strategy);
            titled_points.push((
                title,
                Point {
                    series,
                    x: row.batch_size,
                    y: row.speedup_spread(),
                },
            ));
        }
        let mut charts = Vec::new();
        for (title, points) in grouped(titled_points) {
            charts.extend(Chart::lines(title.trim_end(), "batch size", points));
        }
        charts
    }

    fn metrics(&self) -> Vec<Metric> {
        let mut metrics: Vec<Metric> = Vec::new();
        for (model, row) in self.comparisons() {
            let task = format!("{model} {} ({} examples)", row.task, row.examples);
            let task = task.trim_start();
            // Every comparison of a task repeats its serial samples.
            let serial_name = format!("{task}, serial");
            if metrics.iter().all(|metric| metric.name != serial_name) {
                let samples = samples_or_median(&row.serial_repeats, row.serial_seconds);
                metrics.push(Metric::unchecked(serial_name, samples));
            }
            metrics.push(Metric {
                name: format!("{task}, {} {}", row.strategy, row.batch_size),
                samples: samples_or_median(&row.batched_repeats, row.batched_seconds),
                exact: Some(row.is_exact()),
                hash: None,
            });
        }
        metrics
    }
}
