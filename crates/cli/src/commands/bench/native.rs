//! `furcate bench native`: questions about one text.

use anyhow::Result;
use furcate_bench::{NativeOptions, native};

use super::common::{Common, DEFAULT_MODEL, set};
use crate::flags::parsers::within;

#[derive(clap::Args)]
pub struct Args {
    /// The options of a question.
    #[arg(long, value_name = "K,…", value_delimiter = ',', value_parser = within(1..=1024))]
    options: Option<Vec<usize>>,
    /// The numbers of questions.
    #[arg(long, value_name = "M,…", value_delimiter = ',', value_parser = within(1..=1024))]
    questions: Option<Vec<usize>>,
    /// The text's length.
    #[arg(long, value_name = "N", value_parser = within(1..=1 << 24))]
    text_tokens: Option<usize>,
    #[command(flatten)]
    common: Common,
}

pub fn run(args: &Args) -> Result<()> {
    let common = &args.common;
    let mut grid = common.grid(NativeOptions::full);
    set(&mut grid.options, &args.options);
    set(&mut grid.questions, &args.questions);
    set(&mut grid.text_tokens, &args.text_tokens);
    set(&mut grid.samples, &common.samples);
    common.run("bench-native.json", &[], |observer| {
        Ok(native(&common.open(DEFAULT_MODEL, None)?, &grid, observer)?)
    })
}
