//! `furcate fit answers`: fits a linear head for each question on labelled tables.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use furcate_engine::{FitProgress, FitReport, Question};
use furcate_records::{check_new_file, write_whole};
use furcate_report::Table;
use furcate_tables::LabelledTable;
use furcate_tables::internal::fit_json;

use crate::flags::parsers::count;
use crate::flags::{ModelArgs, TableArgs};
use crate::quality;
use crate::terminal::{is_readable, note, step_bar};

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
    let inputs = [&args.files[..], args.table.questions.as_slice()].concat();
    check_new_file(&args.out, &inputs, args.force)?;
    let questions = args.table.read_questions_with_options()?;
    let read = |file| LabelledTable::read(file, &questions, &args.table.options(), args.limit);
    let mut table = read(&args.files[0])?;
    for file in &args.files[1..] {
        table.append(read(file)?);
    }
    let names = Vec::from_iter(args.files.iter().map(|file| file.display().to_string()));
    table.check_for_fit().context(names.join(", "))?;
    let engine = args.model.open(|_| {})?;

    let bar = step_bar("reading", table.examples().len());
    let fitted = table.fit_heads(&engine, &mut |progress| match progress {
        FitProgress::Read(done) if done == table.examples().len() => {
            bar.set_message("solving");
            bar.set_length(table.questions().len() as u64);
            bar.reset();
        }
        FitProgress::Read(done) | FitProgress::Solved(done) => bar.set_position(done as u64),
        _ => {}
    });
    bar.finish_and_clear();
    let fitted = fitted.context(names.join(", "))?;
    write_whole(&args.out, fitted.heads.to_bytes())?;

    if is_readable(args.json) {
        write!(
            io::stdout(),
            "{}",
            readable(table.questions(), &fitted.reports)
        )?;
    } else {
        for (question, report) in table.questions().iter().zip(&fitted.reports) {
            writeln!(io::stdout(), "{}", fit_json(report, question))?;
        }
    }
    note(format_args!(
        "The figures are for rows that were held out. The heads in {} learned from all.",
        args.out.display()
    ));
    Ok(())
}

fn readable(questions: &[Question], reports: &[FitReport]) -> String {
    let header = [
        ["question", "examples", "layer", "pooling"],
        quality::HEADER,
    ];
    let mut table = Table::new(header.concat());
    let mut mistakes = String::new();
    for (question, report) in questions.iter().zip(reports) {
        let picked = [
            question.id.clone(),
            report.examples.to_string(),
            report.layer.to_string(),
            report.pooling.to_string(),
        ];
        table.push([picked, quality::cells(&report.held_out)].concat());
        mistakes += &quality::mistakes(&question.id, &report.held_out, question);
    }
    format!("{table}\n{mistakes}")
}
