//! Options that cannot go together.

use std::fmt;
use std::path::PathBuf;

use furcate_core::Error;

/// The source of an error whose cause is the options, and not the input. A program can look for it
/// to report bad usage, and to spell the options in its own way.
#[derive(Clone, Debug)]
pub enum Conflict {
    /// A run on a pipe cannot be resumed.
    ResumeFromPipe,
    /// JSON was asked for, and the output's name says CSV or TSV.
    JsonToDelimited(PathBuf),
    /// The results are JSON records, and the output's name says a table.
    RecordsToTable(PathBuf),
    /// JSON rows from a pipe cannot be written as CSV.
    DelimitedFromJsonPipe,
    /// The unsure rows have no table to come from, or no file of their own.
    MisplacedUnsure,
    /// A cell of a workbook is too small for a vector.
    VectorsToWorkbook,
}

impl Conflict {
    /// Its message, in which `spell` writes the options' names.
    pub fn describe(&self, spell: impl Fn(&str) -> String) -> String {
        match self {
            Self::ResumeFromPipe => format!(
                "{} needs the input as a file, to check that it has not changed",
                spell("resume")
            ),
            Self::JsonToDelimited(out) => format!(
                "{} cannot go to {}; end the name in .jsonl",
                spell("json"),
                out.display()
            ),
            Self::RecordsToTable(out) => format!(
                "these results are JSON lines, and {} names a table; end the name in .jsonl",
                out.display()
            ),
            Self::DelimitedFromJsonPipe => {
                "a later row of JSON may add a column, so CSV needs the input as a file".to_owned()
            }
            Self::VectorsToWorkbook => {
                "a workbook's cell is too small for a vector; end the name in .parquet".to_owned()
            }
            Self::MisplacedUnsure => format!(
                "{} needs a table, and another name than {}",
                spell("unsure"),
                spell("out")
            ),
        }
    }
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe(|option| format!("`{option}`")))
    }
}

impl std::error::Error for Conflict {}

impl From<Conflict> for Error {
    fn from(conflict: Conflict) -> Self {
        Self::input(conflict.to_string()).with_source(conflict)
    }
}
