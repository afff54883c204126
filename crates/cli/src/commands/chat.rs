use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use furcate_core::random::fresh_seed;
use furcate_engine::{
    Event, Finish, GenerateOptions, GenerateRequest, Generator, Message, Parts, Start,
};
use furcate_report::printable;
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use crate::failure::explain;
use crate::model::{ModelArgs, SamplingSource};
use crate::settings::Settings;
use crate::speculation::SpeculationArgs;
use crate::terminal::note;

const HELP: &str = "Ctrl-C ends a reply, /clear starts again, and Ctrl-D or /exit leaves.";

static IS_REPLYING: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "Example:\n  furcate chat --model Qwen/Qwen3-0.6B",
    mut_arg("max_tokens", |arg| arg.default_value("4096")),
    mut_arg("sampling", |arg| arg.default_value("model"))
)]
pub struct Args {
    /// A system message.
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// Say after each reply how many tokens were read, and how many of those were cached.
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    speculation: SpeculationArgs,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: &Args) -> Result<()> {
    args.model.name()?;
    args.settings.clone().settle(&Default::default())?;
    let engine = args
        .model
        .open_with(|load| args.speculation.load_drafters(load))?;
    let own = engine
        .checkpoint()
        .sampling()
        .ok()
        .filter(|_| args.settings.sampling == SamplingSource::Model);
    let mut request = args.settings.clone().settle(&own.unwrap_or_default())?;
    let mut options = GenerateOptions::default();
    options.speculation = args.speculation.options();
    let (mut generator, mut editor) = (engine.generator(&options), DefaultEditor::new()?);
    // At the prompt the editor takes Ctrl-C as a key, so a signal there means to leave.
    ctrlc::set_handler(|| {
        if !IS_REPLYING.swap(false, Ordering::SeqCst) {
            std::process::exit(130);
        }
    })?;
    if io::stdin().is_terminal() {
        note(HELP);
    }
    let opening = Vec::from_iter(args.system.iter().map(|text| Message::new("system", text)));
    let mut messages = opening.clone();
    loop {
        let line = match editor.readline("> ") {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            line => line?,
        };
        editor.add_history_entry(&line)?;
        match line.trim() {
            "" => {}
            "/exit" => return Ok(()),
            "/clear" => messages.clone_from(&opening),
            _ => {
                messages.push(Message::new("user", line));
                if let Start::Chat(chat) = &mut request.start {
                    chat.messages.clone_from(&messages);
                }
                request.sampling.seed = args.settings.seed.unwrap_or_else(fresh_seed);
                IS_REPLYING.store(true, Ordering::SeqCst);
                match reply(&mut generator, &request, args.verbose)? {
                    Some(message) => messages.push(message),
                    None => drop(messages.pop()),
                }
                IS_REPLYING.store(false, Ordering::SeqCst);
            }
        }
    }
}

/// Prints a reply, and returns as much of it as was said.
fn reply(
    generator: &mut Generator,
    request: &GenerateRequest,
    verbose: bool,
) -> Result<Option<Message>> {
    let (mut said, mut remarks) = (Parts::default(), Vec::new());
    let id = generator
        .submit(request)
        .map_err(|error| remarks.push(format!("error: {}", explain(&error))));
    while let Ok(id) = id
        && !generator.is_idle()
    {
        if !IS_REPLYING.load(Ordering::SeqCst) {
            generator.cancel(id);
        }
        for (_, event) in generator.step() {
            match event {
                Ok(Event::Piece(piece)) => show(&mut said, &piece.parts)?,
                Ok(Event::Done(done)) => {
                    remarks.extend(
                        (done.finish == Finish::Length)
                            .then(|| "[cut off at the token limit]".into()),
                    );
                    remarks.extend(verbose.then(|| {
                        format!(
                            "[{} tokens read, {} cached]",
                            done.prompt_tokens, done.cached_tokens
                        )
                    }));
                }
                Ok(_) => {}
                Err(error) => remarks.push(format!("error: {}", explain(&error))),
            }
        }
    }
    writeln!(io::stdout())?;
    remarks.into_iter().for_each(note);
    let mut message = Message::new("assistant", &said.content);
    message.fields.insert(
        "reasoning_content".into(),
        said.reasoning_content.clone().into(),
    );
    Ok((said != Parts::default()).then_some(message))
}

/// Reasoning is dimmed on a terminal, and elsewhere goes to standard error.
fn show(said: &mut Parts, new: &Parts) -> io::Result<()> {
    let (mut out, thought) = (io::stdout(), printable(&new.reasoning_content));
    said.reasoning_content += &new.reasoning_content;
    let gap =
        if said.content.is_empty() && !new.content.is_empty() && !said.reasoning_content.is_empty()
        {
            "\n\n"
        } else {
            ""
        };
    said.content += &new.content;
    if !out.is_terminal() || std::env::var_os("NO_COLOR").is_some() {
        write!(io::stderr(), "{thought}{gap}")?;
    } else if !thought.is_empty() || !gap.is_empty() {
        write!(out, "\x1b[2m{thought}\x1b[0m{gap}")?;
    }
    write!(out, "{}", printable(&new.content))?;
    out.flush()
}
