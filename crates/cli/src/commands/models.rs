//! `furcate models`: lists the downloaded models.

use std::io::{self, Write};

use anyhow::Result;
use furcate_engine::cached_models;
use furcate_report::Table;
use indicatif::DecimalBytes;

use crate::terminal::note;

pub fn run() -> Result<()> {
    let models = cached_models()?;
    if models.is_empty() {
        note("No model is cached yet. Any command fetches one, as with --model Qwen/Qwen3-0.6B.");
        return Ok(());
    }
    let mut table = Table::new(["model", "size", "runs"]);
    for model in models {
        let runs = match &model.refusal {
            // A message's remedy follows its cause after a semicolon, and is too long for a cell.
            Some(error) => format!("no: {}", error.message().split("; ").next().unwrap_or("")),
            None => "yes".to_owned(),
        };
        table.push([model.name, DecimalBytes(model.bytes).to_string(), runs]);
    }
    Ok(write!(io::stdout(), "{table}")?)
}
