//! The tables, charts and metrics of `devices --check`.

use serde_json::Value;

use super::{Check, DeviceReport, KernelTime, ShapeRun, Traffic};
use crate::chart::Chart;
use crate::content::{Content, Metric, value_of};
use crate::decode::DecodeReport;
use crate::run::Run;
use crate::sheet::{Format, Row, Sheet};
use crate::term::{Term, terms};

const COLUMNS: [(&str, &str); 7] = [
    (
        "difference",
        "The largest difference from the CPU's result.",
    ),
    (
        "same bits: batch",
        "Whether a result kept its bits in a batch.",
    ),
    ("cache", "Whether it kept them from a cached state."),
    ("speculation", "Whether it kept them among drafts."),
    (
        "µs",
        "One run of a kernel, among many without a wait between them.",
    ),
    (
        "of the peak",
        "Its share of the device's measured rate of multiply-adds.",
    ),
    (
        "of the bandwidth",
        "Its share of the device's measured bandwidth.",
    ),
];

impl KernelTime {
    fn gflops(&self) -> f64 {
        self.operations as f64 / self.seconds / 1e9
    }

    fn gb_per_second(&self) -> f64 {
        self.bytes as f64 / self.seconds / 1e9
    }

    fn percent_of_peak(&self, run: &Run) -> Option<f64> {
        Some(100.0 * self.gflops() / run.machine.multiply_add_gflops?)
    }

    fn percent_of_bandwidth(&self, run: &Run) -> Option<f64> {
        Some(100.0 * self.gb_per_second() / run.machine.memory_gb_per_s?)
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

    fn sheets(&self, run: &Run) -> Vec<Sheet> {
        let row = |kernel: &KernelTime| {
            Row::default()
                .label("kernel", &kernel.name)
                .figure("µs", Some(1e6 * kernel.seconds), Format::Digits)
                .figure("GFLOP/s", Some(kernel.gflops()), Format::Decimals(1))
                .figure("of the peak", kernel.percent_of_peak(run), Format::Percent)
                .figure("GB/s", Some(kernel.gb_per_second()), Format::Decimals(1))
                .figure(
                    "of the bandwidth",
                    kernel.percent_of_bandwidth(run),
                    Format::Percent,
                )
        };
        let rows = self
            .kernels
            .iter()
            .chain(&self.decode_step())
            .map(row)
            .collect();
        let mut sheets = vec![Sheet::new("Kernels, one sample each", rows)];
        for benchmark in self.benchmarks() {
            sheets.extend(benchmark.sheets());
        }
        for sheet in &mut sheets {
            sheet.title = format!("{}: {}", self.shape, sheet.title);
        }
        sheets
    }

    fn charts(&self) -> Vec<Chart> {
        let mut charts = Vec::new();
        for benchmark in self.benchmarks() {
            charts.extend(benchmark.charts());
        }
        for Chart::Lines { title, .. } | Chart::Bars { title, .. } in &mut charts {
            *title = format!("{}: {title}", self.shape);
        }
        charts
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

impl Check {
    fn row(&self) -> Row {
        let difference = match self.difference {
            Some(difference) => Format::Scientific.show(difference),
            None => "not finite".to_owned(),
        };
        Row::default()
            .label("check", &self.name)
            .label("precision", &self.precision)
            .worded("difference", self.difference, difference)
            .figure("allowed", Some(self.tolerance), Format::Scientific)
            .check("same bits: batch", Some(self.exact_in_batch))
            .check("cache", Some(self.exact_from_cache))
            .check("speculation", Some(self.exact_in_speculation))
    }
}

impl Traffic {
    fn row(&self) -> Row {
        Row::default()
            .label("model", &self.model)
            .label("pass", &self.pass)
            .count("launches", Some(self.launches as usize))
            .count("synchronisations", Some(self.synchronisations as usize))
            .count("bytes up", Some(self.uploaded_bytes as usize))
            .count("bytes down", Some(self.downloaded_bytes as usize))
    }
}

impl DeviceReport {
    fn benchmarks(&self) -> impl Iterator<Item = Box<dyn Content>> {
        self.shapes.iter().flat_map(ShapeRun::benchmarks)
    }
}

impl Content for DeviceReport {
    fn run(&self) -> &Run {
        &self.run
    }

    fn value(&self) -> Value {
        value_of(self)
    }

    fn headline(&self) -> Option<String> {
        let count = self.checks.len();
        match self.checks.iter().filter(|check| !check.passed()).count() {
            _ if count == 0 => None,
            0 => Some(format!("All {count} checks passed.")),
            failed => Some(format!("{failed} of {count} checks FAILED.")),
        }
    }

    fn sheets(&self) -> Vec<Sheet> {
        let mut sheets = vec![
            Sheet::new("Checks", self.checks.iter().map(Check::row).collect()),
            Sheet::new(
                "What a pass asks of the GPU",
                self.passes.iter().map(Traffic::row).collect(),
            ),
        ];
        for shape in &self.shapes {
            sheets.extend(shape.sheets(&self.run));
        }
        sheets
    }

    fn remarks(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        for run in &self.shapes {
            for skipped in &run.skipped {
                sentences.push(format!("At {}, {skipped}.", run.shape));
            }
        }
        sentences
    }

    fn arms(&self) -> Vec<Term> {
        self.benchmarks().flat_map(|report| report.arms()).collect()
    }

    fn columns(&self) -> Vec<Term> {
        let mut columns = terms(&COLUMNS);
        columns.extend(self.benchmarks().flat_map(|report| report.columns()));
        columns
    }

    fn charts(&self) -> Vec<Chart> {
        self.shapes.iter().flat_map(ShapeRun::charts).collect()
    }

    fn metrics(&self) -> Vec<Metric> {
        self.shapes.iter().flat_map(ShapeRun::metrics).collect()
    }

    fn passed_checks(&self) -> bool {
        self.checks.iter().all(Check::is_exact)
    }
}
