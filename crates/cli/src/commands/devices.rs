//! `furcate devices`: lists the back ends, or checks one.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use furcate_bench::{DeviceOptions, Progress, check_device};
use furcate_engine::{Checkpoint, Device, ErrorDetail, LoadOptions};
use furcate_records::{check_new_file, write_whole};
use furcate_report::{Report, Table, printable};
use furcate_tables::internal::plural;

use crate::flags::InstructionSetArg;
use crate::terminal::{bar, note};

const SPINNER_INTERVAL: Duration = Duration::from_millis(200);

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
    #[command(flatten)]
    cpu: InstructionSetArg,
}

pub fn run(args: &Args) -> Result<()> {
    match args.check {
        Some(device) => check(device, args),
        None => list(args),
    }
}

fn list(args: &Args) -> Result<()> {
    let mut devices = vec![Device::Cuda(0)];
    devices.extend((1..).map(Device::Cuda).take_while(|gpu| gpu.find().is_ok()));
    devices.extend([Device::Wgpu, Device::Metal]);

    // The instruction set is settled when a checkpoint is opened, and a random one reads no file.
    let mut load = LoadOptions::default();
    load.device = Device::Cpu;
    load.instruction_set = args.cpu.instruction_set.clone();
    let instruction_set = Checkpoint::open("random:tiny-qwen3", &load)?.instruction_set();

    let mut table = Table::new(["device", "built", "found"]);
    table.push(["cpu", "yes", instruction_set].map(str::to_owned));
    for device in devices {
        let built = if device.is_built() { "yes" } else { "no" };
        table.push([device.to_string(), built.to_owned(), describe_gpu(device)]);
    }
    let auto = Device::Auto.find()?;
    let mut out = io::stdout();
    writeln!(out, "{table}")?;
    for (gpu, reason) in &auto.passed_over {
        writeln!(out, "auto passes over {gpu}: {}.", printable(reason))?;
    }
    writeln!(out, "auto picks {}.", auto.device)?;
    writeln!(out, "Its precision is {}.", auto.device.fastest_precision())?;
    Ok(())
}

fn describe_gpu(device: Device) -> String {
    match device.find() {
        Ok(found) if found.software => format!("{} (software: never picked by auto)", found.name),
        Ok(found) => found.name,
        Err(error) => match error.detail() {
            Some(ErrorDetail::Unavailable { reason }) => format!("no: {reason}"),
            _ => format!("no: {error}"),
        },
    }
}

fn check(device: Device, args: &Args) -> Result<()> {
    let mut options = DeviceOptions::default();
    options.instruction_set = args.cpu.instruction_set.clone();
    options.shapes.clear();
    if let Some(path) = &args.report {
        check_new_file(path, &[], args.force)?;
        options.shapes = args.shapes.clone();
    }
    let save = |report: &dyn Report| match &args.report {
        Some(path) => write_whole(path, report.to_json()),
        None => Ok(()),
    };
    let spinner = bar(None, "{spinner} checking, {elapsed}");
    spinner.enable_steady_tick(SPINNER_INTERVAL);
    let report = check_device(device, &options, &mut |progress| match progress {
        Progress::Partial(report) => save(report),
        _ => Ok(()),
    });
    spinner.finish_and_clear();
    let report = report?;
    save(&report)?;
    io::stdout().write_all(report.to_text().as_bytes())?;
    if let Some(path) = &args.report {
        note(format_args!("The report is in {}.", path.display()));
    }

    let failed = match report.checks.iter().filter(|check| !check.passed()).count() {
        0 if report.is_exact() => return Ok(()),
        0 => "a benchmark".to_owned(),
        count => plural(count, "check"),
    };
    bail!("{failed} failed; use the device cpu, and please report this output")
}
