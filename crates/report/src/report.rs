//! How every kind of report is written out.

use serde_json::Value;

use crate::content::{Content, Metric};
use crate::snapshot::redact;
use crate::view::View;

/// What every report can do.
pub trait Report: Content {
    /// The contents of its file.
    fn to_json(&self) -> String {
        json_file(self.value())
    }

    /// The report for a terminal: what ran and when, its tables, and what their terms mean.
    fn to_text(&self) -> String {
        View::of(self).to_text()
    }

    /// The same, as Markdown.
    fn to_markdown(&self) -> String {
        View::of(self).to_markdown()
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

fn json_file(value: Value) -> String {
    match value {
        Value::Array(lines) => lines.iter().map(|line| format!("{line}\n")).collect(),
        value => format!("{value:#}\n"),
    }
}
