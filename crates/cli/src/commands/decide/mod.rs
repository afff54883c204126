mod journal;
mod table;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ArgGroup;
use furcate_core::json::Json;
use furcate_engine::{
    Checkpoint, Decider, PromptTemplate, Question, QuestionKind, Readout, Reply, Request, Strategy,
};
use furcate_records::{Form, Source, check_new_file};
use furcate_report::{Table, printable};
use serde_json::json;

use crate::answerer::{label_warning, shown};
use crate::failure::BadUsage;
use crate::model::{ModelArgs, one_of};
use crate::output::OutputArgs;
use crate::questions::{PromptArgs, Prompts, TableArgs};
use crate::run::{Origin, Run, Tally, parse};
use crate::terminal::plural;

#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("input").required(true),
    after_help = "Examples:\n  furcate decide --model Qwen/Qwen3-4B examples/ticket.json\n  \
        furcate decide --questions examples/questions.json --column text examples/new-tickets.csv\n  \
        furcate decide --text 'It came in pieces.' --ask 'What went wrong?' --options damage,delay"
)]
pub struct Args {
    /// Requests or, with --questions or --ask, a table: CSV, TSV, JSON Lines, a workbook or
    /// Parquet. - is standard input.
    #[arg(group = "input")]
    file: Option<PathBuf>,
    /// One text, instead of a file.
    #[arg(long, group = "input", allow_hyphen_values = true, conflicts_with_all = ["column", "sheet"])]
    text: Option<String>,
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
    #[arg(long, group = "input", conflicts_with_all = ["template", "out"])]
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

type Parsed = (Origin, furcate_core::Result<Request>);
type Requests = Box<dyn Iterator<Item = furcate_core::Result<Parsed>> + Send>;

impl Args {
    fn strategy(&self) -> Strategy {
        if self.no_reuse {
            Strategy::Serial
        } else {
            Strategy::Shared
        }
    }

    /// A run that 0.1.0 started goes on with that version's default.
    fn readout(&self) -> Readout {
        let is_old = self
            .output
            .earlier_run()
            .is_some_and(|run| run.version == "0.1.0");
        self.readout.unwrap_or(if is_old {
            Readout::Label
        } else {
            Readout::Auto
        })
    }

    /// The questions that the flags give, if they do.
    fn questions(&self) -> Result<Option<Vec<Question>>> {
        let Some(instructions) = &self.ask else {
            let needed = self.text.is_some()
                || self.table.column.is_some()
                || self.table.questions.is_some();
            return needed.then(|| self.table.read_questions()).transpose();
        };
        let options: Vec<&str> = self
            .options
            .iter()
            .map(|name| name.trim())
            .filter(|name| !name.is_empty())
            .collect();
        let question = if self.options.is_empty() {
            Question::noul("answer", instructions)
        } else {
            Question::choice("answer", instructions, options)
        };
        let request = Request::new("", [question]);
        request
            .check()
            .map_err(|error| BadUsage(format!("--options: {}", error.message())))?;
        Ok(Some(request.questions))
    }

