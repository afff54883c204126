//! Checks a device, and then times it.

mod families;
mod timings;

use std::time::{Duration, Instant};

use furcate_core::{GpuUsage, Result};
use furcate_engine::{Device, Precision, Verdict};
use furcate_report::device::{Check, DeviceReport, Traffic};

use self::families::check_family_at;
pub use self::families::{
    FAMILIES, FAST_TOLERANCE, FamilyCheck, TOLERANCE, check_family, check_fast_matmul,
};
use crate::{Observer, Progress, machine};

/// What [`check_device`] times.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceOptions {
    /// The shapes, as `random:` takes them. With none, nothing is timed.
    pub shapes: Vec<String>,
    /// What would not end within this is left out, and the report says so.
    pub time_limit: Duration,
}

impl Default for DeviceOptions {
    fn default() -> Self {
        let shapes = ["qwen3-4b", "qwen3.5-4b"].map(str::to_owned).into();
        Self {
            shapes,
            time_limit: Duration::from_secs(9 * 60),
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
    let (deadline, found) = (Instant::now() + options.time_limit, device.find()?);
    for shape in &options.shapes {
        timings::checkpoint(Device::Cpu, shape)?;
    }
    let (device, fastest) = (found.device, found.device.fastest_precision());
    let mut report = DeviceReport::default();
    report.run = machine::start("device");
    (report.run.device, report.run.random_weights) = (device.to_string(), true);
    report.run.threads = timings::checkpoint(Device::Cpu, FAMILIES[0])?.threads();
    report.run.activation_precision = Some(fastest.to_string());
    report.run.gpu_name = (device != Device::Cpu).then_some(found.name);

    let in_f32 = (fastest == Precision::F16).then_some(Precision::F32);
    for precision in in_f32.into_iter().chain([fastest]) {
        let kernels = device.check_kernels_at(precision)?;
        report
            .checks
            .extend(kernels.into_iter().map(|verdict| check(verdict, precision)));
        for family in FAMILIES {
            observer(Progress::Partial(&report))?;
            let FamilyCheck { verdict, passes } = check_family_at(device, family, precision)?;
            report.checks.push(check(verdict, precision));
            let passes = passes
                .filter(|_| precision == fastest)
                .into_iter()
                .flatten();
            let passes = ["5 tokens", "16 branches of 5"].into_iter().zip(passes);
            report
                .passes
                .extend(passes.map(|(pass, usage)| counted(family, pass, &usage)));
        }
    }
    if !options.shapes.is_empty() {
        timings::measure(device, &options.shapes, deadline, &mut report, observer)?;
    }
    report.run.complete = true;
    Ok(report)
}

fn check(verdict: Verdict, precision: Precision) -> Check {
    let mut check = Check::default();
    (check.name, check.precision) = (verdict.name, precision.to_string());
    check.difference = Some(verdict.difference.into()).filter(|own: &f64| own.is_finite());
    check.tolerance = if precision == Precision::F16 {
        FAST_TOLERANCE
    } else {
        TOLERANCE
    }
    .into();
    (
        check.exact_in_batch,
        check.exact_from_cache,
        check.exact_in_speculation,
    ) = (
        verdict.exact_in_batch,
        verdict.exact_from_cache,
        verdict.exact_in_speculation,
    );
    check
}

fn counted(model: &str, pass: &str, usage: &GpuUsage) -> Traffic {
    let mut traffic = Traffic::default();
    (traffic.model, traffic.pass) = (model.to_owned(), pass.to_owned());
    (traffic.launches, traffic.synchronisations) = (usage.launches, usage.synchronisations);
    (traffic.uploaded_bytes, traffic.downloaded_bytes) =
        (usage.uploaded_bytes, usage.downloaded_bytes);
    traffic
}
