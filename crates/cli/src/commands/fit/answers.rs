//! `furcate fit answers`: fits a linear head for each question on labelled tables.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use furcate_engine::{Engine, FitProgress, FitReport, Fitted, Lead, Quality};
use furcate_records::{check_new_file, write_whole};
use furcate_report::printable;
use furcate_tables::internal::fit_json;
use furcate_tables::{Baseline, LabelledTable};

use crate::failure::explain;
use crate::flags::parsers::count;
use crate::flags::{LabelArgs, ModelArgs, TableArgs};
use crate::next_command::{NEW_ROWS, NextCommand};
use crate::quality::{DEFAULT_ACCURACY, tables, verdicts};
use crate::terminal::{is_readable, note, step_bar};

pub const EXAMPLE: &str = "Examples:\n  furcate fit answers examples/tickets.csv \
    --ask 'Which team should handle this?' --labels team --out heads.safetensors\n  \
    furcate fit answers --questions examples/questions.json examples/tickets.csv --out heads.safetensors";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// Tables whose column Q holds the right answers to question Q; - is standard input. Where
    /// they have the same text, the last one's answers count.
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    labels: LabelArgs,
    /// Earlier heads, whose questions are fitted again, instead of --questions.
    #[arg(long, value_name = "FILE", conflicts_with_all = ["ask", "questions"])]
    heads: Option<PathBuf>,
    /// The file of the heads.
    #[arg(long, value_name = "HEADS")]
    out: PathBuf,
    /// Overwrite that file.
    #[arg(long)]
    force: bool,
    /// Use only the first N rows of each.
    #[arg(long, value_name = "N", value_parser = count())]
    limit: Option<usize>,
    /// Write one JSON object a line, even to a terminal.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: &Args) -> Result<()> {
    args.model.name()?;
    let inputs = [&args.files[..], args.table.questions.as_slice()].concat();
    check_new_file(&args.out, &inputs, args.force)?;
    let heads = args.heads.as_deref();
    let mut table = args
        .labels
        .read(&args.files, &args.table, heads, args.limit)?;
    table.leave_out_unfittable_extractions(note);
    let names = Vec::from_iter(args.files.iter().map(|file| file.display().to_string()));
    table.check_for_fit().context(names.join(", "))?;
    let engine = args.model.open(|_| {})?;

    let Fitted { heads, reports, .. } = fit(&table, &engine).context(names.join(", "))?;
    write_whole(&args.out, heads.to_bytes())?;
    let before = quality_before(&table, &engine, &reports);

    if is_readable(args.json) {
        write!(io::stdout(), "{}", readable(&table, &reports, &before))?;
    } else {
        for (index, (question, report)) in table.questions().iter().zip(&reports).enumerate() {
            writeln!(
                io::stdout(),
                "{}",
                fit_json(report, question, before.get(index))
            )?;
        }
    }
    note(format_args!(
        "The figures are for rows that were held out. The heads in {} learned from all.",
        args.out.display()
    ));
    advise(args, &table, &reports, &before);
    Ok(())
}

fn fit(table: &LabelledTable, engine: &Engine) -> furcate_core::Result<Fitted> {
    let bar = step_bar("reading", table.examples().len());
    table.fit_heads(engine, &mut |progress| match progress {
        FitProgress::Read(done) if done == table.examples().len() => {
            bar.set_message("solving");
            bar.set_length(table.questions().len() as u64);
            bar.reset();
        }
        FitProgress::Read(done) | FitProgress::Solved(done) => bar.set_position(done as u64),
        _ => {}
    })
}

/// A head can answer what no readout can, such as a very long list of options. There is then
/// nothing to compare with, and the fit still counts.
fn quality_before(table: &LabelledTable, engine: &Engine, reports: &[FitReport]) -> Vec<Quality> {
    let bar = step_bar("without heads", 0);
    let measured = table.quality_without_heads(engine, reports, &mut |done, total| {
        bar.set_length(total as u64);
        bar.set_position(done as u64);
    });
    bar.finish_and_clear();
    measured.unwrap_or_else(|error| {
        let cause = explain(&error);
        note(format_args!(
            "warning: the accuracy without heads is unknown: {cause}"
        ));
        Vec::new()
    })
}

fn readable(table: &LabelledTable, reports: &[FitReport], before: &[Quality]) -> String {
    let overview = tables::fitted(table.questions(), reports, before);
    let mut text = format!("{overview}{}\n\n", tables::GUESSING);
    for (question, report) in table.questions().iter().zip(reports) {
        let names = Vec::from_iter(question.options.iter().map(|option| option.name.as_str()));
        let by_option = tables::by_option(&report.held_out, &names);
        text += &printable(&format!("{}\n{by_option}\n", question.id));
    }
    text
}

/// Says how good each head is, and prints the command that uses them.
fn advise(args: &Args, table: &LabelledTable, reports: &[FitReport], before: &[Quality]) {
    let mut thresholds = Vec::new();
    let mut falls_short = false;
    for (index, (question, report)) in table.questions().iter().zip(reports).enumerate() {
        let id = &question.id;
        let after = &report.held_out;
        let baseline = Baseline::of(after, question);
        note(verdicts::against_guessing(id, after, &baseline));
        if let Some(before) = before.get(index) {
            note(verdicts::before_and_after(id, before, after));
        }
        falls_short |= baseline.lead != Lead::Clear || after.accuracy() < DEFAULT_ACCURACY;
        // That a value is present says nothing on whether the extracted one is right.
        if baseline.lead != Lead::None
            && let Some(asked_id) = table.answered_by_head(index)
        {
            let supported = after.supported_coverage(DEFAULT_ACCURACY);
            note(verdicts::threshold(id, after, supported, DEFAULT_ACCURACY));
            thresholds.extend(supported.map(|coverage| (asked_id, coverage)));
        }
    }
    let mut command = NextCommand::new(["decide", NEW_ROWS]);
    command.flag("heads", args.out.display());
    args.table.columns.repeat_layout(&mut command);
    args.model.repeat(&mut command);
    command.thresholds_and_outputs(thresholds);
    note(format_args!("Next, answer your new rows:\n  {command}"));
    if falls_short {
        note(verdicts::MORE_LABELS);
    }
}
