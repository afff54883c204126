//! `furcate bench mtp`: generation with and without speculation.

use std::path::PathBuf;

use anyhow::Result;
use furcate_bench::{MtpOptions, mtp};

use super::common::{Common, set};
use crate::flags::DrafterArgs;
use crate::flags::parsers::within;

/// The smallest shape that has an MTP head.
const DEFAULT_MODEL: &str = "random:qwen3.5-0.8b";

#[derive(clap::Args)]
pub struct Args {
    /// Input files of `generate`, whose first records are the prompts [default: built-in ones].
    tasks: Vec<PathBuf>,
    /// The prompts to take from each file.
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = within(1..=1 << 20))]
    limit: usize,
    /// The most tokens to generate for each prompt.
    #[arg(long, value_name = "N", value_parser = within(1..=1 << 20))]
    max_tokens: Option<usize>,
    /// The widths of the verifier.
    #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = within(1..=64))]
    widths: Option<Vec<usize>>,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    drafter: DrafterArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let common = &args.common;
    let speculation = args.drafter.settings();
    let mut grid = common.grid(MtpOptions::full);
    grid.prompts = common.prompts(&args.tasks, args.limit)?;
    grid.depth = speculation.draft_depth;
    grid.branches = speculation.draft_branches;
    set(&mut grid.max_tokens, &args.max_tokens);
    set(&mut grid.widths, &args.widths);
    set(&mut grid.samples, &common.samples);
    common.run("bench-mtp.json", &args.tasks, |observer| {
        let engine = common.open(DEFAULT_MODEL, Some(&speculation))?;
        Ok(mtp(&engine, &grid, observer)?)
    })
}
