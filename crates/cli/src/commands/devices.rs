use std::io::{self, Write};

use anyhow::{Result, bail};
use furcate_bench::{FAMILIES, FAST_TOLERANCE, TOLERANCE, check_family, check_fast_matmul};
use furcate_engine::{Device, ErrorDetail, Verdict};
use furcate_report::{Table, printable};

use crate::terminal::{bar, plural};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  furcate devices --check auto")]
pub struct Args {
    /// Compare every kernel and model family on this device with the CPU. It needs no files.
    #[arg(long, value_name = "DEVICE")]
    check: Option<Device>,
}

pub fn run(args: &Args) -> Result<()> {
    args.check.map_or_else(list, check)
}

fn list() -> Result<()> {
    let mut table = Table::new(["device", "built", "found"]);
    let more_cuda = (1..).map(Device::Cuda).take_while(|device| device.find().is_ok());
    for device in [Device::Cpu, Device::Cuda(0)]
        .into_iter()
        .chain(more_cuda)
        .chain([Device::Wgpu, Device::Metal])
    {
        let found = match device.find() {
            Ok(found) => format!(
                "{}{}",
                found.name,
                if found.software { " (software: never picked by auto)" } else { "" }
            ),
            Err(error) => match error.detail() {
                Some(ErrorDetail::Unavailable { reason }) => format!("no: {reason}"),
                _ => format!("no: {error}"),
            },
        };
        table.push([device.to_string(), yes_or_no(device.is_built()), found]);
    }
    let auto = Device::Auto.find()?.device;
    let precision = auto.fastest_precision();
    Ok(writeln!(io::stdout(), "{table}\nauto picks {auto}.\nIts precision is {precision}.")?)
}

fn check(device: Device) -> Result<()> {
    let (found, mut out) = (device.find()?, io::stdout());
    writeln!(out, "{}: {}\n", found.device, printable(&found.name))?;
    let progress = bar(Some(FAMILIES.len() as u64 + 1), "{wide_bar} checking");
    progress.tick();
    let mut verdicts = found.device.check_kernels()?;
    let mut passes =
        Table::new(["model", "pass", "launches", "synchronisations", "bytes up", "bytes down"]);
    for family in FAMILIES {
        progress.inc(1);
        let checked = check_family(found.device, family)?;
        verdicts.push(checked.verdict);
        for (pass, usage) in
            ["5 tokens", "16 branches of 5"].into_iter().zip(checked.passes.into_iter().flatten())
        {
            let counts = [
                usage.launches,
                usage.synchronisations,
                usage.uploaded_bytes,
                usage.downloaded_bytes,
            ];
            passes.push(
                [family.to_string(), pass.to_owned()]
                    .into_iter()
                    .chain(counts.map(|count| count.to_string())),
            );
        }
    }
    progress.finish_and_clear();

    let exact = |verdict: &Verdict| {
        [verdict.exact_in_batch, verdict.exact_from_cache, verdict.exact_in_speculation]
    };
    let mut table = Table::new(["check", "difference", "same bits: batch", "cache", "speculation"]);
    for verdict in &verdicts {
        table.push(
            [verdict.name.clone(), format!("{:.1e}", verdict.difference)]
                .into_iter()
                .chain(exact(verdict).map(yes_or_no)),
        );
    }
    writeln!(out, "{table}\nDifferences are from the CPU, and may be up to {TOLERANCE:e}.")?;
    let mut failed = verdicts
        .iter()
        .filter(|verdict| verdict.difference > TOLERANCE || exact(verdict) != [true; 3])
        .count();
    if found.device != Device::Cpu {
        writeln!(out, "\n{passes}")?;
        let difference = check_fast_matmul(found.device)?;
        writeln!(
            out,
            "With --fast-matmul the difference is {difference:.1e}, \
             and may be up to {FAST_TOLERANCE:e}."
        )?;
        failed += usize::from(difference > FAST_TOLERANCE);
    }
    if failed > 0 {
        bail!(
            "{} failed; use the device cpu, and please report this output",
            plural(failed, "check")
        );
    }
    Ok(())
}

fn yes_or_no(value: bool) -> String {
    if value { "yes" } else { "no" }.to_owned()
}
