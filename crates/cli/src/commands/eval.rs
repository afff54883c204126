//! `furcate eval`: compares readouts and answer heads on a labelled table.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use furcate_engine::Readout;
use furcate_records::{check_new_file, write_whole};
use furcate_report::quality::to_html;
use furcate_report::{Table, printable};
use furcate_tables::internal::coverage_by_percent;
use furcate_tables::{Evaluation, Finding, LabelledTable};

use crate::failure::explain;
use crate::flags::parsers::{count, one_of, share};
use crate::flags::{ModelArgs, PromptArgs, TableArgs};
use crate::quality;
use crate::terminal::{is_readable, note, step_bar};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  furcate eval --questions examples/questions.json --column text examples/tickets.csv"
)]
pub struct Args {
    /// A table whose column Q holds the right answers to question Q; - is standard input.
    file: PathBuf,
    /// The readouts to compare [default: all that suit the model].
    #[arg(long, value_name = "NAME,…", value_delimiter = ',', value_parser = one_of::<Readout>(Readout::NAMES))]
    readout: Vec<Readout>,
    /// Use only the first N rows.
    #[arg(long, value_name = "N", value_parser = count())]
    limit: Option<usize>,
    /// Write one JSON object a line, even to a terminal.
    #[arg(long)]
    json: bool,
    /// Find the --min-probability that reaches this accuracy.
    #[arg(long, value_name = "SHARE", default_value_t = 0.9, value_parser = share)]
    accuracy: f64,
    /// Draw the confusions, the calibration, and accuracy against the share answered.
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Overwrite that file.
    #[arg(long, requires = "html")]
    force: bool,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    prompts: PromptArgs,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: &Args) -> Result<()> {
    args.model.name()?;
    let settings = args.prompts.settings(None);
    if let Some(page) = &args.html {
        let mut inputs = settings.files();
        inputs.extend(args.table.questions.clone());
        inputs.push(args.file.clone());
        check_new_file(page, &inputs, args.force)?;
    }
    let questions = args.table.read_questions_with_options()?;
    let prompts = settings.read()?;
    prompts.check_heads(&questions)?;
    let table = LabelledTable::read(&args.file, &questions, &args.table.options(), args.limit)?;
    let file = args.file.display();
    let evaluation = Evaluation::new(table, prompts).context(file.to_string())?;
    let engine = args.model.open(|_| {})?;

    let mut findings = Vec::new();
    let mut failed = Vec::new();
    for contender in evaluation.contenders(&engine, &args.readout)? {
        let bar = step_bar(&contender.name, evaluation.row_count());
        let measured = evaluation.measure(&contender, &mut |done| bar.set_position(done as u64));
        bar.finish_and_clear();
        if let Err(error) = &measured {
            note(format!(
                "error: {}: {file}, {}",
                contender.name,
                explain(error)
            ));
            failed.push(contender.name);
        }
        for finding in measured.unwrap_or_default() {
            if !is_readable(args.json) {
                let line = finding.to_json(args.accuracy, settings.min_probability);
                writeln!(io::stdout(), "{line}")?;
            }
            findings.push(finding);
        }
    }

    let overview = overview(&findings);
    if is_readable(args.json) {
        let mut out = io::stdout();
        writeln!(out, "{overview}\nAccuracy by the share answered:")?;
        writeln!(out, "{}", accuracy_by_share(&findings))?;
        for finding in &findings {
            write!(out, "{}", remarks(args, finding))?;
        }
    }
    if let Some(page) = &args.html {
        let charts = Vec::from_iter(findings.iter().map(quality::chart_data));
        write_whole(page, to_html(&overview, &charts))?;
    }
    if !failed.is_empty() {
        bail!("{} failed", failed.join(" and "));
    }
    Ok(())
}

fn overview(findings: &[Finding]) -> Table {
    let header = [&["question", "readout"][..], &quality::HEADER, &["rows/s"]];
    let mut table = Table::new(header.concat());
    for finding in findings {
        let mut row = vec![finding.question.id.clone(), finding.readout.clone()];
        row.extend(quality::cells(&finding.quality));
        row.push(format!("{:.1}", finding.rows_per_second));
        table.push(row);
    }
    table
}

fn accuracy_by_share(findings: &[Finding]) -> Table {
    let mut table = Table::new(["question", "readout", "20%", "40%", "60%", "80%", "100%"]);
    for finding in findings {
        let mut row = vec![finding.question.id.clone(), finding.readout.clone()];
        for (_, coverage) in coverage_by_percent(&finding.quality, (20..=100).step_by(20)) {
            row.push(format!("{:.0}%", 100.0 * coverage.accuracy));
        }
        table.push(row);
    }
    table
}

/// The commonest mistakes, the threshold that reaches --accuracy, and what the given one leaves.
fn remarks(args: &Args, finding: &Finding) -> String {
    let title = format!("{}, {}", finding.question.id, finding.readout);
    let mut thresholds = vec![match finding.quality.coverage_for(args.accuracy) {
        Some(coverage) => quality::threshold_text(&coverage),
        None => format!("no threshold reaches {:.0}%", 100.0 * args.accuracy),
    }];
    if let Some(given) = args.prompts.min_probability {
        thresholds.push(quality::threshold_text(&finding.quality.coverage_at(given)));
    }
    let mut lines = quality::mistakes(&title, &finding.quality, &finding.question);
    for threshold in thresholds {
        lines += &printable(&format!("{title}: {threshold}\n"));
    }
    lines
}
