//! How a running benchmark reports to its caller.

use std::time::Duration;

use furcate_core::Result;
use furcate_report::Report;

/// What a benchmark tells its caller while it runs.
#[non_exhaustive]
pub enum Progress<'a> {
    /// About how long it will take. This comes after the warm-up.
    Estimate(Duration),
    /// The report so far, each time that a cell is finished.
    Partial(&'a dyn Report),
    /// Something that the report will warn of, such as a peer's crash. The benchmark goes on.
    Warning(&'a str),
}

/// Receives a benchmark's progress. An error ends the benchmark.
pub type Observer<'a> = &'a mut dyn FnMut(Progress<'_>) -> Result<()>;
