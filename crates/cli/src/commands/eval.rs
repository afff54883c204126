use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use furcate_engine::Readout;
use furcate_records::{check_new_file, write_whole};
use furcate_report::quality::{Measured, to_html};
use furcate_report::{Table, printable};

use crate::comparison::{Comparison, Finding};
use crate::failure::explain_chain;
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
        check_new_file(
            page,
            &Vec::from_iter(inputs.chain([args.file.clone()])),
            args.force,
        )?;
    }
    let (asked, prompts) = (
        args.table.read_questions_with_options()?,
        args.prompts.read(Readout::default())?,
    );
    prompts.fitted(&asked)?;
    let (rows, file) = (
        args.table.labelled_rows(&args.file, &asked, args.limit)?,
        args.file.display(),
    );
    let mut comparison =
        Comparison::new(prompts, &asked, rows).with_context(|| file.to_string())?;

    let (mut findings, mut failed) = (Findings::new(), Vec::new());
    let readable = !args.json && io::stdout().is_terminal();
    for arm in comparison.arms(&args.model.open()?, &args.readout)? {
        let template = "{msg} {wide_bar} {pos} of {len}, {eta} left";
        let bar =
            bar(Some(comparison.examples.len() as u64), template).with_message(arm.name.clone());
        let found = comparison.measure(&arm, "line", &mut |done| bar.set_position(done as u64));
        drop(bar);
        let found = found.unwrap_or_else(|error| {
            note(format_args!(
                "error: {}: {file}, {}",
                arm.name,
                explain_chain(&error)
            ));
            failed.push(arm.name);
            Vec::new()
        });
        for finding in found {
            findings.add(args, &finding);
            if !readable {
                let line = finding.to_json(args.accuracy, args.prompts.min_probability);
                writeln!(io::stdout(), "{line}")?;
            }
        }
    }
    let Findings {
        table,
        by_share,
        remarks,
        drawn,
    } = findings;
    if readable {
        write!(
            io::stdout(),
            "{table}\nAccuracy by the share answered:\n{by_share}\n{remarks}"
        )?;
    }
    args.html
        .iter()
        .try_for_each(|page| write_whole(page, to_html(&table, &drawn)))?;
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

    fn add(&mut self, args: &Args, finding: &Finding) {
        let Finding {
            question,
            readout,
            quality,
            rows_per_second: rate,
        } = finding;
        let names = || [question.id.clone(), readout.to_owned()].into_iter();
        let (title, tenths) = (
            format!("{}, {readout}", question.id),
            quality::by_tenths(quality),
        );
        self.table.push(
            names()
                .chain(quality::cells(quality))
                .chain([format!("{rate:.1}")]),
        );
        let fifths = tenths.iter().skip(1).step_by(2);
        self.by_share
            .push(names().chain(fifths.map(|(_, own)| format!("{:.0}%", 100.0 * own.accuracy))));
        self.drawn
            .push(quality::to_draw(quality, question, readout));

        let wanted = quality.coverage_for(args.accuracy);
        let given = args
            .prompts
            .min_probability
            .map(|own| quality.coverage_at(own));
        let missed = format!("no threshold reaches {:.0}%", 100.0 * args.accuracy);
        let texts = [wanted.as_ref().map_or(missed, quality::coverage_text)].into_iter();
        self.remarks += &quality::mistakes(&title, quality, question);
        for text in texts.chain(given.as_ref().map(quality::coverage_text)) {
            self.remarks += &printable(&format!("{title}: {text}\n"));
        }
    }
}
