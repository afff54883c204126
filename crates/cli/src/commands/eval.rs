use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail};
use furcate_engine::{Example, Readout};
use furcate_report::Table;

use crate::failure::{at_line, explain_chain};
use crate::model::{ModelArgs, count, one_of};
use crate::quality;
use crate::questions::{PromptArgs, TableArgs};
use crate::terminal::{bar, note};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  furcate eval --questions examples/questions.json --column text examples/tickets.csv"
)]
pub struct Args {
    /// A table whose column Q holds the right answers to question Q; - is standard input.
    file: PathBuf,
    /// The readouts to compare [default: all].
    #[arg(long, value_name = "NAME,…", value_delimiter = ',', value_parser = one_of::<Readout>(Readout::NAMES))]
    readout: Vec<Readout>,
    /// Use only the first N rows.
    #[arg(long, value_name = "N", value_parser = count())]
    limit: Option<usize>,
    /// Write one JSON object a line, even to a terminal.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    prompts: PromptArgs,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: &Args) -> Result<()> {
    args.model.name()?;
    let (questions, mut prompts) =
        (args.table.read_questions()?, args.prompts.read(Readout::default())?);
    let fitted = prompts.fitted(&questions)?;
    let (examples, lines) = args.table.examples(&args.file, &questions, args.limit)?;
    let file = args.file.display();
    for (index, question) in questions.iter().enumerate() {
        if examples.iter().all(|example| example.labels[index].is_none()) {
            bail!("{file}: no row has both a text and a right answer to {}", question.id);
        }
    }
    let engine = args.model.open()?;
    let with_heads = prompts.equip(&engine)?;
    let all = Readout::NAMES.iter().flat_map(|name| name.parse());
    let readouts = if args.readout.is_empty() { all.collect() } else { args.readout.clone() };
    // `None` stands for the heads.
    let heads_arm = fitted.contains(&true).then_some(None);
    let arms = heads_arm.into_iter().chain(readouts.iter().copied().map(Some));

    let mut table =
        Table::new(["question", "readout"].into_iter().chain(quality::HEADER).chain(["rows/s"]));
    let (mut mistakes, mut failed, readable) =
        (String::new(), Vec::new(), !args.json && io::stdout().is_terminal());
    for arm in arms {
        let name = arm.map_or("head".to_owned(), |readout| readout.to_string());
        let asked = || (0..questions.len()).filter(|&index| arm.is_some() || fitted[index]);
        let own_questions = Vec::from_iter(asked().map(|index| questions[index].clone()));
        let own_examples = Vec::from_iter(examples.iter().map(|example| {
            Example::new(&example.text, asked().map(|index| example.labels[index]))
        }));
        prompts.options.readout = arm.unwrap_or(readouts[0]);
        let engine = if arm.is_some() { &engine } else { &with_heads };
        engine.clear_cache();
        let start = Instant::now();
        let qualities = prompts.decider(engine).and_then(|decider| {
            let template = "{msg} {wide_bar} {pos} of {len}, {eta} left";
            let bar = bar(Some(examples.len() as u64), template).with_message(name.clone());
            let progress = &mut |done| bar.set_position(done as u64);
            let measured = engine.measure(&decider, &own_questions, &own_examples, progress);
            measured.map_err(|error| at_line(error, &lines))
        });
        let rate = examples.len() as f64 / start.elapsed().as_secs_f64();
        let qualities = qualities.unwrap_or_else(|error| {
            note(format_args!("error: {name}: {file}, {}", explain_chain(&error)));
            failed.push(name.clone());
            Vec::new()
        });
        for (question, quality) in own_questions.iter().zip(qualities) {
            table.push(
                [question.id.clone(), name.clone()]
                    .into_iter()
                    .chain(quality::cells(&quality))
                    .chain([format!("{rate:.1}")]),
            );
            mistakes += &quality::mistakes(&format!("{}, {name}", question.id), &quality, question);
            if !readable {
                let mut line = quality::to_json(&quality, question);
                (line["readout"], line["rows_per_second"]) = (name.clone().into(), rate.into());
                writeln!(io::stdout(), "{line}")?;
            }
        }
    }
    if readable {
        write!(io::stdout(), "{table}\n{mistakes}")?;
    }
    if !failed.is_empty() {
        bail!("{} failed", failed.join(" and "));
    }
    Ok(())
}
