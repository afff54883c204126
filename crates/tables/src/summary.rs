//! What a run has done, once it has ended.

use std::time::Duration;

use furcate_core::{Error, Result};

/// What a run has done. Its records include those of the run that it resumed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[must_use = "records may have failed; call `check`"]
pub struct RunSummary {
    /// The records or rows that have a result.
    pub records: usize,
    /// Those of them whose result is an error.
    pub failed: usize,
    /// How long it took.
    pub elapsed: Duration,
    /// The tokens that were computed or, by generation, generated.
    pub tokens: usize,
    /// Those of them that only padded a batch.
    pub padding_tokens: usize,
    /// For a table, a line for each question that counts its answers.
    pub answer_counts: Vec<String>,
    /// For scoring, how often the gold choice won.
    pub accuracy: Accuracy,
    /// Whether there was nothing to do, because the run that it resumed had ended.
    pub was_complete: bool,
    pub(crate) kept_old_output: bool,
    pub(crate) input_name: String,
}

/// How often scoring picked the gold choice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Accuracy {
    /// The records that have a gold choice.
    pub graded: usize,
    /// Those where it has the highest sum of log-probabilities.
    pub right: usize,
    /// Those where it has the highest sum for each character.
    pub right_by_length: usize,
}

impl RunSummary {
    /// Fails if any record did, or if there was none.
    pub fn check(&self) -> Result<()> {
        if self.records == 0 {
            return Err(no_records(&self.input_name));
        }
        if self.kept_old_output {
            let message = "no record got a result, so the old output is left as it was";
            return Err(Error::input(message));
        }
        if self.failed > 0 {
            let records = plural(self.records, "record");
            return Err(Error::input(format!("{} of {records} failed", self.failed)));
        }
        Ok(())
    }
}

pub(crate) fn no_records(input_name: &str) -> Error {
    Error::input(format!("{input_name} has no records"))
}

/// `1 record`, or `2 records`.
pub fn plural(count: usize, noun: &str) -> String {
    let ending = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{ending}")
}
