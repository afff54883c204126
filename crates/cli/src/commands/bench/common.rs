//! What all benchmarks share: their flags, their model and their report.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use furcate_bench::{Observer, Progress};
use furcate_core::json::Json;
use furcate_engine::settings::SpeculationSettings;
use furcate_engine::{Engine, GenerateRequest};
use furcate_records::{check_new_file, write_whole};
use furcate_report::Report;
use furcate_tables::internal::bare_request;
use indicatif::HumanDuration;

use crate::flags::parsers::within;
use crate::flags::{InputArgs, ModelArgs};
use crate::terminal::note;

pub const DEFAULT_MODEL: &str = "random:qwen3-0.6b";

#[derive(clap::Args)]
pub struct Common {
    /// Run the published run's whole grid. On a CPU that can take days.
    #[arg(long)]
    pub full: bool,
    /// The samples of each arm.
    #[arg(long, value_name = "N", value_parser = within(1..=1000))]
    pub samples: Option<usize>,
    /// The report's file [default: bench-NAME.json, which each run replaces].
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Overwrite the --out file.
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    pub model: ModelArgs,
}

/// Replaces a grid's setting, if its flag was given.
pub fn set<T: Clone>(setting: &mut T, flag: &Option<T>) {
    if let Some(value) = flag {
        setting.clone_from(value);
    }
}

pub fn file_stem(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default();
    stem.to_string_lossy().into_owned()
}

impl Common {
    pub fn grid<G: Default>(&self, full_grid: fn() -> G) -> G {
        if self.full { full_grid() } else { G::default() }
    }

    pub fn open(
        &self,
        default_model: &str,
        speculation: Option<&SpeculationSettings>,
    ) -> Result<Engine> {
        let name = self.model.name().unwrap_or(default_model);
        let engine = self.model.open_named(name, |load| {
            if let Some(speculation) = speculation {
                speculation.load_drafters(load);
            }
        })?;
        // States from an earlier run would make a cold arm look fast.
        Ok(engine.with_disk_cache(None)?)
    }

    /// The first `limit` records of a file.
    pub fn records<T>(
        &self,
        path: &Path,
        limit: usize,
        parse: impl Fn(&Json) -> furcate_core::Result<T>,
    ) -> Result<Vec<T>> {
        let numbered = self.input.open(path)?.parse_records(limit, parse)?;
        Ok(numbered.into_iter().map(|(_line, record)| record).collect())
    }

    /// The first `limit` prompts of each file, named after it.
    pub fn prompts(
        &self,
        files: &[PathBuf],
        limit: usize,
    ) -> Result<Vec<(String, GenerateRequest)>> {
        let mut prompts = Vec::new();
        for path in files {
            let requests = self.records(path, limit, bare_request)?;
            for (index, request) in requests.into_iter().enumerate() {
                prompts.push((format!("{}-{index}", file_stem(path)), request));
            }
        }
        Ok(prompts)
    }

    /// As [`report`](Self::report), and fails if any arm of the benchmark changed a result.
    pub fn run<R: Report>(
        &self,
        default_file: &str,
        inputs: &[PathBuf],
        benchmark: impl FnOnce(Observer) -> Result<R>,
    ) -> Result<()> {
        if !self.report(default_file, inputs, benchmark)?.is_exact() {
            bail!(
                "an arm changed its results, which no speed-up may do; \
                 please report this with the file"
            );
        }
        Ok(())
    }

    /// Runs a benchmark, writes its report as that grows, and prints it.
    pub fn report<R: Report>(
        &self,
        default_file: &str,
        inputs: &[PathBuf],
        benchmark: impl FnOnce(Observer) -> Result<R>,
    ) -> Result<R> {
        let path = self.out.as_deref().unwrap_or(Path::new(default_file));
        check_new_file(path, inputs, self.force || self.out.is_none())?;
        let report = benchmark(&mut |progress| {
            match progress {
                Progress::Estimate(time) => {
                    note(format!("This will take about {}.", HumanDuration(time)))
                }
                Progress::Partial(report) => write_whole(path, report.to_json())?,
                Progress::Warning(warning) => note(warning),
                _ => {}
            }
            Ok(())
        })?;
        write_whole(path, report.to_json())?;
        io::stdout().write_all(report.to_text().as_bytes())?;
        note(format_args!("The report is in {}.", path.display()));
        Ok(report)
    }
}
