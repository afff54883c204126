use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use furcate_records::{check_new_file, read_text, write_whole};
use furcate_report::{Document, Report, compare, to_html};

use crate::terminal::note;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Print a report's tables.
    #[command(after_help = "Example:\n  furcate report show bench-native.json --markdown")]
    Show {
        /// A report; - is standard input.
        file: PathBuf,
        /// Print Markdown.
        #[arg(long)]
        markdown: bool,
        /// Print its JSON without what changes from run to run.
        #[arg(long, conflicts_with = "markdown")]
        snapshot: bool,
    },
    /// Write one self-contained page with the charts and tables of reports.
    #[command(
        after_help = "Example:\n  furcate report html bench-native.json bench-mtp.json --out reports.html"
    )]
    Html {
        /// The reports.
        #[arg(required = true)]
        files: Vec<PathBuf>,
        /// The page.
        #[arg(long, value_name = "PAGE")]
        out: PathBuf,
        /// Overwrite the page.
        #[arg(long)]
        force: bool,
    },
    /// Compare two reports. The status is 1 if the new one is slower, or lost parity.
    #[command(after_help = "Example:\n  furcate report compare before.json bench-native.json")]
    Compare {
        /// The earlier report.
        old: PathBuf,
        /// The later one.
        new: PathBuf,
        /// Times that differ by less than this count as the same.
        #[arg(long, value_name = "PERCENT", default_value_t = 5)]
        tolerance: u16,
    },
}

pub fn run(action: &Action) -> Result<()> {
    let print = |text: String| io::stdout().write_all(text.as_bytes());
    match action {
        Action::Show {
            file,
            markdown: true,
            ..
        } => print(read(file)?.to_markdown())?,
        Action::Show {
            file,
            snapshot: true,
            ..
        } => print(read(file)?.to_snapshot())?,
        Action::Show { file, .. } => print(read(file)?.to_text())?,
        Action::Html { files, out, force } => {
            check_new_file(out, files, *force)?;
            let named = files.iter().map(|file| {
                Ok((
                    file.file_name().unwrap_or_default().to_string_lossy(),
                    read(file)?,
                ))
            });
            let named = named.collect::<Result<Vec<_>>>()?;
            let reports: Vec<_> = named
                .iter()
                .map(|(name, report)| (&name[..], report as &dyn Report))
                .collect();
            write_whole(out, to_html(&reports))?;
            note(format_args!("The page is in {}.", out.display()));
        }
        Action::Compare {
            old,
            new,
            tolerance,
        } => {
            let tolerance = f64::from(*tolerance) / 100.0;
            let Some(comparison) = compare(&read(old)?, &read(new)?, tolerance) else {
                let (old, new) = (old.display(), new.display());
                let remedy = "compare runs of one benchmark and grid";
                bail!("{old} and {new} have no timing in common; {remedy}");
            };
            let printed = print(comparison.to_string());
            if comparison.is_regression() {
                bail!(
                    "{} {}",
                    new.display(),
                    if comparison.lost_parity.is_empty() {
                        "is slower"
                    } else {
                        "lost parity"
                    }
                );
            }
            printed?;
        }
    }
    Ok(())
}

fn read(path: &Path) -> Result<Document> {
    Document::parse(&read_text(path)?).with_context(|| path.display().to_string())
}
