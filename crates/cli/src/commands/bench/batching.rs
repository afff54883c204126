//! `furcate bench batching`: scoring and generation, alone and in batches.

use std::path::{Path, PathBuf};

use anyhow::Result;
use furcate_bench::{BatchingOptions, Task, batching};
use furcate_core::json::Json;
use furcate_engine::ScoreRequest;
use furcate_tables::internal::bare_request;

use super::common::{Common, DEFAULT_MODEL, file_stem, set};
use crate::flags::parsers::within;

#[derive(clap::Args)]
pub struct Args {
    /// Input files of `score` or `generate` [default: a small built-in workload].
    tasks: Vec<PathBuf>,
    /// The examples to take from each file [default: 8, or 32 with --full].
    #[arg(long, value_name = "N", value_parser = within(1..=1 << 20))]
    limit: Option<usize>,
    /// The batch sizes.
    #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = within(1..=4096))]
    batch_sizes: Option<Vec<usize>>,
    #[command(flatten)]
    common: Common,
}

pub fn run(args: &Args) -> Result<()> {
    let common = &args.common;
    let mut grid = common.grid(BatchingOptions::full);
    let limit = args.limit.unwrap_or(if common.full { 32 } else { 8 });
    if !args.tasks.is_empty() {
        let tasks = args.tasks.iter().map(|path| read_task(common, path, limit));
        grid.tasks = tasks.collect::<Result<_>>()?;
    }
    set(&mut grid.choice_batch_sizes, &args.batch_sizes);
    set(&mut grid.generation_batch_sizes, &args.batch_sizes);
    set(&mut grid.samples, &common.samples);
    common.run("bench-batching.json", &args.tasks, |observer| {
        Ok(batching(
            &common.open(DEFAULT_MODEL, None)?,
            &grid,
            observer,
        )?)
    })
}

/// The first record says which kind of task a file is.
fn read_task(common: &Common, path: &Path, limit: usize) -> Result<Task> {
    let has_choices = common.records(path, 1, |json| Ok(json.get("choices").is_some()))?[0];
    if has_choices {
        let requests = common.records(path, limit, ScoreRequest::from_json)?;
        return Ok(Task::choice(&file_stem(path), requests));
    }
    let example = |json: &Json| Ok((bare_request(json)?, json.get("answer").map(Json::to_string)));
    Ok(Task::generation(
        &file_stem(path),
        common.records(path, limit, example)?,
    ))
}
