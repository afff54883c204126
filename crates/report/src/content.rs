//! What every kind of report has, and how it is written out.

use serde_json::Value;

use crate::chart::Chart;
use crate::escape::{escape_markdown, printable};
use crate::run::Run;
use crate::snapshot::redact;
use crate::table::Table;

/// What each kind of report supplies. Other crates cannot name it, so it can grow.
pub trait Content {
    fn run(&self) -> &Run;

    /// Its file. An array stands for a file with one item a line.
    fn value(&self) -> Value;

    fn tables(&self) -> Vec<Table>;

    /// What a reader of the tables should know.
    fn remark(&self) -> Option<String> {
        None
    }

    fn charts(&self) -> Vec<Chart>;

    /// What [`compare`](crate::compare) compares.
    fn metrics(&self) -> Vec<Metric>;

    /// Whether what was checked without being timed is exact.
    fn passed_checks(&self) -> bool {
        true
    }
}

/// One thing that was timed.
pub struct Metric {
    /// The same in any run of the same work.
    pub name: String,
    /// Times, in any one unit.
    pub samples: Vec<f64>,
    /// Whether its results equalled those that they must, if that was checked.
    pub exact: Option<bool>,
    /// A hash of its results.
    pub hash: Option<String>,
}

impl Metric {
    /// A timing whose results were not checked.
    pub fn unchecked(name: String, samples: Vec<f64>) -> Self {
        Self {
            name,
            samples,
            exact: None,
            hash: None,
        }
    }

    pub fn lacks_parity(&self) -> bool {
        self.exact == Some(false)
    }
}

/// What every report can do.
pub trait Report: Content {
    /// The contents of its file.
    fn to_json(&self) -> String {
        json_file(self.value())
    }

    /// The report for a terminal: what ran, then its tables.
    fn to_text(&self) -> String {
        text(self.run(), &self.tables(), self.remark())
    }

    /// The same, as Markdown.
    fn to_markdown(&self) -> String {
        markdown(self.run(), &self.tables(), self.remark())
    }

    /// Its file, without what changes from run to run: times, rates, memory, the machine, and the
    /// counters of adaptive speculation. Hashes and all other counters stay.
    fn to_snapshot(&self) -> String {
        let mut value = self.value();
        redact(&mut value);
        format!("{value:#}\n")
    }

    /// Whether no arm was found to change its results.
    fn is_exact(&self) -> bool {
        self.passed_checks() && !self.metrics().iter().any(Metric::lacks_parity)
    }
}

impl<T: Content> Report for T {}

// These three are outside the trait, so that they are compiled once and not for each kind.

fn json_file(value: Value) -> String {
    match value {
        Value::Array(lines) => lines.iter().map(|line| format!("{line}\n")).collect(),
        value => format!("{value:#}\n"),
    }
}

fn text(run: &Run, tables: &[Table], remark: Option<String>) -> String {
    let mut paragraphs = vec![run.to_string()];
    paragraphs.extend(tables.iter().map(Table::to_string));
    if let Some(remark) = remark {
        paragraphs.push(printable(&remark) + "\n");
    }
    paragraphs.join("\n")
}

fn markdown(run: &Run, tables: &[Table], remark: Option<String>) -> String {
    let mut paragraphs = Vec::new();
    for line in run.lines().into_iter().chain(remark) {
        paragraphs.push(escape_markdown(&line) + "\n");
    }
    paragraphs.extend(tables.iter().map(Table::to_markdown));
    // The run's first line becomes the heading.
    format!("## {}", paragraphs.join("\n"))
}

pub(crate) fn value_of(report: &impl serde::Serialize) -> Value {
    serde_json::to_value(report).expect("a report is plain data")
}

/// Every sample or, where a report has only that, their median.
pub(crate) fn samples_or_median(samples: &[f64], median: f64) -> Vec<f64> {
    if samples.is_empty() {
        vec![median]
    } else {
        samples.to_vec()
    }
}
