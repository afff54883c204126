//! `furcate bench decode`: the rate of generation.

use std::path::PathBuf;

use anyhow::Result;
use furcate_bench::{DecodeOptions, Remote, decode, decode_remote};

use super::common::{Common, DEFAULT_MODEL, set};
use crate::flags::SpeculationArgs;
use crate::flags::parsers::within;

#[derive(clap::Args)]
pub struct Args {
    /// Input files of `generate`, whose first records are the prompts [default: built-in ones].
    tasks: Vec<PathBuf>,
    /// The prompts to take from each file.
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = within(1..=1 << 20))]
    limit: usize,
    /// The tokens of each request.
    #[arg(long, value_name = "N", value_parser = within(1..=1 << 20))]
    max_tokens: Option<usize>,
    /// The sizes of the waves.
    #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = within(1..=4096))]
    waves: Option<Vec<usize>>,
    /// Measure this OpenAI-compatible server instead. --model is then a name that it knows.
    #[arg(long, conflicts_with_all = ["speculate", "drafter", "draft_depth", "adapter", "quantize", "device", "threads"])]
    url: Option<String>,
    /// That server's key.
    #[arg(long, value_name = "KEY", requires = "url")]
    api_key: Option<String>,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    speculation: SpeculationArgs,
}

pub fn run(args: &Args) -> Result<()> {
    const REPORT: &str = "bench-decode.jsonl";
    let common = &args.common;
    let mut grid = common.grid(DecodeOptions::full);
    grid.prompts = common.prompts(&args.tasks, args.limit)?;
    set(&mut grid.max_tokens, &args.max_tokens);
    set(&mut grid.waves, &args.waves);
    set(&mut grid.samples, &common.samples);
    if let Some(url) = &args.url {
        let mut remote = Remote::new(url);
        remote.model = common.model.model.clone();
        remote.api_key = args.api_key.clone();
        // Another server promises no exactness, so its results are not held to it.
        common.report(REPORT, &args.tasks, |observer| {
            Ok(decode_remote(&remote, &grid, observer)?)
        })?;
        return Ok(());
    }
    let speculation = args.speculation.settings();
    grid.generate.speculation = speculation.options().speculation;
    common.run(REPORT, &args.tasks, |observer| {
        let engine = common.open(DEFAULT_MODEL, Some(&speculation))?;
        Ok(decode(&engine, &grid, observer)?)
    })
}
