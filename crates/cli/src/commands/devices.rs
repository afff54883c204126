use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, bail};
use furcate_bench::{DeviceOptions, Progress, check_device};
use furcate_engine::{Device, ErrorDetail};
use furcate_records::{check_new_file, write_whole};
use furcate_report::{Report, Table, printable};

use crate::terminal::{bar, note, plural};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  furcate devices --check auto --report gpu.json")]
pub struct Args {
    /// Compare every kernel and model family on this device with the CPU. It needs no files.
    #[arg(long, value_name = "DEVICE")]
    check: Option<Device>,
    /// Also time the kernels and the benchmarks, within ten minutes, and write it all to this file.
    #[arg(long, value_name = "FILE", requires = "check")]
    report: Option<PathBuf>,
    /// The random: shapes that are timed.
    #[arg(long, value_name = "SHAPES", requires = "report", value_delimiter = ',', default_values_t = DeviceOptions::default().shapes)]
    shapes: Vec<String>,
    /// Overwrite the report.
    #[arg(long, requires = "report")]
    force: bool,
}

pub fn run(args: &Args) -> Result<()> {
    args.check.map_or_else(list, |device| check(device, args))
}

fn list() -> Result<()> {
    let mut table = Table::new(["device", "built", "found"]);
    let more_cuda = (1..)
        .map(Device::Cuda)
        .take_while(|device| device.find().is_ok());
    for device in [Device::Cpu, Device::Cuda(0)]
        .into_iter()
        .chain(more_cuda)
        .chain([Device::Wgpu, Device::Metal])
    {
        let found = match device.find() {
            Ok(found) => format!(
                "{}{}",
                found.name,
                if found.software {
                    " (software: never picked by auto)"
                } else {
                    ""
                }
            ),
            Err(error) => match error.detail() {
                Some(ErrorDetail::Unavailable { reason }) => format!("no: {reason}"),
                _ => format!("no: {error}"),
            },
        };
        table.push([device.to_string(), yes_or_no(device.is_built()), found]);
    }
    let (auto, mut out) = (Device::Auto.find()?, io::stdout());
    writeln!(out, "{table}")?;
    for (gpu, reason) in &auto.passed_over {
        writeln!(out, "auto passes over {gpu}: {}.", printable(reason))?;
    }
    let (auto, precision) = (auto.device, auto.device.fastest_precision());
    Ok(writeln!(
        out,
        "auto picks {auto}.\nIts precision is {precision}."
    )?)
}

fn check(device: Device, args: &Args) -> Result<()> {
    let mut options = DeviceOptions::default();
    options.shapes = if args.report.is_some() {
        args.shapes.clone()
    } else {
        Vec::new()
    };
    args.report
        .iter()
        .try_for_each(|path| check_new_file(path, &[], args.force))?;
    let save = |report: &dyn Report| {
        args.report
            .iter()
            .try_for_each(|path| write_whole(path, report.to_json()))
    };
    let progress = bar(None, "{spinner} checking, {elapsed}");
    progress.enable_steady_tick(std::time::Duration::from_millis(200));
    let report = check_device(device, &options, &mut |progress| match progress {
        Progress::Partial(report) => save(report),
        _ => Ok(()),
    });
    progress.finish_and_clear();
    let report = report?;
    save(&report)?;
    io::stdout().write_all(report.to_text().as_bytes())?;
    args.report
        .iter()
        .for_each(|path| note(format_args!("The report is in {}.", path.display())));
    let failed = report.checks.iter().filter(|check| !check.passed()).count();
    if failed > 0 || !report.is_exact() {
        let what = if failed > 0 {
            plural(failed, "check")
        } else {
            "a benchmark".to_owned()
        };
        bail!("{what} failed; use the device cpu, and please report this output");
    }
    Ok(())
}

fn yes_or_no(value: bool) -> String {
    if value { "yes" } else { "no" }.to_owned()
}
