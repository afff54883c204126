use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use furcate_engine::{
    Answer, Checkpoint, DecideOptions, Decider, Layout, PromptTemplate, QuestionKind, Readout,
    Reply, Request, Strategy,
};
use furcate_report::{Table, printable};
use serde_json::json;

use crate::input::{Source, read_text};
use crate::model::{ModelArgs, one_of};
use crate::output::OutputArgs;
use crate::run::{Run, Tally};
use crate::terminal::plural;

/// Below this, the model would rather have said something that is not a label.
const LOW_LABEL_MASS: f64 = 0.5;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  furcate decide --model Qwen/Qwen3-4B examples/ticket.json")]
pub struct Args {
    /// One request, or one a line; - is standard input.
    #[arg(required_unless_present = "show_template")]
    file: Option<PathBuf>,
    /// How an answer is read. Models below a billion weights do best with likelihood.
    #[arg(long, default_value_t, value_parser = one_of::<Readout>(Readout::NAMES))]
    readout: Readout,
    /// options-first computes a list of options that questions share once. It is another prompt.
    #[arg(long, default_value_t, value_parser = one_of::<Layout>(Layout::NAMES))]
    layout: Layout,
    /// Replace the prompts' wording.
    #[arg(long, value_name = "FILE")]
    template: Option<PathBuf>,
    /// Print the built-in template, to start your own from.
    #[arg(long, conflicts_with_all = ["file", "template", "out"])]
    show_template: bool,
    /// Print the prompts instead of answering.
    #[arg(long, conflicts_with_all = ["out", "json"])]
    show_prompt: bool,
    /// Recompute every prompt alone. It gives the same bits, slowly.
    #[arg(long)]
    no_reuse: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let Some(file) = &args.file else {
        return Ok(io::stdout().write_all(PromptTemplate::DEFAULT_SOURCE.as_bytes())?);
    };
    let (name, source) = (args.model.name()?, Source::new(file)?);
    let wording = args.template.as_deref().map(read_text).transpose()?;
    let in_template = || {
        args.template
            .as_ref()
            .map_or("the built-in template".into(), |path| path.display().to_string())
    };
    let mut options = DecideOptions::default();
    (options.readout, options.layout, options.max_request_tokens) =
        (args.readout, args.layout, usize::MAX);
    if let Some(wording) = &wording {
        options.template = PromptTemplate::parse(wording).with_context(in_template)?;
    }
    if args.show_prompt {
        let checkpoint = Checkpoint::open(name, &args.model.options().load)?;
        let decider =
            Decider::new(checkpoint.tokenizer().clone(), checkpoint.chat_template(), &options);
        return show_prompts(&decider.with_context(in_template)?, &source, args.output.limit);
    }

    args.output.check(Some(&source))?;
    let engine = args.model.open()?;
    let decider = engine.decider(&options).with_context(in_template)?;
    let settings = json!(["decide", args.readout.to_string(), args.layout.to_string(), wording]);
    let job = json!({"model": args.model.identity(&engine), "settings": settings});
    let mut earlier = Tally::default();
    let output = args.output.open(Some(&source), job, &mut |result| earlier.count(result))?;
    let mut run = Run::new(&source, output, earlier, args.output.limit)?;

    let strategy = if args.no_reuse { Strategy::Serial } else { Strategy::Shared };
    let (mut computed, mut warned) = (0, false);
    while let Some(record) = run.next(true)? {
        let (origin, request) = record.parse(Request::from_json);
        let reply = request.and_then(|request| engine.decide(&decider, &request, strategy));
        computed += reply.as_ref().map_or(0, |reply| reply.computed_tokens);
        let warning = reply
            .iter()
            .flat_map(|reply| &reply.answers)
            .find_map(label_warning)
            .filter(|_| !warned);
        run.emit(&origin, reply, table)?;
        warned |= warning.inspect(|warning| run.note(warning)).is_some();
    }
    run.finish(&engine, &format!("{} computed", plural(computed, "token")))
}

fn label_warning(answer: &Answer) -> Option<String> {
    let mass = answer.label_mass.filter(|&mass| mass < LOW_LABEL_MASS)?;
    Some(format!(
        "warning: for {:?} the model put only {:.0}% of its probability on any label, so such answers mean \
         little (see x_label_mass); try --readout likelihood, or a larger model",
        answer.question.id,
        100.0 * mass
    ))
}

fn table(reply: &Reply) -> String {
    let mut table = Table::new(["question", "answer", "probability", "score"]);
    for answer in &reply.answers {
        let is_scale = answer.question.kind == QuestionKind::Score;
        table.push([
            answer.question.id.clone(),
            answer.best().to_owned(),
            format!("{:.0}%", 100.0 * answer.probabilities[answer.best_index()]),
            if is_scale { format!("{:.2}", answer.score()) } else { String::new() },
        ]);
    }
    let title = reply.id.as_ref().map(|id| printable(&format!("id {id}\n")));
    format!("{}{table}\n", title.unwrap_or_default())
}

fn show_prompts(decider: &Decider, source: &Source, limit: Option<usize>) -> Result<()> {
    for record in source.records()?.take(limit.unwrap_or(usize::MAX)) {
        let record = record?;
        let place = || format!("{}, line {}", source.name(), record.line);
        let request =
            record.json.clone().and_then(|json| Request::from_json(&json)).with_context(place)?;
        for (question, prompts) in
            request.questions.iter().zip(decider.prompts(&request).with_context(place)?)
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
