//! `bench latency`: how long a server takes over questions about a text of each length.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::chart::{Chart, Point};
use crate::content::{Content, Metric, samples_or_median, value_of};
use crate::run::Run;
use crate::sheet::{self, Format, Sheet};
use crate::spread::Spread;
use crate::statistics::grouped;
use crate::term::{Term, terms};

const ARMS: [(&str, &str); 3] = [
    (
        "new text",
        "The server has not seen the text, and reads it.",
    ),
    (
        "cached text",
        "The text's state is in the prefix cache, so only the questions are read.",
    ),
    (
        "stored text",
        "The text's state is on disk, and is loaded before the questions are read.",
    ),
];
const COLUMNS: [(&str, &str); 4] = [
    ("text", "The text's length, in tokens."),
    ("questions", "The questions of one request."),
    ("ms", "The time inside the server."),
    ("ms at the client", "The same with HTTP."),
];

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
    /// Whether it had that on disk, and not in memory.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stored: bool,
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

    /// A published run compares machines and engines, and furcate's a new text with a cached one.
    fn series(&self, row: &Row) -> String {
        if self.run.is_foreign() {
            format!("{}, {}", row.hardware, row.engine)
        } else if row.stored {
            "stored text".to_owned()
        } else if row.cached {
            "cached text".to_owned()
        } else {
            "new text".to_owned()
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

    fn sheets(&self) -> Vec<Sheet> {
        let shown = |row: &Row| {
            let server_ms = Spread::around(row.median_ms, &row.samples_ms);
            sheet::Row::default()
                .label("arm", self.series(row))
                .label("text", row.text_tokens)
                .label("questions", row.questions)
                .sampled("ms", server_ms, Format::Digits)
                .figure("ms at the client", row.wall_median_ms, Format::Digits)
                .check("exact", row.exact)
        };
        vec![Sheet::new("Latency", self.rows().map(shown).collect())]
    }

    fn remarks(&self) -> Vec<String> {
        Vec::from_iter((!self.scope.is_empty()).then(|| self.scope.clone()))
    }

    fn arms(&self) -> Vec<Term> {
        // Older reports lack the last.
        let has_stored = self.rows().any(|row| row.stored);
        terms(if has_stored { &ARMS } else { &ARMS[..2] })
    }

    fn columns(&self) -> Vec<Term> {
        terms(&COLUMNS)
    }

    fn charts(&self) -> Vec<Chart> {
        let mut titled_points = Vec::new();
        for row in self.rows() {
            let title = format!("Latency, ms; questions: {}", row.questions);
            let point = Point {
                series: self.series(row),
                x: row.text_tokens,
                y: Spread::around(row.median_ms, &row.samples_ms),
            };
            titled_points.push((title, point));
        }
        let mut charts = Vec::new();
        for (title, points) in grouped(titled_points) {
            charts.extend(Chart::lines(&title, "tokens of text", points));
        }
        charts
    }

    fn metrics(&self) -> Vec<Metric> {
        let mut metrics = Vec::new();
        for row in self.rows() {
            let series = self.series(row);
            metrics.push(Metric {
                name: format!(
                    "{series}, text {}, questions {}",
                    row.text_tokens, row.questions
                ),
                samples: samples_or_median(&row.samples_ms, row.median_ms),
                exact: row.exact,
                hash: None,
            });
        }
        metrics
    }
}
