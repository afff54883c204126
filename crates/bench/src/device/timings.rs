//! Times kernels and benchmarks at each shape, leaving out what would not end in time.

use std::time::{Duration, Instant};

use furcate_core::{Error, Result};
use furcate_engine::timing::time_kernels;
use furcate_engine::{Device, Engine, Precision};
use furcate_kernels::probe;
use furcate_report::device::{DeviceReport, KernelTime, ShapeRun};

use super::families::Target;
use super::traffic::{self, PassShape};
use crate::decode::{DecodeOptions, decode};
use crate::mtp::{MtpOptions, mtp};
use crate::native::{NativeOptions, native};
use crate::progress::{Observer, Progress};

const GIGA: f64 = 1e9;
/// Warming a model up takes no longer than so many tokens at the device's peak.
const WARM_UP_TOKENS: f64 = 4000.0;
/// A guess at the bytes of random weights that one thread makes and packs in a second.
const LOADED_BYTES_PER_SECOND: f64 = 100e6;
/// Timing a kernel takes up to this many times its work at the peak, as it runs at least twice,
/// and may run far below the peak.
const KERNEL_TIME_MARGIN: f64 = 20.0;

/// The most that a device was measured to do.
#[derive(Clone, Copy, Default)]
struct DeviceLimits {
    gflops: f64,
    gb_per_second: f64,
}

impl DeviceLimits {
    fn measure(target: Target, threads: usize) -> Result<Self> {
        if target.device == Device::Cpu {
            let failed = |error: &dyn std::fmt::Display| Error::limit(error.to_string());
            return Ok(Self {
                gflops: probe::multiply_add_peak(threads).map_err(|error| failed(&error))?,
                gb_per_second: probe::memory_bandwidth(threads).map_err(|error| failed(&error))?,
            });
        }
        let mut limits = Self::default();
        time_kernels(
            target.device,
            target.instruction_set,
            None,
            &mut |benchmark, time| {
                let seconds = time(benchmark);
                limits.gflops = limits
                    .gflops
                    .max(benchmark.operations as f64 / seconds / GIGA);
                limits.gb_per_second = limits
                    .gb_per_second
                    .max(benchmark.bytes as f64 / seconds / GIGA);
            },
        )?;
        Ok(limits)
    }

    fn seconds_at_peak(self, operations: f64) -> f64 {
        operations / (self.gflops * GIGA)
    }
}

pub(super) fn measure(
    target: Target,
    shapes: &[String],
    deadline: Instant,
    report: &mut DeviceReport,
    observer: Observer,
) -> Result<()> {
    let limits = DeviceLimits::measure(target, report.run.threads)?;
    report.run.machine.multiply_add_gflops = Some(limits.gflops);
    report.run.machine.memory_gb_per_s = Some(limits.gb_per_second);
    for (index, shape) in shapes.iter().enumerate() {
        observer(Progress::Partial(report))?;
        // The remaining shapes share the remaining time evenly.
        let shape_deadline = Instant::now() + time_left(deadline) / (shapes.len() - index) as u32;
        let mut run = ShapeRun::default();
        run.shape = shape.clone();
        // Its kernels get a third of a shape's time.
        let kernel_deadline = Instant::now() + time_left(shape_deadline) / 3;
        if let Err(error) = run_kernels(target, limits, kernel_deadline, &mut run) {
            run.skipped.push(format!("the kernels stopped, as {error}"));
        }
        match load_in_time(target, shape, limits, shape_deadline) {
            Ok(engine) => {
                report
                    .passes
                    .extend(traffic::count(&engine, shape, PassShape::ONE_TOKEN)?);
                run_benchmarks(&engine, shape_deadline, &mut run);
            }
            Err(error) => run.skipped.push(format!("no benchmark ran, as {error}")),
        }
        let readings = &mut report.run.machine.probe_samples_ms;
        let native = run.native.as_ref().map(|native| &native.run);
        let mtp = run.mtp.as_ref().map(|mtp| &mtp.run);
        for benchmark in [run.decode_run.as_ref(), native, mtp].into_iter().flatten() {
            readings.extend(&benchmark.machine.probe_samples_ms);
        }
        report.shapes.push(run);
    }
    Ok(())
}

