use serde_json::Value;

use crate::chart::Chart;
use crate::escape::markdown_text;
use crate::{Run, Table, printable};

/// What each kind of report supplies. Other crates cannot name it, so it can grow.
pub trait Content {
    fn run(&self) -> &Run;

    fn value(&self) -> Value;

    fn tables(&self) -> Vec<Table>;

    /// What a reader of the tables should know.
    fn remark(&self) -> Option<String> {
        None
    }

    fn charts(&self) -> Vec<Chart>;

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
    pub hash: Option<String>,
}

/// What every report can do.
pub trait Report: Content {
    /// The contents of its file.
    fn to_json(&self) -> String {
        match self.value() {
            Value::Array(lines) => lines.iter().map(|line| format!("{line}\n")).collect(),
            value => format!("{value:#}\n"),
        }
    }

    /// The report for a terminal: what ran, then its tables.
    fn to_text(&self) -> String {
        let tables = self.tables().into_iter().map(|table| table.to_string());
        let parts = [self.run().to_string()].into_iter().chain(tables);
        parts
            .chain(self.remark().map(|remark| printable(&remark) + "\n"))
            .collect::<Vec<_>>()
            .join("\n")
    }

    /// The same, as Markdown.
    fn to_markdown(&self) -> String {
        let lines = self
            .run()
            .lines()
            .into_iter()
            .chain(self.remark())
            .map(|line| markdown_text(&line) + "\n");
        let parts = lines.chain(self.tables().into_iter().map(|table| table.to_markdown()));
        format!("## {}", parts.collect::<Vec<_>>().join("\n"))
    }

    /// Its file, without what changes from run to run: times, rates, memory, the machine, and the
    /// counters of adaptive speculation. Hashes and all other counters stay.
    fn to_snapshot(&self) -> String {
        let mut value = self.value();
        crate::snapshot::redact(&mut value);
        format!("{value:#}\n")
    }

    /// Whether no arm was found to change its results.
    fn is_exact(&self) -> bool {
        self.passed_checks()
            && self
                .metrics()
                .iter()
                .all(|metric| metric.exact != Some(false))
    }
}

impl<T: Content> Report for T {}

pub(crate) fn value_of(report: &impl serde::Serialize) -> Value {
    serde_json::to_value(report).expect("a report is plain data")
}

/// Every sample or, where a report has only that, their median.
pub(crate) fn samples_or(samples: &[f64], median: f64) -> Vec<f64> {
    if samples.is_empty() {
        vec![median]
    } else {
        samples.to_vec()
    }
}
