//! The bookkeeping that all runs share: results go to the file and the observer, and are counted.

use std::io;
use std::time::Instant;

use furcate_core::{Error, ErrorKind, Result};
use furcate_engine::settings::explain;
use furcate_records::resume::ResultFile;

use crate::observer::{Observer, Outcome};
use crate::summary::{RunSummary, no_records};

/// The line of a record that was given by itself, and so has none.
pub(crate) const NO_LINE: usize = 0;

/// Counts results.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub records: usize,
    pub failed: usize,
}

/// Takes the results of one run, in input order.
pub(crate) struct ResultWriter<'a> {
    pub observer: &'a mut dyn Observer,
    file: Option<ResultFile>,
    input_name: String,
    tally: Tally,
    started: Instant,
}

impl Tally {
    /// Counts a result of the run that is resumed.
    pub fn add(&mut self, has_failed: bool) {
        self.records += 1;
        self.failed += usize::from(has_failed);
    }
}

impl<'a> ResultWriter<'a> {
    /// `earlier` counts the results that `file` holds already.
    pub fn new(
        file: Option<ResultFile>,
        earlier: Tally,
        input_name: String,
        observer: &'a mut dyn Observer,
    ) -> Self {
        Self {
            observer,
            file,
            input_name,
            tally: earlier,
            started: Instant::now(),
        }
    }

    /// Says how many records there will be, if that is known, and refuses an empty input.
    pub fn start(&mut self, total: Option<usize>) -> Result<()> {
        if total == Some(0) {
            return Err(no_records(&self.input_name));
        }
        self.observer.started(self.tally.records, total);
        Ok(())
    }

    /// The results so far, with those of the run that is resumed.
    pub fn written_count(&self) -> usize {
        self.tally.records
    }

    pub fn write_header(&mut self, line: &str) -> Result<()> {
        self.write_to_file(line)?;
        self.observer.header(line)
    }

    /// Writes one result at once, so that an interruption loses nothing that was due.
    pub fn write_result(&mut self, line: &str, outcome: Outcome) -> Result<()> {
        self.tally.records += 1;
        self.write_to_file(line)?;
        self.observer.finished(line, outcome)
    }

    /// Counts and reports the error of the record on `line`, and returns the message for its
    /// result. An error that is not the record's fault stops the run.
    pub fn report_failure(&mut self, line: usize, error: &Error) -> Result<String> {
        if are_weights_unreadable(error) {
            return Err(error.clone());
        }
        let mut message = explain(error, |option| self.observer.spell(option));
        if line != NO_LINE {
            message = format!("{}, line {line}: {message}", self.input_name);
        }
        self.tally.failed += 1;
        self.observer.failure(&message);
        Ok(message)
    }

    /// Says that a record has succeeded, so that the new results may replace an older output.
    pub fn commit(&mut self) -> Result<()> {
        match &mut self.file {
            Some(file) => file.commit(),
            None => Ok(()),
        }
    }

    /// Whether an older output is still there, because no record has succeeded.
    pub fn keeps_old_output(&self) -> bool {
        self.file.as_ref().is_some_and(ResultFile::is_holding)
    }

    pub fn finish(self, tokens: usize) -> RunSummary {
        RunSummary {
            records: self.tally.records,
            failed: self.tally.failed,
            elapsed: self.started.elapsed(),
            tokens,
            kept_old_output: self.keeps_old_output(),
            input_name: self.input_name,
            ..RunSummary::default()
        }
    }

    fn write_to_file(&mut self, line: &str) -> Result<()> {
        match &mut self.file {
            Some(file) => file.write(line),
            None => Ok(()),
        }
    }
}

/// Experts can stay on disk, so a model's files may fail in the middle of a run.
fn are_weights_unreadable(error: &Error) -> bool {
    let cause = std::error::Error::source(error);
    error.kind() == ErrorKind::Checkpoint && cause.is_some_and(|cause| cause.is::<io::Error>())
}
