//! `furcate models`: lists and deletes the downloaded models.

use std::io::{self, Write};

use anyhow::Result;
use furcate_engine::{cached_models, remove_cached_model};
use furcate_report::Table;
use indicatif::DecimalBytes;

use crate::terminal::note;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  furcate models\n  furcate models rm Qwen3-0.6B")]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List them, as without a command.
    #[command(alias = "ls", after_help = "Example:\n  furcate models list")]
    List,
    /// Delete downloaded models. Python's huggingface_hub shares them, and loses them too.
    #[command(after_help = "Example:\n  furcate models rm Qwen3-0.6B")]
    Rm {
        /// A name from the list, or its last part.
        #[arg(required = true, value_name = "MODEL")]
        names: Vec<String>,
    },
}

pub fn run(args: &Args) -> Result<()> {
    let Some(Action::Rm { names }) = &args.action else {
        return list();
    };
    for name in names {
        let (name, bytes) = remove_cached_model(name)?;
        note(format_args!("deleted {name} ({})", DecimalBytes(bytes)));
    }
    Ok(())
}

fn list() -> Result<()> {
    let models = cached_models()?;
    if models.is_empty() {
        note(
            "No model is cached yet. Any command fetches one, and so does: furcate pull Qwen/Qwen3-0.6B",
        );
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