    fn requests(
        &self,
        source: Option<&Source>,
        questions: Option<Vec<Question>>,
    ) -> Result<Requests> {
        Ok(match (source, questions) {
            (Some(source), None) => Box::new(
                source
                    .records()?
                    .map(|record| Ok(parse(record?, Request::from_json))),
            ),
            (Some(source), Some(questions)) => {
                let table = self.table.open(source)?;
                Box::new(table.rows.map(move |row| {
                    let row = row?;
                    Ok((
                        Origin {
                            line: row.line,
                            id: None,
                        },
                        row.text(&table.text_columns)
                            .map(|text| Request::new(text, questions.clone())),
                    ))
                }))
            }
            (None, questions) => {
                let request = Request::new(
                    self.text.clone().unwrap_or_default(),
                    questions.unwrap_or_default(),
                );
                Box::new([Ok((Origin { line: 0, id: None }, Ok(request)))].into_iter())
            }
        })
    }
}

pub fn run(args: &Args) -> Result<()> {
    if args.show_template {
        return Ok(io::stdout().write_all(PromptTemplate::DEFAULT_SOURCE.as_bytes())?);
    }
    let name = args.model.name()?;
    let mut source = args
        .file
        .as_deref()
        .map(|path| args.table.input.open(path))
        .transpose()?;
    let (prompts, questions) = (args.prompts.read(args.readout())?, args.questions()?);
    questions
        .iter()
        .try_for_each(|questions| prompts.fitted(questions).map(drop))?;
    let source_name = source
        .as_ref()
        .map_or_else(|| "--text".to_owned(), Source::name);
    if questions.is_none()
        && [".csv", ".tsv", ".xlsx", ".parquet"]
            .iter()
            .any(|ending| source_name.to_lowercase().ends_with(ending))
    {
        return Err(BadUsage(format!(
            "{source_name} is a table; say what to ask of it with --questions or --ask"
        ))
        .into());
    }
    if args.show_prompt {
        let checkpoint = Checkpoint::open(name, &args.model.options().load)?;
        let decider = Decider::for_model(
            &checkpoint.info(),
            checkpoint.tokenizer().clone(),
            checkpoint.chat_template(),
            &prompts.options,
        );
        let requests = args
            .requests(source.as_ref(), questions)?
            .take(args.output.limit.unwrap_or(usize::MAX));
        return show_prompts(
            &decider.context(prompts.template_name)?,
            &source_name,
            Box::new(requests),
        );
    }
    if source.is_some() && questions.is_some() {
        args.output.check(source.as_ref())?;
    } else {
        args.output.check_for_records(source.as_ref())?;
    }
    let inputs = args
        .prompts
        .inputs()
        .chain(args.table.questions.clone())
        .chain(args.file.clone());
    let inputs = Vec::from_iter(inputs);
    if let Some(out) = &args.output.out {
        check_new_file(out, &inputs, true)?;
    }
    if let Some(path) = &args.unsure {
        let whole = |path: &PathBuf| std::path::absolute(path).ok();
        if questions.is_none() || args.output.out.as_ref().and_then(whole) == whole(path) {
            return Err(
                BadUsage("--unsure needs a table, and another name than --out".into()).into(),
            );
        }
        Form::named_by(path)?;
        check_new_file(path, &inputs, args.output.force || args.output.resume)?;
    }
    match (&mut source, questions) {
        (Some(source), Some(questions)) => table::run(args, source, &prompts, &questions),
        (source, questions) => answer_requests(
            args,
            source.as_ref(),
            &prompts,
            args.requests(source.as_ref(), questions)?,
        ),
    }
}

fn answer_requests(
    args: &Args,
    source: Option<&Source>,
    prompts: &Prompts,
    requests: Requests,
) -> Result<()> {
    let engine = prompts.equip(
        &args
            .model
            .open_with(|load| args.output.keep_settings(load))?,
    )?;
    let (decider, mut earlier) = (prompts.decider(&engine)?, Tally::default());
    let identity = || {
        args.model
            .run_identity(&engine, source, json!(["decide", prompts.identity]))
    };
    let output = args
        .output
        .open(source, identity, &mut |result: &Json| earlier.count(result))?;
    let mut run = match source {
        Some(source) => Run::counted(
            requests,
            source.count()?,
            source.name(),
            output,
            earlier,
            args.output.limit,
        )?,
        None => Run::over(requests, String::new(), output),
    };
    let (mut computed, mut warned) = (0, false);
    while let Some((origin, request)) = run.records.take(true)? {
        let reply = request.and_then(|request| engine.decide(&decider, &request, args.strategy()));
        computed += reply.as_ref().map_or(0, |reply| reply.computed_tokens);
        let warning = reply
            .as_ref()
            .ok()
            .and_then(|reply| label_warning(&reply.answers));
        run.emit(&origin, reply, readable)?;
        if let Some(warning) = warning.filter(|_| !warned) {
            run.note(warning);
            warned = true;
        }
    }
    run.finish(&engine, &format!("{} computed", plural(computed, "token")))
}

fn readable(reply: &Reply) -> String {
    let mut table = Table::new(["question", "answer", "probability", "score"]);
    for answer in &reply.answers {
        let is_scale = answer.question.kind == QuestionKind::Score;
        table.push([
            answer.question.id.clone(),
            shown(answer),
            format!("{:.0}%", 100.0 * answer.probability()),
            if is_scale {
                format!("{:.2}", answer.score())
            } else {
                String::new()
            },
        ]);
    }
    let title = reply.id.as_ref().map(|id| printable(&format!("id {id}\n")));
    format!("{}{table}\n", title.unwrap_or_default())
}

fn show_prompts(decider: &Decider, source: &str, requests: Requests) -> Result<()> {
    for record in requests {
        let (origin, request) = record?;
        let place = || {
            if origin.line == 0 {
                source.to_owned()
            } else {
                format!("{source}, line {}", origin.line)
            }
        };
        let request = request.with_context(place)?;
        for (question, prompts) in request
            .questions
            .iter()
            .zip(decider.prompts(&request).with_context(place)?)
        {
            for prompt in prompts {
                writeln!(
                    io::stdout(),
                    "{}",
                    printable(&format!("--- {}, {}\n{prompt}", place(), question.id))
                )?;
            }
        }
    }
    Ok(())
}
