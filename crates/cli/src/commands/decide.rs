//! `furcate decide`: questions about one text, a file of requests, or each row of a table.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::ArgGroup;
use furcate_engine::{Checkpoint, Decider, PromptTemplate, Question, Readout, Request};
use furcate_records::check_new_file;
use furcate_report::printable;
use furcate_tables::internal::{Conflict, NumberedRequest, read_requests};
use furcate_tables::{
    AnswerOptions, Prompts, RecordRun, TableRun, read_heads_questions, read_questions,
};

use crate::failure::BadUsage;
use crate::flags::parsers::one_of;
use crate::flags::questions::{ASKED_ID, asked_question};
use crate::flags::{ModelArgs, OutputArgs, PromptArgs, TableArgs, open_images};
use crate::results::{Printer, readable};

#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("input").required(true).multiple(true),
    after_help = "Examples:\n  furcate decide --model Qwen/Qwen3-4B examples/ticket.json\n  \
        furcate decide --questions examples/questions.json --column text examples/new-tickets.csv\n  \
        furcate decide --heads heads.safetensors examples/new-tickets.csv --out sorted.xlsx\n  \
        furcate decide --text 'It came in pieces.' --ask 'What went wrong?' --options damage,delay\n  \
        furcate decide --image examples/parcel.png --questions examples/parcel-questions.json"
)]
pub struct Args {
    /// Requests or, with --questions, --ask or --heads, a table: CSV, TSV, JSON Lines, a workbook,
    /// Parquet, or a folder of images. - is standard input.
    #[arg(group = "input", conflicts_with_all = ["text", "image"])]
    file: Option<PathBuf>,
    /// One text, instead of a file.
    #[arg(long, group = "input", allow_hyphen_values = true, conflicts_with_all = ["column", "image_column", "sheet"])]
    text: Option<String>,
    /// An image to ask about, alone or before --text. Repeat it for several.
    #[arg(long, group = "input", value_name = "FILE", conflicts_with_all = ["column", "image_column", "sheet", "unsure"])]
    image: Vec<PathBuf>,
    /// One question, instead of --questions. Its id is `answer`.
    #[arg(long, value_name = "QUESTION", conflicts_with = "questions")]
    ask: Option<String>,
    /// Its options [default: yes and no].
    #[arg(
        long,
        value_name = "A,B,…",
        value_delimiter = ',',
        requires = "ask",
        conflicts_with = "questions",
        allow_hyphen_values = true
    )]
    options: Vec<String>,
    /// How an answer is read [default: auto, which takes what measures best for the model and the
    /// question].
    #[arg(long, value_parser = one_of::<Readout>(Readout::NAMES))]
    readout: Option<Readout>,
    /// Print the built-in template, to start your own from.
    #[arg(long, group = "input", conflicts_with_all = ["template", "out", "file", "text", "image"])]
    show_template: bool,
    /// Print the prompts instead of answering.
    #[arg(long, conflicts_with_all = ["out", "json", "heads"])]
    show_prompt: bool,
    /// Recompute every prompt alone. It gives the same bits, slowly.
    #[arg(long)]
    no_reuse: bool,
    #[command(flatten)]
    table: TableArgs,
    /// Write a table's probabilities as 0,9 for a spreadsheet that expects it.
    #[arg(long, help_heading = "Tables")]
    decimal_comma: bool,
    /// Also write the rows with an unsure answer to this file, for a person to correct.
    #[arg(
        long,
        value_name = "FILE",
        requires = "min_probability",
        conflicts_with = "text",
        help_heading = "Tables"
    )]
    unsure: Option<PathBuf>,
    #[command(flatten)]
    prompts: PromptArgs,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    output: OutputArgs,
}

impl Args {
    fn answer_options(&self) -> AnswerOptions {
        let mut options = AnswerOptions::default();
        options.table = self.table.columns.options();
        options.prompts = self.prompts.settings(self.readout);
        options.output = self.output.options();
        options.unsure = self.unsure.clone();
        options.decimal_comma = self.decimal_comma;
        options.no_reuse = self.no_reuse;
        options
    }

