//! `furcate eval`: measures readouts and answer heads on a labelled table.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use furcate_core::ErrorDetail;
use furcate_engine::{Lead, Readout};
use furcate_records::{check_new_file, write_whole};
use furcate_report::printable;
use furcate_tables::internal::choose;
use furcate_tables::{Evaluation, Finding, LabelledTable};

use crate::failure::explain;
use crate::flags::parsers::{count, one_of, share};
use crate::flags::questions::{ASKED_ID, ask_in_decide};
use crate::flags::{LabelArgs, ModelArgs, PromptArgs, TableArgs};
use crate::next_command::{NEW_ROWS, NextCommand};
use crate::quality::page::{self, Subject};
use crate::quality::{DEFAULT_ACCURACY, tables, verdicts};
use crate::terminal::{is_readable, note, step_bar};

/// The wrong rows that a terminal gets for each question, and the characters of their texts.
const WRONG_ROWS: usize = 5;
const TEXT_WIDTH: usize = 60;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  furcate eval examples/tickets.csv --ask 'Which team should handle this?' --labels team\n  \
        furcate eval --questions examples/questions.json --column text examples/tickets.csv"
)]
pub struct Args {
    /// A table whose column Q holds the right answers to question Q; - is standard input.
    file: PathBuf,
    #[command(flatten)]
    labels: LabelArgs,
    /// The readouts to compare [default: all that suit the model].
    #[arg(long, value_name = "NAME,…", value_delimiter = ',', value_parser = one_of::<Readout>(Readout::NAMES))]
    readout: Vec<Readout>,
    /// Use only the first N rows.
    #[arg(long, value_name = "N", value_parser = count())]
    limit: Option<usize>,
    /// Write one JSON object a line, even to a terminal.
    #[arg(long)]
    json: bool,
    /// The accuracy to aim at, and to find a --min-probability for.
    #[arg(long, value_name = "SHARE", default_value_t = DEFAULT_ACCURACY, value_parser = share)]
    accuracy: f64,
    /// Write a page with charts, the confusion matrices and example rows.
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
        check_new_file(page, &inputs, args.force).map_err(|error| match error.detail() {
            Some(ErrorDetail::Settings(["output"])) => {
                error.with_detail(ErrorDetail::Settings(&["html"]))
            }
            _ => error,
        })?;
    }
    let prompts = settings.read()?;
    let files = std::slice::from_ref(&args.file);
    let heads = settings.heads.as_deref();
    let table = args.labels.read(files, &args.table, heads, args.limit)?;
    args.prompts.wording.check_ids(table.asked())?;
    prompts.check_questions(table.asked())?;
    let file = args.file.display();
    let evaluation = Evaluation::new(table, prompts).context(file.to_string())?;
    if let Some(remark) = evaluation.remark_on_repeats() {
        note(remark);
    }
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
                let line = finding.to_json(args.accuracy);
                writeln!(io::stdout(), "{line}")?;
            }
            findings.push(finding);
        }
    }

    let chosen = choose(&findings);
    if is_readable(args.json) && !findings.is_empty() {
        write!(io::stdout(), "{}", readable(&findings, &chosen))?;
    }
    if let Some(path) = &args.html {
        let subject = Subject {
            checkpoint: engine.checkpoint(),
            prompts: &settings,
            data: &args.file,
            row_count: evaluation.row_count(),
        };
        write_whole(path, page::to_html(&subject, &findings, args.accuracy))?;
    }
    for finding in &chosen {
        verdicts::of_finding(finding, args.accuracy)
            .iter()
            .for_each(note);
    }
    if !chosen.is_empty() {
        note(next_step(args, evaluation.table(), &chosen));
    }
    if !failed.is_empty() {
        bail!("{} failed", failed.join(" and "));
    }
    Ok(())
}

/// The figures of all findings, and the options and the wrong rows of the `chosen` ones.
fn readable(findings: &[Finding], chosen: &[&Finding]) -> String {
    let mut text = format!("{}{}\n\n", tables::overview(findings), tables::GUESSING);
    text += "Accuracy of the surest answers, by their share:\n";
    text += &format!("{}\n", tables::accuracy_by_share(findings));
    for finding in chosen {
        text += &printable(&format!("{} ({})\n", finding.question.id, finding.readout));
        text += &tables::breakdown(finding).to_string();
        let wrong = finding.wrong_rows();
        let shown = &wrong[..wrong.len().min(WRONG_ROWS)];
        if !shown.is_empty() {
            text += &format!("{}:\n", tables::wrong_rows_title(shown.len(), wrong.len()));
            text += &tables::rows(finding, shown, TEXT_WIDTH).to_string();
        }
        text += "\n";
    }
    text
}

/// Heads are next for answers that fall short, and otherwise the new rows are.
fn next_step(args: &Args, table: &LabelledTable, chosen: &[&Finding]) -> String {
    let falls_short = |finding: &Finding| {
        finding.baseline().lead != Lead::Clear || finding.quality.accuracy() < args.accuracy
    };
    let mut short = chosen.iter().filter(|finding| falls_short(finding));
    let needs_more_labels = short.clone().any(|finding| finding.is_by_head());
    let needs_heads = short.any(|finding| !finding.is_by_head());
    if !needs_heads && let Some(decide) = decide_command(args, table, chosen) {
        let mut text = format!("Next, answer your new rows:\n  {decide}");
        if needs_more_labels {
            text = format!("{text}\n{}", verdicts::MORE_LABELS);
        }
        return text;
    }
    let mut fittable = table.clone();
    fittable.leave_out_unfittable_extractions(|_| {});
    let fit = fit_command(args);
    match fittable.check_for_fit() {
        Ok(()) => format!("Next, fit answer heads on these labels:\n  {fit}"),
        Err(error) => format!("Next, label more rows ({error}). Then fit answer heads:\n  {fit}"),
    }
}

fn fit_command(args: &Args) -> NextCommand {
    let mut command = NextCommand::new(["fit", "answers", &args.file.to_string_lossy()]);
    args.labels.repeat(&mut command);
    command.optional_path("questions", args.table.questions.as_deref());
    if !args.labels.asks() && args.table.questions.is_none() {
        command.optional_path("heads", args.prompts.heads.as_deref());
    }
    args.table.columns.repeat_layout(&mut command);
    args.model.repeat(&mut command);
    command.new_file("out", "heads", "safetensors");
    command
}

/// `None` if flags cannot give the question.
fn decide_command(args: &Args, table: &LabelledTable, chosen: &[&Finding]) -> Option<NextCommand> {
    let mut command = NextCommand::new(["decide", NEW_ROWS]);
    command.optional_path("questions", args.table.questions.as_deref());
    // Heads give the question under its own id, which --ask would change.
    let asks = args.labels.asks() && args.prompts.heads.is_none();
    if asks {
        ask_in_decide(&table.asked()[0], &mut command)?;
    }
    let by_readout = chosen.iter().find(|finding| !finding.is_by_head());
    let readout = by_readout.map(|finding| &finding.readout);
    command.optional(
        "readout",
        readout.filter(|name| **name != Readout::Auto.to_string()),
    );
    args.prompts.repeat(&mut command);
    args.table.columns.repeat_layout(&mut command);
    args.model.repeat(&mut command);
    command.thresholds_and_outputs(chosen.iter().filter_map(|finding| {
        let id = if asks { ASKED_ID } else { &finding.asked_id };
        Some((id, finding.threshold_for(args.accuracy)?))
    }));
    Some(command)
}
