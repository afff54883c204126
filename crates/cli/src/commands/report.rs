//! `furcate report`: shows, exports and compares the reports of benchmarks.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use furcate_records::{check_new_file, read_text, write_whole};
use furcate_report::{Document, Report, compare, to_csv, to_html, to_svg};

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
    Html(Export),
    /// Write the charts of reports as one SVG image.
    #[command(after_help = "Example:\n  furcate report svg bench-mtp.json --out mtp.svg")]
    Svg(Export),
    /// Write the figures of reports as one CSV table, unrounded and one a row.
    #[command(
        after_help = "Example:\n  furcate report csv before.json bench-native.json --out native.csv"
    )]
    Csv(Export),
    /// Compare two reports. The status is 1 if the code got slower, or lost parity.
    #[command(after_help = "Example:\n  furcate report compare before.json bench-native.json")]
    Compare {
        /// The earlier report.
        old: PathBuf,
        /// The later one.
        new: PathBuf,
        /// Times that differ by less than this count as the same.
        #[arg(long, value_name = "PERCENT", default_value_t = 5)]
        tolerance: u16,
        /// Print Markdown.
        #[arg(long)]
        markdown: bool,
    },
}

#[derive(clap::Args)]
pub struct Export {
    /// The reports.
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// The file to write [default: standard output].
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Overwrite the --out file.
    #[arg(long)]
    force: bool,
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
        Action::Html(export) => export.write("page", |reports| Ok(to_html(reports))),
        Action::Csv(export) => export.write("table", |reports| Ok(to_csv(reports))),
        Action::Svg(export) => export.write("image", |named| {
            let reports = Vec::from_iter(named.iter().map(|&(_, report)| report));
            to_svg(&reports)
                .context("there is nothing to chart: no report has the timings of a benchmark")
        }),
        Action::Compare {
            old,
            new,
            tolerance,
            markdown,
        } => print_comparison(old, new, *tolerance, *markdown),
    }
}

/// Each report with the name of its file.
type Named<'a> = [(&'a str, &'a dyn Report)];

impl Export {
    fn write(&self, what: &str, render: fn(&Named) -> Result<String>) -> Result<()> {
        if let Some(out) = &self.out {
            check_new_file(out, &self.files, self.force)?;
        }
        let mut documents = Vec::new();
        for file in &self.files {
            // A page is made to be shared, so it names no folders.
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            documents.push((name, read(file)?));
        }
        let named = documents.iter();
        let reports =
            Vec::from_iter(named.map(|(name, report)| (&name[..], report as &dyn Report)));
        let text = render(&reports)?;
        let Some(out) = &self.out else {
            return Ok(io::stdout().write_all(text.as_bytes())?);
        };
        write_whole(out, text)?;
        note(format_args!("The {what} is in {}.", out.display()));
        Ok(())
    }
}

fn print_comparison(old: &Path, new: &Path, tolerance_percent: u16, markdown: bool) -> Result<()> {
    let tolerance = f64::from(tolerance_percent) / 100.0;
    let Some(comparison) = compare(&read(old)?, &read(new)?, tolerance) else {
        bail!(
            "{} and {} have no timing in common; compare runs of one benchmark and grid",
            old.display(),
            new.display()
        );
    };
    let text = if markdown {
        comparison.to_markdown()
    } else {
        comparison.to_string()
    };
    // A closed pipe must not hide a regression from the exit status.
    let printed = io::stdout().write_all(text.as_bytes());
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
