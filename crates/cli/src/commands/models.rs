use std::io::{self, Write};

use anyhow::Result;
use furcate_engine::cached_models;
use furcate_report::Table;
use indicatif::DecimalBytes;

use crate::terminal::note;

pub fn run() -> Result<()> {
    let (models, mut table) = (cached_models()?, Table::new(["model", "size", "runs"]));
    if models.is_empty() {
        note("No model is cached yet. Any command fetches one, as with --model Qwen/Qwen3-0.6B.");
        return Ok(());
    }
    for model in models {
        let runs = model.refusal.map_or("yes".to_owned(), |error| {
            format!(
                "no: {}",
                error.message().split("; ").next().unwrap_or_default()
            )
        });
        table.push([model.name, DecimalBytes(model.bytes).to_string(), runs]);
    }
    Ok(write!(io::stdout(), "{table}")?)
}
