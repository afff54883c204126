use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail};
use furcate_core::Model;
use furcate_engine::{Example, Quality, Question, Readout};
use furcate_records::{check_new_file, write_whole};
use furcate_report::quality::{Measured, to_html};
use furcate_report::{Table, printable};

use crate::failure::{at_line, explain_chain};
use crate::model::{ModelArgs, count, one_of};
use crate::quality;
use crate::questions::{PromptArgs, TableArgs, share};
use crate::terminal::{bar, note};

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
    if let Some(page) = &args.html {
        let inputs = args.prompts.inputs().chain(args.table.questions.clone());
        check_new_file(page, &Vec::from_iter(inputs.chain([args.file.clone()])), args.force)?;
    }
    let (asked, mut prompts) =
        (args.table.read_questions_with_options()?, args.prompts.read(Readout::default())?);
    let fitted = prompts.fitted(&asked)?;
    let (examples, lines) = args.table.examples(&args.file, &asked, args.limit)?;
    let questions = Vec::from_iter(asked.iter().flat_map(Question::parts));
    let file = args.file.display();
    for (index, question) in questions.iter().enumerate() {
        if examples.iter().all(|example| example.labels[index].is_none()) {
            bail!("{file}: no row has both a text and a right answer to {}", question.id);
        }
    }
    let engine = args.model.open()?;
    let with_heads = prompts.equip(&engine)?;
    let plain = vec![Readout::Label, Readout::Likelihood, Readout::Verify];
    let readouts = match &args.readout[..] {
        [] if args.prompts.has_template() => plain,
        [] if engine.model().info().decision.is_some() => vec![Readout::Auto],
        [] => [plain, vec![Readout::Auto]].concat(),
        given => given.to_vec(),
    };
    // `None` stands for the heads.
    let heads_arm = fitted.contains(&true).then_some(None);
    let arms = heads_arm.into_iter().chain(readouts.iter().copied().map(Some));

    let (mut findings, mut failed) = (Findings::new(), Vec::new());
    let readable = !args.json && io::stdout().is_terminal();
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
            let line = findings.add(args, (question, &name), &quality, rate);
            if !readable {
                writeln!(io::stdout(), "{line}")?;
            }
        }
    }
    let Findings { table, by_share, remarks, drawn } = findings;
    if readable {
        write!(io::stdout(), "{table}\nAccuracy by the share answered:\n{by_share}\n{remarks}")?;
    }
    args.html.iter().try_for_each(|page| write_whole(page, to_html(&table, &drawn)))?;
    if !failed.is_empty() {
        bail!("{} failed", failed.join(" and "));
    }
    Ok(())
}

/// What is shown once all readouts have run.
struct Findings {
    table: Table,
    by_share: Table,
    remarks: String,
    drawn: Vec<Measured>,
}

impl Findings {
    fn new() -> Self {
        let names = || ["question", "readout"].into_iter();
        Self {
            table: Table::new(names().chain(quality::HEADER).chain(["rows/s"])),
            by_share: Table::new(names().chain(["20%", "40%", "60%", "80%", "100%"])),
            remarks: String::new(),
            drawn: Vec::new(),
        }
    }

    /// Returns the same as JSON.
    fn add(
        &mut self,
        args: &Args,
        (question, readout): (&Question, &str),
        quality: &Quality,
        rate: f64,
    ) -> serde_json::Value {
        let names = || [question.id.clone(), readout.to_owned()].into_iter();
        let (title, tenths) = (format!("{}, {readout}", question.id), quality::by_tenths(quality));
        self.table.push(names().chain(quality::cells(quality)).chain([format!("{rate:.1}")]));
        let fifths = tenths.iter().skip(1).step_by(2);
        self.by_share
            .push(names().chain(fifths.map(|(_, own)| format!("{:.0}%", 100.0 * own.accuracy))));
        self.drawn.push(quality::to_draw(quality, question, readout));

        let wanted = quality.coverage_for(args.accuracy);
        let given = args.prompts.min_probability.map(|own| quality.coverage_at(own));
        let missed = format!("no threshold reaches {:.0}%", 100.0 * args.accuracy);
        let texts = [wanted.as_ref().map_or(missed, quality::coverage_text)].into_iter();
        self.remarks += &quality::mistakes(&title, quality, question);
        for text in texts.chain(given.as_ref().map(quality::coverage_text)) {
            self.remarks += &printable(&format!("{title}: {text}\n"));
        }

        let mut line = quality::to_json(quality, question);
        (line["readout"], line["rows_per_second"]) = (readout.into(), rate.into());
        line["coverage"] = tenths.iter().map(|(_, own)| quality::coverage_json(own)).collect();
        line["for_accuracy"] = wanted.as_ref().map(quality::coverage_json).into();
        line["at_min_probability"] = given.as_ref().map(quality::coverage_json).into();
        line
    }
}
