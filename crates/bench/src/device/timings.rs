//! Times kernels and benchmarks at each shape, leaving out what would not end in time.

use std::time::{Duration, Instant};

use furcate_core::{Error, Result};
use furcate_engine::timing::time_kernels;
use furcate_engine::{Checkpoint, Device, Engine, LoadOptions, Precision};
use furcate_kernels::probe;
use furcate_report::device::{DeviceReport, KernelTime, ShapeRun};

use super::counted;
use super::families::{open, traffic};
use crate::{DecodeOptions, MtpOptions, NativeOptions, Observer, Progress};

/// Loading a model and warming it up take no longer than so many tokens at the device's peak.
const WARM_UP_TOKENS: f64 = 4000.0;
/// A guess at the bytes of random weights that one thread makes and packs in a second.
const LOADED_A_SECOND: f64 = 100e6;

pub(super) fn checkpoint(device: Device, shape: &str) -> Result<Checkpoint> {
    let mut options = LoadOptions::default();
    options.device = device;
    Checkpoint::open(&format!("random:{shape}"), &options)
}

pub(super) fn measure(
    device: Device,
    shapes: &[String],
    deadline: Instant,
    report: &mut DeviceReport,
    observer: Observer,
) -> Result<()> {
    let [peak, bandwidth] = limits(device, report.run.threads)?;
    report.run.machine.multiply_add_gflops = Some(peak);
    report.run.machine.memory_gb_per_s = Some(bandwidth);
    for (index, shape) in shapes.iter().enumerate() {
        observer(Progress::Partial(report))?;
        let end = Instant::now() + left(deadline) / (shapes.len() - index) as u32;
        let mut run = ShapeRun::default();
        run.shape.clone_from(shape);
        if let Err(error) = kernels(device, peak, end, &mut run) {
            run.skipped.push(format!("the kernels stopped, as {error}"));
        }
        match load(device, shape, peak, end) {
            Ok(engine) => {
                let usage = traffic(&engine, 1, 1, 1)?;
                report
                    .passes
                    .extend(usage.map(|usage| counted(shape, "1 token", &usage)));
                benchmarks(&engine, end, &mut run);
            }
            Err(error) => run.skipped.push(format!("no benchmark ran, as {error}")),
        }
        report.shapes.push(run);
    }
    Ok(())
}

fn left(end: Instant) -> Duration {
    end.saturating_duration_since(Instant::now())
}

fn too_slow() -> Error {
    Error::limit("it would not have ended in time")
}

/// The peak in GFLOP/s and the bandwidth in GB/s.
fn limits(device: Device, threads: usize) -> Result<[f64; 2]> {
    if device == Device::Cpu {
        let both = probe::multiply_add_peak(threads)
            .and_then(|peak| Ok([peak, probe::memory_bandwidth(threads)?]));
        return both.map_err(|error| Error::limit(error.to_string()));
    }
    let mut limits = [0.0f64; 2];
    time_kernels(device, None, &mut |job, time| {
        let seconds = time(job);
        for (limit, count) in limits.iter_mut().zip([job.operations, job.bytes]) {
            *limit = limit.max(count as f64 / seconds / 1e9);
        }
    })?;
    Ok(limits)
}

fn kernels(device: Device, peak: f64, end: Instant, run: &mut ShapeRun) -> Result<()> {
    let (end, mut left_out) = (Instant::now() + left(end) / 3, 0);
    if left(end).is_zero() {
        return Err(too_slow());
    }
    time_kernels(device, Some(&run.shape), &mut |job, time| {
        // It runs at least twice, and far below the peak.
        if 20.0 * job.operations as f64 / (peak * 1e9) >= left(end).as_secs_f64() {
            return left_out += 1;
        }
        let mut kernel = KernelTime::default();
        (kernel.name, kernel.seconds) = (job.name.clone(), time(job));
        (kernel.operations, kernel.bytes) = (job.operations as u64, job.bytes as u64);
        run.kernels.push(kernel);
    })?;
    run.skipped
        .extend((left_out > 0).then(|| format!("{left_out} kernels had no time left")));
    Ok(())
}

fn load(device: Device, shape: &str, peak: f64, end: Instant) -> Result<Engine> {
    let checkpoint = checkpoint(device, shape)?;
    if checkpoint.expert_bytes_on_disk() > 0 {
        return Err(Error::limit("its experts do not fit in memory"));
    }
    // In bf16, a token takes as many operations as the weights have bytes.
    let bytes = checkpoint.weight_bytes() as f64;
    let loading = bytes / LOADED_A_SECOND / checkpoint.threads() as f64;
    match loading + WARM_UP_TOKENS * bytes / (peak * 1e9) < left(end).as_secs_f64() {
        true => open(device, shape, Precision::Auto),
        false => Err(too_slow()),
    }
}

fn benchmarks(engine: &Engine, end: Instant, run: &mut ShapeRun) {
    let decode = [
        DecodeOptions {
            max_tokens: 128,
            ..Default::default()
        },
        Default::default(),
    ];
    let published = NativeOptions {
        questions: vec![1, 32, 256],
        ..Default::default()
    };
    let skipped = &mut run.skipped;
    if let Some(report) = first_in_time("decode", &decode, end, skipped, engine, crate::decode) {
        (run.decode_run, run.decode) = (Some(report.run), report.requests);
    }
    let grids = [published, Default::default()];
    run.native = first_in_time("native", &grids, end, skipped, engine, crate::native);
    run.mtp = first_in_time(
        "mtp",
        &[MtpOptions::default()],
        end,
        skipped,
        engine,
        crate::mtp,
    );
}

/// Runs the first of `grids` that expects to take at most half of the time that is left.
fn first_in_time<G, R>(
    name: &str,
    grids: &[G],
    end: Instant,
    skipped: &mut Vec<String>,
    engine: &Engine,
    benchmark: fn(&Engine, &G, Observer) -> Result<R>,
) -> Option<R> {
    let observer = &mut |progress: Progress| match progress {
        Progress::Estimate(time) if time > left(end) / 2 => Err(too_slow()),
        _ if left(end).is_zero() => Err(too_slow()),
        _ => Ok(()),
    };
    let mut cause = too_slow();
    let mut grids = grids.iter().take_while(|_| !left(end).is_zero());
    let report = grids.find_map(|grid| {
        benchmark(engine, grid, observer)
            .map_err(|own| cause = own)
            .ok()
    });
    skipped.extend(
        report
            .is_none()
            .then(|| format!("{name} was left out, as {cause}")),
    );
    report
}
