//! `devices --check`: whether a device is right and exact, and how near its limits it runs.

mod content;

use serde::{Deserialize, Serialize};

use crate::decode::Request;
use crate::mtp::MtpReport;
use crate::native::NativeReport;
use crate::run::Run;

/// The report of `devices --check`. The limits in its [`Run::machine`] are the device's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DeviceReport {
    /// What ran, and on what.
    #[serde(flatten)]
    pub run: Run,
    /// Each kernel and each family, at each precision.
    pub checks: Vec<Check>,
    /// What a GPU was asked to do in some passes.
    pub passes: Vec<Traffic>,
    /// The timings, if they were asked for.
    pub shapes: Vec<ShapeRun>,
}

/// How one kernel or one tiny model compares with the CPU, and with itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Check {
    /// What was checked.
    pub name: String,
    /// What its matmuls rounded to.
    pub precision: String,
    /// The largest difference from the CPU's result, relative above one, if that is finite.
    pub difference: Option<f64>,
    /// How large that may be.
    pub tolerance: f64,
    /// Whether its bits stayed the same in a batch.
    pub exact_in_batch: bool,
    /// Whether they did from a cached state.
    pub exact_from_cache: bool,
    /// Whether they did among drafts.
    pub exact_in_speculation: bool,
}

/// The counts of one pass.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it")]
pub struct Traffic {
    pub model: String,
    pub pass: String,
    pub launches: u64,
    pub synchronisations: u64,
    pub uploaded_bytes: u64,
    pub downloaded_bytes: u64,
}

/// The timings at one model's shape, with random weights in bf16.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ShapeRun {
    /// Its name, as `random:` takes it.
    pub shape: String,
    /// Each kernel alone.
    pub kernels: Vec<KernelTime>,
    /// `bench native`.
    pub native: Option<NativeReport>,
    /// The run of `bench decode`.
    pub decode_run: Option<Run>,
    /// Its requests.
    pub decode: Vec<Request>,
    /// `bench mtp`.
    pub mtp: Option<MtpReport>,
    /// What was left out, and why.
    pub skipped: Vec<String>,
}

/// One kernel's time, and the work that it cannot avoid.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct KernelTime {
    /// What it did.
    pub name: String,
    /// One run, among many without a wait between them.
    pub seconds: f64,
    /// Its multiplications and additions.
    pub operations: u64,
    /// What it reads and writes.
    pub bytes: u64,
}

impl Check {
    fn is_exact(&self) -> bool {
        self.exact_in_batch && self.exact_from_cache && self.exact_in_speculation
    }

    /// Whether it is near enough, and exact.
    pub fn passed(&self) -> bool {
        let is_near = self
            .difference
            .is_some_and(|difference| difference <= self.tolerance);
        is_near && self.is_exact()
    }
}
