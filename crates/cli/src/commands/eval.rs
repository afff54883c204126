use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use furcate_engine::{Engine, Example, Quality, Question, Readout, Strategy};
use furcate_report::Table;

use crate::model::{ModelArgs, count, one_of};
use crate::quality;
use crate::questions::{BATCH_ROWS, PromptArgs, Prompts, TableArgs};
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
    let (fitted, examples) =
        (prompts.fitted(&questions)?, args.table.examples(&args.file, &questions, args.limit)?);
    if let Some(index) = (0..questions.len())
        .find(|&index| examples.iter().all(|(_, example)| example.labels[index].is_none()))
    {
        bail!(
            "{}: no row has both a text and a right answer to {}",
            args.file.display(),
            questions[index].id
        );
    }
    let engine = args.model.open()?;
    let with_heads = prompts.equip(&engine)?;
    let all = Readout::NAMES.iter().flat_map(|name| name.parse());
    let readouts = if args.readout.is_empty() { all.collect() } else { args.readout.clone() };
    let arms = fitted
        .contains(&true)
        .then_some(None)
        .into_iter()
        .chain(readouts.iter().copied().map(Some));

    let mut table =
        Table::new(["question", "readout"].into_iter().chain(quality::HEADER).chain(["rows/s"]));
    let (mut mistakes, mut failed, readable) =
        (String::new(), Vec::new(), !args.json && io::stdout().is_terminal());
    for arm in arms {
        let name = arm.map_or("head".to_owned(), |readout| readout.to_string());
        let asked =
            Vec::from_iter((0..questions.len()).filter(|&index| arm.is_some() || fitted[index]));
        prompts.options.readout = arm.unwrap_or(readouts[0]);
        engine.clear_cache();
        let start = Instant::now();
        let qualities = measure(
            if arm.is_some() { &engine } else { &with_heads },
            &prompts,
            &name,
            (&questions, &asked),
            &examples,
        );
        let rate = examples.len() as f64 / start.elapsed().as_secs_f64();
        let qualities = qualities.unwrap_or_else(|error| {
            note(format_args!("error: {name}: {}, {error:#}", args.file.display()));
            failed.push(name.clone());
            Vec::new()
        });
        for (question, quality) in asked.iter().map(|&index| &questions[index]).zip(qualities) {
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

/// The quality of the answers to each of the questions that are asked.
fn measure(
    engine: &Engine,
    prompts: &Prompts,
    name: &str,
    (questions, asked): (&[Question], &[usize]),
    examples: &[(usize, Example)],
) -> Result<Vec<Quality>> {
    let (decider, questions) = (
        prompts.decider(engine)?,
        Vec::from_iter(asked.iter().map(|&index| questions[index].clone())),
    );
    let progress = bar(Some(examples.len() as u64), "{msg} {wide_bar} {pos} of {len}, {eta} left")
        .with_message(name.to_owned());
    let mut qualities = vec![Quality::default(); asked.len()];
    for batch in examples.chunks(BATCH_ROWS) {
        let texts = Vec::from_iter(batch.iter().map(|(_, example)| &example.text[..]));
        let (answers, _) = prompts.answer((engine, &decider), &texts, &questions, Strategy::Shared);
        for ((line, example), answers) in batch.iter().zip(answers) {
            let answers = answers.with_context(|| format!("line {line}"))?;
            for ((quality, answer), &index) in qualities.iter_mut().zip(answers).zip(asked) {
                example.labels[index].into_iter().for_each(|label| quality.add(&answer, label));
            }
        }
        progress.inc(batch.len() as u64);
    }
    Ok(qualities)
}
