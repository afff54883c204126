//! Runs the checks and the timings in order, and fills in their report.

use std::time::{Duration, Instant};

use furcate_core::Result;
use furcate_engine::{Device, Precision, Verdict};
use furcate_report::device::{Check, DeviceReport};

use super::families::{FAMILIES, Target, check_family};
use super::timings;
use super::traffic::{self, PassShape};
use crate::machine;
use crate::progress::{Observer, Progress};

/// How far a device's results may be from the CPU's.
const TOLERANCE: f32 = 1e-3;
/// The same on tensor cores, which round to 16 bits.
const TENSOR_CORE_TOLERANCE: f32 = 5e-2;

/// What [`check_device`] times.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceOptions {
    /// The shapes, as `random:` takes them. With none, nothing is timed.
    pub shapes: Vec<String>,
    /// What would not end within this is left out, and the report says so.
    pub time_limit: Duration,
    /// The CPU's instructions, such as `avx2`. By default the fastest.
    pub instruction_set: Option<String>,
}

impl Default for DeviceOptions {
    fn default() -> Self {
        Self {
            shapes: vec!["qwen3-4b".to_owned(), "qwen3.5-4b".to_owned()],
            time_limit: Duration::from_secs(8 * 60),
            instruction_set: None,
        }
    }
}

/// Compares each kernel and family with the CPU and with itself, at the device's fastest precision
/// and on a GPU also in f32. Then it times kernels and benchmarks. It needs no files.
pub fn check_device(
    device: Device,
    options: &DeviceOptions,
    observer: Observer,
) -> Result<DeviceReport> {
    let deadline = Instant::now() + options.time_limit;
    let found = device.find()?;
    let target = Target {
        device: found.device,
        instruction_set: options.instruction_set.as_deref(),
    };
    let cpu = Target {
        device: Device::Cpu,
        ..target
    };
    // A misspelt shape is refused now, and not after minutes of checks.
    for shape in &options.shapes {
        cpu.open_random(shape)?;
    }
    let device = found.device;
    let fastest = device.fastest_precision();
    let mut report = DeviceReport::default();
    report.run = machine::describe_host("device");
    report.run.device = device.to_string();
    report.run.random_weights = true;
    let on_cpu = cpu.open_random(FAMILIES[0])?;
    report.run.threads = on_cpu.threads();
    report.run.machine.instruction_set = on_cpu.instruction_set().to_owned();
    report.run.activation_precision = Some(fastest.to_string());
    report.run.gpu_name = (device != Device::Cpu).then_some(found.name);

    if fastest.uses_tensor_cores() {
        check_at(target, Precision::F32, &mut report, observer)?;
    }
    check_at(target, fastest, &mut report, observer)?;
    if !options.shapes.is_empty() {
        timings::measure(target, &options.shapes, deadline, &mut report, observer)?;
    }
    report.run.complete = true;
    Ok(report)
}

fn check_at(
    target: Target,
    precision: Precision,
    report: &mut DeviceReport,
    observer: Observer,
) -> Result<()> {
    let device = target.device;
    for verdict in device.check_kernels(precision, target.instruction_set)? {
        report.checks.push(to_check(verdict, precision));
    }
    for family in FAMILIES {
        observer(Progress::Partial(report))?;
        let engine = target.load_random(family, precision)?;
        report
            .checks
            .push(to_check(check_family(&engine, family)?, precision));
        // These passes run at every precision, which checks that they can.
        for shape in [PassShape::ONE_BRANCH, PassShape::MANY_BRANCHES] {
            let counts = traffic::count(&engine, family, shape)?;
            if precision == device.fastest_precision() {
                report.passes.extend(counts);
            }
        }
    }
    Ok(())
}

fn to_check(verdict: Verdict, precision: Precision) -> Check {
    let tolerance = match precision.uses_tensor_cores() {
        true => TENSOR_CORE_TOLERANCE,
        false => TOLERANCE,
    };
    let difference = f64::from(verdict.difference);
    let mut check = Check::default();
    check.name = verdict.name;
    check.precision = precision.to_string();
    check.difference = difference.is_finite().then_some(difference);
    check.tolerance = tolerance.into();
    check.exact_in_batch = verdict.exact_in_batch;
    check.exact_from_cache = verdict.exact_from_cache;
    check.exact_in_speculation = verdict.exact_in_speculation;
    check
}
