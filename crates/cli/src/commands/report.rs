//! `furcate report`: shows, charts and compares the reports of benchmarks.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use furcate_records::{check_new_file, read_text, write_whole};
use furcate_report::{Document, Report, compare, to_html};

use crate::terminal::note;

pub const EXAMPLE: &str = "Example:\n  furcate report show bench-native.json";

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
    match action {
        Action::Show {
            file,
            markdown,
            snapshot,
        } => {
            let report = read(file)?;
            let text = match (markdown, snapshot) {
                (true, _) => report.to_markdown(),
                (_, true) => report.to_snapshot(),
                _ => report.to_text(),
            };
            Ok(io::stdout().write_all(text.as_bytes())?)
        }
        Action::Html { files, out, force } => {
            check_new_file(out, files, *force)?;
            write_page(files, out)
        }
        Action::Compare {
            old,
            new,
            tolerance,
        } => print_comparison(old, new, *tolerance),
    }
}

fn write_page(files: &[PathBuf], page: &Path) -> Result<()> {
    let mut documents = Vec::new();
    for file in files {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        documents.push((name, read(file)?));
    }
    let named = documents.iter();
    let reports = Vec::from_iter(named.map(|(name, report)| (&name[..], report as &dyn Report)));
    write_whole(page, to_html(&reports))?;
    note(format_args!("The page is in {}.", page.display()));
    Ok(())
}

fn print_comparison(old: &Path, new: &Path, tolerance_percent: u16) -> Result<()> {
    let tolerance = f64::from(tolerance_percent) / 100.0;
    let Some(comparison) = compare(&read(old)?, &read(new)?, tolerance) else {
        bail!(
            "{} and {} have no timing in common; compare runs of one benchmark and grid",
            old.display(),
            new.display()
        );
    };
    // A closed pipe must not hide a regression from the exit status.
    let printed = write!(io::stdout(), "{comparison}");
    if !comparison.lost_parity.is_empty() {
        bail!("{} lost parity", new.display());
    }
    if comparison.is_regression() {
        bail!("{} is slower", new.display());
    }
    Ok(printed?)
}

fn read(path: &Path) -> Result<Document> {
    Document::parse(&read_text(path)?).with_context(|| path.display().to_string())
}
