//! `bench batching`: tasks run one example at a time, and in batches.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::chart::{Chart, Point};
use crate::content::{Content, Metric, samples_or_median, value_of};
use crate::run::Run;
use crate::statistics::{grouped, median};
use crate::table::{Table, cell, without_blanks};

/// The report of `bench batching`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BatchingReport {
    /// What ran.
    #[serde(flatten)]
    pub run: Run,
    /// The results.
    pub data: Data,
}

/// The results for each model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Data {
    /// How they were measured.
    pub method: String,
    /// furcate measures one model a run.
    pub reports: Vec<ModelReport>,
}

/// The results for one model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModelReport {
    /// Its name.
    pub model: String,
    /// Its commit.
    pub revision: Option<String>,
    /// When the run started, in seconds since 1970.
    pub measured_at: u64,
    /// The GPU's name, if it is known.
    pub gpu: Option<String>,
    /// The grid.
    pub config: Config,
    /// One for each task, strategy and batch size.
    pub comparisons: Vec<Comparison>,
}

/// The grid of a run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it")]
pub struct Config {
    pub choice_tasks: Vec<String>,
    pub choice_batch_sizes: Vec<usize>,
    pub choice_repeats: usize,
    pub generation_tasks: Vec<String>,
    pub generation_batch_sizes: Vec<usize>,
}

/// One batched arm against the serial one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The task's name.
    pub task: String,
    /// `choice` or `generation`.
    pub kind: String,
    /// `padded`, `shared` or `continuous`.
    #[serde(default = "padded")]
    pub strategy: String,
    /// The rows of a padded batch, or the examples that run together.
    pub batch_size: usize,
    /// The number of examples.
    pub examples: usize,
    /// A hash of the examples.
    pub scope: String,
    /// The number of samples of each arm.
    pub repeats: Option<usize>,
    /// The median of `serial_repeats`.
    pub serial_seconds: f64,
    /// Every serial sample.
    #[serde(default)]
    pub serial_repeats: Vec<f64>,
    /// The median of `batched_repeats`.
    pub batched_seconds: f64,
    /// Every batched sample.
    #[serde(default)]
    pub batched_repeats: Vec<f64>,
    /// `serial_seconds` over `batched_seconds`.
    pub speedup: f64,
    /// The examples whose choice or output differed from the serial one, in any sample.
    pub changed_predictions: usize,
    /// The largest difference of any token's log-probability from the serial one.
    pub max_logprob_delta: Option<f64>,
    /// The examples that became right or wrong, where the task has right answers.
    pub changed_item_scores: Option<usize>,
    /// The serial arm's accuracy.
    pub serial_score: Option<f64>,
    /// The batched arm's accuracy.
    pub batched_score: Option<f64>,
    /// The tokens that the serial arm computed.
    pub serial_tokens: Option<usize>,
    /// The tokens that the batched arm computed, padding included.
    pub batched_tokens: Option<usize>,
    /// The share of those that was padding.
    pub padding_share: Option<f64>,
    /// The process's peak resident memory in the batched arm, in megabytes.
    pub peak_mem_mb: Option<f64>,
    /// The GPU's peak memory by the end of the task, if one ran.
    pub peak_gpu_bytes: Option<u64>,
}

impl Comparison {
    /// Sets the samples, in seconds, and what derives from them.
    pub fn set_samples(&mut self, serial: Vec<f64>, batched: Vec<f64>) {
        self.serial_seconds = median(&serial);
        self.batched_seconds = median(&batched);
        self.speedup = self.serial_seconds / self.batched_seconds;
        self.repeats = Some(batched.len());
        self.serial_repeats = serial;
        self.batched_repeats = batched;
    }

    fn is_exact(&self) -> bool {
        self.changed_predictions == 0 && self.max_logprob_delta.unwrap_or(0.0) == 0.0
    }
}

/// The only strategy of the published runs, which do not name it.
fn padded() -> String {
    "padded".to_owned()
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

    fn tables(&self) -> Vec<Table> {
        let mut table = Table::new([
            "model",
            "task",
            "strategy",
            "batch",
            "serial s",
            "batched s",
            "speed-up",
            "padding",
            "changed",
            "max delta",
            "accuracy",
        ]);
        for (model, row) in self.comparisons() {
            let max_delta = row.max_logprob_delta.map(|delta| match delta {
                0.0 => "0".to_owned(),
                _ => format!("{delta:.1e}"),
            });
            table.push([
                model.to_owned(),
                row.task.clone(),
                row.strategy.clone(),
                row.batch_size.to_string(),
                format!("{:.2}", row.serial_seconds),
                format!("{:.2}", row.batched_seconds),
                cell::ratio(Some(row.speedup)),
                cell::percent(row.padding_share.map(|share| 100.0 * share)),
                row.changed_predictions.to_string(),
                cell::text(max_delta),
                cell::percent(row.batched_score.map(|share| 100.0 * share)),
            ]);
        }
        without_blanks(vec![table])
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
                    y: row.speedup,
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
