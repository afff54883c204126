use std::collections::VecDeque;
use std::path::PathBuf;

use anyhow::Result;
use clap::ArgGroup;
use furcate_core::json::Json;
use furcate_core::random::fresh_seed;
use furcate_engine::{
    Completion, Finish, GenerateOptions, GenerateRequest, Sampling, Schedule, Ticket,
};
use furcate_records::Record;
use furcate_report::printable;
use serde_json::json;

use crate::input::InputArgs;
use crate::model::{ModelArgs, count_up_to, one_of};
use crate::output::OutputArgs;
use crate::run::{Origin, Run, Tally, parse};
use crate::settings::{Generated, Settings};
use crate::speculation::SpeculationArgs;
use crate::terminal::plural;

/// Results are written in input order. At most this many batches' worth wait for a slow one.
const WAITING_BATCHES: usize = 64;
const MISMATCH: &str = "warning: the MTP head is almost never right, so it does not match this \
    model; the output is unaffected, but --drafter lookup may be faster";

#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("input").required(true),
    allow_negative_numbers = true,
    after_help = "Example:\n  furcate generate --model Qwen/Qwen3-0.6B --chat 'Name three rivers.'"
)]
pub struct Args {
    /// Lines of {"id"?, "prompt" or "messages", and any sampling setting}; - is standard input.
    #[arg(group = "input")]
    file: Option<PathBuf>,
    /// Continue this text, tokenized as written.
    #[arg(long, group = "input", value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Answer this message, through the model's chat template.
    #[arg(long, group = "input", value_name = "TEXT", allow_hyphen_values = true)]
    chat: Option<String>,
    /// A system message for --chat.
    #[arg(long, requires = "chat", conflicts_with_all = ["file", "prompt"], value_name = "TEXT")]
    system: Option<String>,
    /// continuous starts a request as soon as another ends. All three give the same bits.
    #[arg(long, default_value_t, value_parser = one_of::<Schedule>(Schedule::NAMES))]
    strategy: Schedule,
    /// The requests that run together.
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = count_up_to(4096))]
    batch_size: usize,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    speculation: SpeculationArgs,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    output: OutputArgs,
}

impl Args {
    /// The one record that `--prompt` or `--chat` stands for.
    fn inline_record(&self) -> Record {
        let turns = [("system", &self.system), ("user", &self.chat)]
            .into_iter()
            .filter(|(_, text)| text.is_some());
        let messages: Vec<_> = turns
            .map(|(role, text)| json!({"role": role, "content": text}))
            .collect();
        let record = self.prompt.as_ref().map_or(
            json!({"messages": messages}),
            |prompt| json!({"prompt": prompt}),
        );
        Record {
            line: 0,
            json: Json::parse(&record.to_string()),
        }
    }
}

pub fn run(args: &Args) -> Result<()> {
    args.model.name()?;
    args.settings.clone().settle(&Sampling::default())?;
    let source = args
        .file
        .as_deref()
        .map(|path| args.input.open(path))
        .transpose()?;
    args.output.check_for_records(source.as_ref())?;
    let engine = args.model.open_with(|load| {
        args.speculation.load_drafters(load);
        args.output.keep_settings(load);
    })?;
    let engine = engine.with_limits(|limits| limits.batch_size = args.batch_size);
    let mut settings = args.settings.clone();
    let mut defaults = settings.settle_for(&engine)?;
    let mut options = GenerateOptions::default();
    (options.schedule, options.speculation) = (args.strategy, args.speculation.options());
    let handle = engine.spawn(&options);

    let identity = || {
        args.model
            .run_identity(&engine, source.as_ref(), json!(["generate", settings]))
    };
    let mut earlier = Tally::default();
    let output = args.output.open(source.as_ref(), identity, &mut |result| {
        earlier.count(result)
    })?;
    let mut run = match &source {
        Some(source) => Run::new(source, output, earlier, args.output.limit)?,
        None => Run::over(
            [Ok(args.inline_record())].into_iter(),
            String::new(),
            output,
        ),
    };
    let streams = source.is_none() && run.is_readable();

    let mut pending = VecDeque::<(Origin, furcate_core::Result<Ticket<Completion>>)>::new();
    let mut warned = false;
    loop {
        // With a second batch in the queue, a request that ends is replaced in the next pass.
        let (room, mut ready) = (2 * args.batch_size, Vec::new());
        let mut records = Vec::new();
        while handle.stats().in_flight + records.len() < room
            && pending.len() + records.len() < WAITING_BATCHES * args.batch_size
            && let Some(record) = run.records.take(pending.is_empty() && records.is_empty())?
        {
            defaults.sampling.seed = args.settings.seed.unwrap_or_else(fresh_seed);
            let (origin, request) =
                parse(record, |json| GenerateRequest::from_json(json, &defaults));
            records.push((origin, request.map(|request| ready.push(request))));
        }
        let mut tickets = handle.submit_all(ready).into_iter();
        for (origin, parsed) in records {
            let ticket = parsed.and_then(|()| tickets.next().expect("each request has a result"));
            pending.push_back((origin, ticket));
        }
        let Some((origin, mut ticket)) = pending.pop_front() else {
            break;
        };
        if let Some(piece) = ticket.as_mut().ok().and_then(Ticket::wait_for_piece) {
            if streams {
                run.write(&printable(&piece.text))?;
            }
            pending.push_front((origin, ticket));
            continue;
        }
        let line = ticket.and_then(Ticket::wait);
        if let Ok(completion) = &line
            && let Err(error) = completion.check_whole()
        {
            if streams {
                run.write("\n")?;
            }
            run.emit_failure(&origin, &error, Some(&completion.text))?;
            continue;
        }
        let line = line.map(|completion| Generated {
            id: origin.id.clone(),
            completion,
        });
        run.emit(&origin, line, |line| readable(line, streams))?;
        if !warned && handle.drafter().starts_with("mtp") && handle.drafts_are_rarely_right() {
            run.note(MISMATCH);
            warned = true;
        }
    }
    run.finish(
        &engine,
        &format!(
            "{} generated",
            plural(handle.stats().generated_tokens, "token")
        ),
    )
}

/// A record that has all its settings itself.
pub fn bare_request(json: &Json) -> furcate_core::Result<GenerateRequest> {
    GenerateRequest::from_json(json, &GenerateRequest::prompt(""))
}

fn readable(Generated { id, completion }: &Generated, streamed: bool) -> String {
    let title = id
        .as_ref()
        .map(|id| format!("id {id}\n"))
        .unwrap_or_default();
    let text = if streamed { "" } else { &completion.text };
    let cut = if completion.finish == Finish::Length {
        "[cut off at the token limit]\n"
    } else {
        ""
    };
    let seed = completion
        .seed
        .map(|seed| format!("[seed {seed}]\n"))
        .unwrap_or_default();
    printable(&format!(
        "{title}{text}\n{cut}{seed}{}",
        if streamed { "" } else { "\n" }
    ))
}
