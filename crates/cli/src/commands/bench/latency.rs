//! `furcate bench latency`: questions over HTTP.

use anyhow::Result;
use furcate_bench::{LatencyOptions, latency};

use super::common::{Common, DEFAULT_MODEL, set};
use crate::flags::parsers::within;

#[derive(clap::Args)]
pub struct Args {
    /// The texts' lengths.
    #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = within(1..=1 << 24))]
    text_tokens: Option<Vec<usize>>,
    /// The numbers of questions.
    #[arg(long, value_name = "M,…", value_delimiter = ',', value_parser = within(1..=1024))]
    questions: Option<Vec<usize>>,
    #[command(flatten)]
    common: Common,
}

pub fn run(args: &Args) -> Result<()> {
    let common = &args.common;
    let mut grid = common.grid(LatencyOptions::full);
    set(&mut grid.text_tokens, &args.text_tokens);
    set(&mut grid.questions, &args.questions);
    set(&mut grid.samples, &common.samples);
    common.run("bench-latency.json", &[], |observer| {
        Ok(latency(
            &common.open(DEFAULT_MODEL, None)?,
            &grid,
            observer,
        )?)
    })
}