    /// The questions that the flags give. A file of requests has its own.
    fn questions(&self) -> Result<Option<Vec<Question>>> {
        if let Some(instructions) = &self.ask {
            return Ok(Some(asked_question(ASKED_ID, instructions, &self.options)?));
        }
        if let Some(path) = &self.table.questions {
            return Ok(Some(read_questions(path)?));
        }
        let file = self.file.as_deref().unwrap_or(Path::new(""));
        let name = file.display();
        if self.file.is_some() && !self.table.columns.is_table(file) {
            return Ok(None);
        }
        if let Some(heads) = &self.prompts.heads {
            return Ok(Some(read_heads_questions(heads)?));
        }
        let remedy = "say what to ask of it with --ask, --questions or --heads";
        match self.text {
            Some(_) => bail!(BadUsage(format!("--text is only a text; {remedy}"))),
            None if self.file.is_none() => {
                bail!(BadUsage(format!("--image is only an image; {remedy}")))
            }
            None => bail!(BadUsage(format!("{name} is a table; {remedy}"))),
        }
    }

    /// The one request that --text and --image stand for.
    fn inline_request(&self, questions: Option<Vec<Question>>) -> furcate_core::Result<Request> {
        let text = self.text.clone().unwrap_or_default();
        let request = Request::new(text, questions.unwrap_or_default());
        Ok(request.with_images(&open_images(&self.image)?))
    }
}

pub fn run(args: &Args) -> Result<()> {
    if args.show_template {
        return Ok(io::stdout().write_all(PromptTemplate::DEFAULT_SOURCE.as_bytes())?);
    }
    args.model.name()?;
    let options = args.answer_options();
    let questions = args.questions()?;
    if let Some(questions) = &questions {
        args.prompts.wording.check_ids(questions)?;
    }
    // The libraries get the questions, and cannot know which file they came from.
    for output in options.output.out.iter().chain(&options.unsure) {
        let may_exist = true;
        check_new_file(output, args.table.questions.as_slice(), may_exist)?;
    }
    if !args.show_prompt
        && let (Some(file), Some(questions)) = (&args.file, &questions)
    {
        return answer_table(args, file, questions, &options);
    }

    let prompts = options.prompts.read_for(&options.output)?;
    if let Some(questions) = &questions {
        prompts.check_questions(questions)?;
    }
    if args.show_prompt {
        return show_prompts(args, questions, &prompts, &options);
    }
    if options.unsure.is_some() {
        bail!(furcate_core::Error::from(Conflict::MisplacedUnsure));
    }
    let run = match &args.file {
        Some(file) => RecordRun::new(file, options.table.encoding.as_deref(), &options.output)?,
        None => RecordRun::of_one(args.inline_request(questions)?, &options.output)?,
    };
    let engine = args
        .model
        .open(|load| options.output.restore_kv_type(load))?;
    let mut printer = Printer::new(&options.output);
    let summary = run.decide(&engine, &prompts, options.strategy(), &mut printer)?;
    printer.finish(&summary, &engine, "computed")
}

fn answer_table(
    args: &Args,
    file: &Path,
    questions: &[Question],
    options: &AnswerOptions,
) -> Result<()> {
    let run = TableRun::new(file, questions, options)?;
    let engine = args
        .model
        .open(|load| options.output.restore_kv_type(load))?;
    let mut printer = Printer::new(&options.output);
    let ids = Vec::from_iter(questions.iter().map(|question| question.id.clone()));
    printer.heading = readable::table_row(&options.table.column, &ids);
    let summary = run.answer(&engine, &mut printer)?;
    printer.finish(&summary, &engine, "computed")
}

fn show_prompts(
    args: &Args,
    questions: Option<Vec<Question>>,
    prompts: &Prompts,
    options: &AnswerOptions,
) -> Result<()> {
    let checkpoint = Checkpoint::open(args.model.name()?, &args.model.options().load)?;
    let decider = prompts.decider_without_weights(&checkpoint)?;
    let Some(file) = &args.file else {
        return print_prompts(&decider, "--text", Ok(args.inline_request(questions)?));
    };
    let source = options.table.source(file)?;
    let limit = options.output.limit.unwrap_or(usize::MAX);
    for record in read_requests(&source, &options.table, questions)?.take(limit) {
        let NumberedRequest { line, request } = record?;
        print_prompts(
            &decider,
            &format!("{}, line {line}", source.name()),
            request,
        )?;
    }
    Ok(())
}

fn print_prompts(
    decider: &Decider,
    place: &str,
    request: furcate_core::Result<Request>,
) -> Result<()> {
    let request = request.context(place.to_owned())?;
    let by_question = decider.prompts(&request).context(place.to_owned())?;
    for (question, prompts) in request.questions.iter().zip(by_question) {
        for prompt in prompts {
            let text = format!("--- {place}, {}\n{prompt}", question.id);
            writeln!(io::stdout(), "{}", printable(&text))?;
        }
    }
    Ok(())
}
