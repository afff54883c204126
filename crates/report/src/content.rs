//! What every kind of report has.

use serde_json::Value;

use crate::chart::Chart;
use crate::run::Run;
use crate::sheet::Sheet;
use crate::term::Term;

/// What each kind of report supplies. Other crates cannot name it, so it can grow.
pub trait Content {
    fn run(&self) -> &Run;

    /// Its file. An array stands for a file with one item a line.
    fn value(&self) -> Value;

    /// Its one result, if it has such a thing, in a sentence.
    fn headline(&self) -> Option<String> {
        None
    }

    /// Its tables. One without rows is not shown.
    fn sheets(&self) -> Vec<Sheet>;

    /// What a reader of the tables should know.
    fn remarks(&self) -> Vec<String> {
        Vec::new()
    }

    /// What the names in its tables and charts mean. Those that do not occur are not shown.
    fn arms(&self) -> Vec<Term>;

    /// The same for the columns.
    fn columns(&self) -> Vec<Term>;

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
