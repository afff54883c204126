use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use furcate_engine::{Example, FitProgress, Question, check_examples};
use furcate_records::{check_new_file, write_whole};
use furcate_report::Table;

use crate::model::{ModelArgs, count};
use crate::quality;
use crate::questions::{self, TableArgs};
use crate::terminal::{bar, note};

pub const EXAMPLE: &str = "Example:\n  furcate fit answers --questions examples/questions.json \
    examples/tickets.csv --out heads.safetensors";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// Tables whose column Q holds the right answers to question Q; - is standard input. Where
    /// they have the same text, the last one's answers count.
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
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
    check_new_file(
        &args.out,
        &Vec::from_iter(
            args.files
                .iter()
                .cloned()
                .chain(args.table.questions.clone()),
        ),
        args.force,
    )?;
    let asked = args.table.read_questions_with_options()?;
    let questions = Vec::from_iter(asked.iter().flat_map(Question::parts));
    let place =
        || Vec::from_iter(args.files.iter().map(|own| own.display().to_string())).join(", ");
    let mut examples: Vec<Example> = Vec::new();
    for file in &args.files {
        let (later, _) = questions::examples(args.table.labelled_rows(file, &asked, args.limit)?);
        let corrected: HashMap<_, _> = later.iter().map(|own| (&own.text, &own.labels)).collect();
        examples.retain_mut(|example| {
            let corrections = corrected.get(&example.text).into_iter().copied().flatten();
            for (label, _) in example
                .labels
                .iter_mut()
                .zip(corrections)
                .filter(|(_, own)| own.is_some())
            {
                *label = None;
            }
            example.labels.iter().any(Option::is_some)
        });
        examples.extend(later);
    }
    check_examples(&questions, &examples).with_context(place)?;
    let engine = args.model.open()?;

    let progress = bar(
        Some(examples.len() as u64),
        "{msg} {wide_bar} {pos} of {len}, {eta} left",
    )
    .with_message("reading");
    let fitted = engine.fit_heads(&questions, &examples, &mut |step| match step {
        FitProgress::Read(count) if count == examples.len() => {
            progress.set_message("solving");
            progress.set_length(questions.len() as u64);
            progress.reset();
        }
        FitProgress::Read(count) | FitProgress::Solved(count) => {
            progress.set_position(count as u64)
        }
        _ => {}
    });
    drop(progress);
    let fitted = fitted.with_context(place)?;
    write_whole(&args.out, fitted.heads.to_bytes())?;

    let mut table = Table::new(
        ["question", "examples", "layer", "pooling"]
            .into_iter()
            .chain(quality::HEADER),
    );
    let (mut mistakes, mut lines) = (String::new(), String::new());
    for (question, report) in questions.iter().zip(&fitted.reports) {
        let chosen = [
            question.id.clone(),
            report.examples.to_string(),
            report.layer.to_string(),
            report.pooling.to_string(),
        ];
        table.push(chosen.into_iter().chain(quality::cells(&report.held_out)));
        mistakes += &quality::mistakes(&question.id, &report.held_out, question);
        lines += &format!("{}\n", quality::fit_json(report, question));
    }
    let readable = !args.json && io::stdout().is_terminal();
    io::stdout().write_all(
        if readable {
            format!("{table}\n{mistakes}")
        } else {
            lines
        }
        .as_bytes(),
    )?;
    note(format_args!(
        "The figures are for rows that were held out. The heads in {} learned from all.",
        args.out.display()
    ));
    Ok(())
}
