//! One start of a peer's program, and the rates that it prints.

use std::path::Path;
use std::process::{Command, Stdio};

use furcate_core::Result;
use serde_json::Value;

use super::process::Process;
use super::workload::PeerWorkload;

/// One sample of one row.
pub(super) struct Measurement {
    pub row: String,
    pub settings: String,
    pub tokens_per_second: f64,
    /// The peer's version, if its line has that.
    pub version: Option<String>,
}

/// Reads the measurements in a line of JSON. `None` if the line is about something else.
type Parser = Box<dyn Fn(&Value) -> Option<Vec<Measurement>>>;

/// A command that loads one model and times some workloads. It is started once a round.
pub(super) struct PeerRun {
    pub engine: &'static str,
    /// The model and the settings, for a warning.
    pub label: String,
    pub workloads: Vec<PeerWorkload>,
    /// At how many settings it times each workload, for the estimate.
    pub settings_count: usize,
    pub command: Command,
    pub parse: Parser,
}

pub(super) enum RunEnd {
    Finished,
    /// With the reason.
    Failed(String),
}

impl PeerRun {
    /// Hands each measurement to `record` as it arrives, so that a crash loses none. Only an error
    /// of `record` is an error here.
    pub fn run(&mut self, record: &mut dyn FnMut(Measurement) -> Result<()>) -> Result<RunEnd> {
        let mut process = match Process::start(self.command.stdout(Stdio::piped())) {
            Ok(process) => process,
            Err(error) => return Ok(RunEnd::Failed(format!("it did not start: {error}"))),
        };
        let mut has_results = false;
        for line in process.json_lines() {
            for measurement in (self.parse)(&line).unwrap_or_default() {
                has_results = true;
                record(measurement)?;
            }
        }
        Ok(match process.wait() {
            Ok(status) if !status.success() => RunEnd::Failed(process.describe_end(status)),
            Ok(_) if has_results => RunEnd::Finished,
            Ok(status) => {
                let end = process.describe_end(status);
                RunEnd::Failed(format!(
                    "it printed no results that furcate can read, and {end}"
                ))
            }
            Err(error) => RunEnd::Failed(error.to_string()),
        })
    }

    pub fn failure_warning(&self, reason: &str) -> String {
        let rows: Vec<_> = self
            .workloads
            .iter()
            .map(|workload| workload.row())
            .collect();
        let rows = rows.join(", ");
        format!(
            "{} ({}; {rows}) failed and was not run again: {reason}",
            self.engine, self.label
        )
    }
}

/// What a report calls a model's file or folder.
pub(super) fn model_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or(path.as_os_str())
        .display()
        .to_string()
}
