//! `bench latency`: how long a server takes over questions about a text of each length.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::chart::Chart;
use crate::content::{Content, Metric, samples_or, value_of};
use crate::statistics::grouped;
use crate::table::{optional, yes_or_no};
use crate::{Run, Table};

/// The report of `bench latency`. Its rows are filed by their kind of hardware.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it")]
pub struct LatencyReport {
    #[serde(flatten)]
    pub run: Run,
    pub cpu: Vec<Row>,
    pub gpu: Vec<Row>,
    pub mac: Vec<Row>,
    /// What the times include.
    pub scope: String,
}

/// The calls of one size.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Row {
    /// The processor's or the GPU's name.
    pub hardware: String,
    /// The model's name.
    pub model: String,
    /// The program that served it.
    pub engine: String,
    /// What was called.
    pub endpoint: String,
    /// The text's length.
    pub text_tokens: usize,
    /// The questions of a call.
    pub questions: usize,
    /// The options of each.
    pub candidates_per_question: usize,
    /// Whether the server had the text's state already.
    #[serde(default)]
    pub cached: bool,
    /// The number of samples.
    pub timed_calls: usize,
    /// What `median_ms` measures: in furcate, `server_ms`.
    pub metric: String,
    /// The median of `samples_ms`.
    pub median_ms: f64,
    /// The median at the client.
    pub wall_median_ms: Option<f64>,
    /// Every sample.
    pub samples_ms: Vec<f64>,
    /// Every sample at the client.
    #[serde(default)]
    pub wall_samples_ms: Vec<f64>,
    /// The tokens that went through the model in one call.
    pub computed_tokens: Option<usize>,
    /// Whether a text's answers had the same bits when it was new and when it was cached.
    pub exact: Option<bool>,
}

impl LatencyReport {
    /// The rows of all hardware.
    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.cpu.iter().chain(&self.gpu).chain(&self.mac)
    }

    fn series(&self, row: &Row) -> String {
        match (self.run.is_foreign(), row.cached) {
            (true, _) => format!("{}, {}", row.hardware, row.engine),
            (false, true) => "cached text".to_owned(),
            (false, false) => "new text".to_owned(),
        }
    }
}

impl Content for LatencyReport {
    fn run(&self) -> &Run {
        &self.run
    }

    fn value(&self) -> Value {
        value_of(self)
    }

    fn tables(&self) -> Vec<Table> {
        let mut table = Table::new([
            "run",
            "text",
            "questions",
            "calls",
            "ms",
            "ms at the client",
            "exact",
        ]);
        for row in self.rows() {
            let counts =
                [row.text_tokens, row.questions, row.timed_calls].map(|count| count.to_string());
            let times = [Some(row.median_ms), row.wall_median_ms]
                .map(|time| optional(time, |time| format!("{time:.1}")));
            table.push(
                [self.series(row)]
                    .into_iter()
                    .chain(counts)
                    .chain(times)
                    .chain([yes_or_no(row.exact)]),
            );
        }
        table.measured().into_iter().collect()
    }

    fn remark(&self) -> Option<String> {
        Some(self.scope.clone()).filter(|scope| !scope.is_empty())
    }

    fn charts(&self) -> Vec<Chart> {
        let points = self.rows().map(|row| {
            (
                row.questions,
                (self.series(row), row.text_tokens, row.median_ms),
            )
        });
        let charts = grouped(points).into_iter().flat_map(|(questions, points)| {
            Chart::lines(
                &format!("Latency, ms; questions: {questions}"),
                "tokens of text",
                points,
            )
        });
        charts.collect()
    }

    fn metrics(&self) -> Vec<Metric> {
        let metrics = self.rows().map(|row| Metric {
            name: format!(
                "{}, text {}, questions {}",
                self.series(row),
                row.text_tokens,
                row.questions
            ),
            samples: samples_or(&row.samples_ms, row.median_ms),
            exact: row.exact,
            hash: None,
        });
        metrics.collect()
    }
}