fn time_left(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now())
}

fn too_slow() -> Error {
    Error::limit("it would not have ended in time")
}

fn run_kernels(
    target: Target,
    limits: DeviceLimits,
    deadline: Instant,
    run: &mut ShapeRun,
) -> Result<()> {
    if time_left(deadline).is_zero() {
        return Err(too_slow());
    }
    let mut skipped_count = 0;
    time_kernels(
        target.device,
        target.instruction_set,
        Some(&run.shape),
        &mut |benchmark, time| {
            let max_seconds =
                KERNEL_TIME_MARGIN * limits.seconds_at_peak(benchmark.operations as f64);
            if max_seconds >= time_left(deadline).as_secs_f64() {
                skipped_count += 1;
                return;
            }
            let mut kernel = KernelTime::default();
            kernel.name = benchmark.name.clone();
            kernel.seconds = time(benchmark);
            kernel.operations = benchmark.operations as u64;
            kernel.bytes = benchmark.bytes as u64;
            run.kernels.push(kernel);
        },
    )?;
    if skipped_count > 0 {
        run.skipped
            .push(format!("{skipped_count} kernels had no time left"));
    }
    Ok(())
}

fn load_in_time(
    target: Target,
    shape: &str,
    limits: DeviceLimits,
    deadline: Instant,
) -> Result<Engine> {
    let checkpoint = target.open_random(shape)?;
    if checkpoint.expert_bytes_on_disk() > 0 {
        return Err(Error::limit("its experts do not fit in memory"));
    }
    let weight_bytes = checkpoint.weight_bytes() as f64;
    let load_seconds = weight_bytes / LOADED_BYTES_PER_SECOND / checkpoint.threads() as f64;
    // In bf16, a token takes as many operations as the weights have bytes.
    let warm_up_seconds = limits.seconds_at_peak(WARM_UP_TOKENS * weight_bytes);
    if load_seconds + warm_up_seconds < time_left(deadline).as_secs_f64() {
        target.load_random(shape, Precision::Auto)
    } else {
        Err(too_slow())
    }
}

/// Each benchmark tries a larger grid first, and then its default one.
fn run_benchmarks(engine: &Engine, deadline: Instant, run: &mut ShapeRun) {
    let long_outputs = DecodeOptions {
        max_tokens: 128,
        ..DecodeOptions::default()
    };
    let grids = [long_outputs, DecodeOptions::default()];
    match first_in_time(engine, decode, &grids, deadline) {
        Ok(report) => {
            run.decode_run = Some(report.run);
            run.decode = report.requests;
        }
        Err(cause) => run.skipped.push(format!("decode was left out, as {cause}")),
    }

    let many_questions = NativeOptions {
        questions: vec![1, 32, 256],
        ..NativeOptions::default()
    };
    let grids = [many_questions, NativeOptions::default()];
    match first_in_time(engine, native, &grids, deadline) {
        Ok(report) => run.native = Some(report),
        Err(cause) => run.skipped.push(format!("native was left out, as {cause}")),
    }

    match first_in_time(engine, mtp, &[MtpOptions::default()], deadline) {
        Ok(report) => run.mtp = Some(report),
        Err(cause) => run.skipped.push(format!("mtp was left out, as {cause}")),
    }
}

/// Runs the first of `grids` that expects to take at most half of the time that is left. If none
/// gives a report, the error is that of the last one that was tried.
fn first_in_time<G, R>(
    engine: &Engine,
    benchmark: fn(&Engine, &G, Observer) -> Result<R>,
    grids: &[G],
    deadline: Instant,
) -> Result<R> {
    let mut result = Err(too_slow());
    for grid in grids {
        if result.is_ok() || time_left(deadline).is_zero() {
            break;
        }
        result = benchmark(engine, grid, &mut |progress| {
            check_time(&progress, deadline)
        });
    }
    result
}

fn check_time(progress: &Progress, deadline: Instant) -> Result<()> {
    let time_left = time_left(deadline);
    match progress {
        Progress::Estimate(estimate) if *estimate > time_left / 2 => Err(too_slow()),
        _ if time_left.is_zero() => Err(too_slow()),
        _ => Ok(()),
    }
}
