//! `devices --check`: whether a device is right and exact, and how near its limits it runs.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::chart::Chart;
use crate::content::{Content, Metric, value_of};
use crate::decode::{DecodeReport, Request};
use crate::mtp::MtpReport;
use crate::native::NativeReport;
use crate::table::{optional, yes_or_no};
use crate::{Run, Table};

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
    /// What its products rounded to.
    pub precision: String,
    /// The largest difference from the CPU's result, relative above one, if that is finite.
    pub difference: Option<f64>,
    /// How large that may be.
    pub tolerance: f64,
    /// Whether its bits stayed the same in a batch.
    pub exact_in_batch: bool,
    /// Whether they did from a kept state.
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
    fn exact(&self) -> [bool; 3] {
        [
            self.exact_in_batch,
            self.exact_from_cache,
            self.exact_in_speculation,
        ]
    }

    /// Whether it is near enough, and exact.
    pub fn passed(&self) -> bool {
        self.difference.is_some_and(|own| own <= self.tolerance) && self.exact() == [true; 3]
    }
}

impl ShapeRun {
    /// The benchmarks that ran.
    fn benchmarks(&self) -> Vec<Box<dyn Content>> {
        let decode = self.decode_run.clone().map(|run| DecodeReport {
            run,
            requests: self.decode.clone(),
        });
        let native = self
            .native
            .clone()
            .map(|report| Box::new(report) as Box<dyn Content>);
        let decode = decode.map(|report| Box::new(report) as _);
        let mtp = self.mtp.clone().map(|report| Box::new(report) as _);
        [native, decode, mtp].into_iter().flatten().collect()
    }

    /// The fastest stream, as if it were a kernel that read every weight once.
    fn step(&self) -> Option<KernelTime> {
        let alone = self
            .decode
            .iter()
            .filter(|request| request.tag.starts_with("c1-"));
        let seconds = alone
            .filter_map(|request| request.decode_tps)
            .reduce(f64::max)?
            .recip();
        let bytes = (self.decode_run.as_ref()?.weights_mb * 1e6) as u64;
        Some(KernelTime {
            name: "a token of one stream".into(),
            seconds,
            operations: bytes,
            bytes,
        })
    }

    fn table(&self, run: &Run) -> Table {
        let mut table = Table::new([
            &self.shape,
            "µs",
            "GFLOP/s",
            "of the peak",
            "GB/s",
            "of the bandwidth",
        ]);
        let limits = [run.machine.multiply_add_gflops, run.machine.memory_gb_per_s];
        for kernel in self.kernels.iter().cloned().chain(self.step()) {
            let counts = [kernel.operations, kernel.bytes].into_iter().zip(limits);
            let rates = counts.flat_map(|(count, limit)| {
                let rate = count as f64 / kernel.seconds / 1e9;
                let share = optional(limit, |limit| format!("{:.0}%", 100.0 * rate / limit));
                [format!("{rate:.1}"), share]
            });
            let time = format!("{:.1}", kernel.seconds * 1e6);
            table.push([kernel.name.clone(), time].into_iter().chain(rates));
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
        let mut checks = Table::new([
            "check",
            "precision",
            "difference",
            "allowed",
            "same bits: batch",
            "cache",
            "speculation",
        ]);
        for check in &self.checks {
            let [difference, allowed] = [check.difference, Some(check.tolerance)]
                .map(|own| own.map_or("not finite".to_owned(), |own| format!("{own:.1e}")));
            let cells = [
                check.name.clone(),
                check.precision.clone(),
                difference,
                allowed,
            ];
            checks.push(
                cells
                    .into_iter()
                    .chain(check.exact().map(|own| yes_or_no(Some(own)))),
            );
        }
        let mut passes = Table::new([
            "model",
            "pass",
            "launches",
            "synchronisations",
            "bytes up",
            "bytes down",
        ]);
        for own in &self.passes {
            let counts = [
                own.launches,
                own.synchronisations,
                own.uploaded_bytes,
                own.downloaded_bytes,
            ];
            let names = [own.model.clone(), own.pass.clone()];
            passes.push(
                names
                    .into_iter()
                    .chain(counts.map(|count| count.to_string())),
            );
        }
        let timings = self.shapes.iter().flat_map(|shape| {
            let benchmarks = shape.benchmarks().into_iter().flat_map(|own| own.tables());
            shape
                .table(&self.run)
                .measured()
                .into_iter()
                .chain(benchmarks)
        });
        [checks, passes]
            .into_iter()
            .flat_map(Table::measured)
            .chain(timings)
            .collect()
    }

    fn remark(&self) -> Option<String> {
        let skipped = self.shapes.iter().flat_map(|own| {
            own.skipped
                .iter()
                .map(|what| format!("At {}, {what}.", own.shape))
        });
        Some(skipped.collect::<Vec<_>>().join(" ")).filter(|remark| !remark.is_empty())
    }

    fn charts(&self) -> Vec<Chart> {
        Vec::new()
    }

    fn metrics(&self) -> Vec<Metric> {
        let metrics = self.shapes.iter().flat_map(|shape| {
            let kernels = shape.kernels.iter().map(|kernel| Metric {
                name: kernel.name.clone(),
                samples: vec![kernel.seconds],
                exact: None,
                hash: None,
            });
            let all = kernels.chain(shape.benchmarks().into_iter().flat_map(|own| own.metrics()));
            all.map(|own| Metric {
                name: format!("{}, {}", shape.shape, own.name),
                ..own
            })
        });
        metrics.collect()
    }

    fn passed_checks(&self) -> bool {
        self.checks.iter().all(|check| check.exact() == [true; 3])
    }
}
