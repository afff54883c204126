//! `furcate cache`: shows or clears the prefix cache on disk.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, bail};
use furcate_engine::{clear_disk, disk_usage};
use furcate_report::Table;
use indicatif::DecimalBytes;

use crate::terminal::note;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  furcate cache --cache-dir states")]
pub struct Args {
    /// What to do.
    #[arg(value_enum, default_value_t = Action::Show)]
    action: Action,
    /// The folder.
    #[arg(long, value_name = "DIR", env = "FURCATE_CACHE_DIR")]
    cache_dir: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    /// Count the states of all models.
    Show,
    /// Delete them, and no other file.
    Clear,
}

pub fn run(args: &Args) -> Result<()> {
    let dir = &args.cache_dir;
    if !dir.is_dir() {
        bail!("{}: there is no such folder", dir.display());
    }
    match args.action {
        Action::Show => {
            let usage = disk_usage(dir)?;
            let mut table = Table::new(["states", "files", "size"]);
            let size = DecimalBytes(usage.bytes).to_string();
            table.push([usage.states.to_string(), usage.files.to_string(), size]);
            write!(io::stdout(), "{table}")?;
        }
        Action::Clear => {
            let size = DecimalBytes(clear_disk(dir)?.bytes);
            note(format_args!(
                "Deleted {size} of states from {}.",
                dir.display()
            ));
        }
    }
    Ok(())
}
