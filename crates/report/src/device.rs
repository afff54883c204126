//! `devices --check`: whether a device is right and exact, and how near its limits it runs.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::chart::Chart;
use crate::content::{Content, Metric, value_of};
use crate::decode::{DecodeReport, Request};
use crate::mtp::MtpReport;
use crate::native::NativeReport;
use crate::run::Run;
use crate::table::{Table, cell, without_blanks};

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

impl ShapeRun {
    /// The benchmarks that ran.
    fn benchmarks(&self) -> Vec<Box<dyn Content>> {
        let mut reports: Vec<Box<dyn Content>> = Vec::new();
        if let Some(native) = &self.native {
            reports.push(Box::new(native.clone()));
        }
        if let Some(run) = &self.decode_run {
            reports.push(Box::new(DecodeReport {
                run: run.clone(),
                requests: self.decode.clone(),
            }));
        }
        if let Some(mtp) = &self.mtp {
            reports.push(Box::new(mtp.clone()));
        }
        reports
    }

    /// A step of the fastest single stream, as if it were a kernel that read every weight once.
    fn decode_step(&self) -> Option<KernelTime> {
        let alone = self
            .decode
            .iter()
            .filter(|request| request.tag.starts_with("c1-"));
        let fastest_rate = alone
            .filter_map(|request| request.decode_tps)
            .reduce(f64::max)?;
        let weight_bytes = (self.decode_run.as_ref()?.weights_mb * 1e6) as u64;
        Some(KernelTime {
            name: "a token of one stream".into(),
            seconds: fastest_rate.recip(),
            // A weight of two bytes takes a multiplication and an addition.
            operations: weight_bytes,
            bytes: weight_bytes,
        })
    }

    fn kernel_table(&self, run: &Run) -> Table {
        let mut table = Table::new([
            &self.shape,
            "µs",
            "GFLOP/s",
            "of the peak",
            "GB/s",
            "of the bandwidth",
        ]);
        let share =
            |rate: f64, limit: Option<f64>| cell::percent(limit.map(|limit| 100.0 * rate / limit));
        for kernel in self.kernels.iter().chain(&self.decode_step()) {
            let gflops = kernel.operations as f64 / kernel.seconds / 1e9;
            let gb_per_second = kernel.bytes as f64 / kernel.seconds / 1e9;
            table.push([
                kernel.name.clone(),
                format!("{:.1}", kernel.seconds * 1e6),
                format!("{gflops:.1}"),
                share(gflops, run.machine.multiply_add_gflops),
                format!("{gb_per_second:.1}"),
                share(gb_per_second, run.machine.memory_gb_per_s),
            ]);
        }
        table
    }

    fn metrics(&self) -> Vec<Metric> {
        let mut metrics = Vec::new();
        for kernel in &self.kernels {
            metrics.push(Metric::unchecked(kernel.name.clone(), vec![kernel.seconds]));
        }
        for benchmark in self.benchmarks() {
            metrics.extend(benchmark.metrics());
        }
        for metric in &mut metrics {
            metric.name = format!("{}, {}", self.shape, metric.name);
        }
        metrics
    }
}

impl DeviceReport {
    fn check_table(&self) -> Table {
        let mut table = Table::new([
            "check",
            "precision",
            "difference",
            "allowed",
            "same bits: batch",
            "cache",
            "speculation",
        ]);
        for check in &self.checks {
            let difference = match check.difference {
                Some(difference) => format!("{difference:.1e}"),
                None => "not finite".to_owned(),
            };
            table.push([
                check.name.clone(),
                check.precision.clone(),
                difference,
                format!("{:.1e}", check.tolerance),
                cell::check(Some(check.exact_in_batch)),
                cell::check(Some(check.exact_from_cache)),
                cell::check(Some(check.exact_in_speculation)),
            ]);
        }
        table
    }

    fn traffic_table(&self) -> Table {
        let mut table = Table::new([
            "model",
            "pass",
            "launches",
            "synchronisations",
            "bytes up",
            "bytes down",
        ]);
        for traffic in &self.passes {
            table.push([
                traffic.model.clone(),
                traffic.pass.clone(),
                traffic.launches.to_string(),
                traffic.synchronisations.to_string(),
                traffic.uploaded_bytes.to_string(),
                traffic.downloaded_bytes.to_string(),
            ]);
        }
        table
    }
}

impl Content for DeviceReport {
    fn run(&self) -> &Run {
        &self.run
    }

    fn value(&self) -> Value {
        value_of(self)
    }

    fn tables(&self) -> Vec<Table> {
        let mut tables = vec![self.check_table(), self.traffic_table()];
        for shape in &self.shapes {
            tables.push(shape.kernel_table(&self.run));
            for benchmark in shape.benchmarks() {
                tables.extend(benchmark.tables());
            }
        }
        without_blanks(tables)
    }

    fn remark(&self) -> Option<String> {
        let mut sentences = Vec::new();
        for run in &self.shapes {
            for skipped in &run.skipped {
                sentences.push(format!("At {}, {skipped}.", run.shape));
            }
        }
        (!sentences.is_empty()).then(|| sentences.join(" "))
    }

    fn charts(&self) -> Vec<Chart> {
        Vec::new()
    }

    fn metrics(&self) -> Vec<Metric> {
        self.shapes.iter().flat_map(ShapeRun::metrics).collect()
    }

    fn passed_checks(&self) -> bool {
        self.checks.iter().all(Check::is_exact)
    }
}
