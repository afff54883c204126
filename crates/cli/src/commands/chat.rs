//! `furcate chat`: a conversation at the terminal.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use furcate_engine::{Completion, Finish, GenerateRequest, Message, Parts, Start, Stepper};
use furcate_report::printable;
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use crate::failure::explain;
use crate::flags::{GenerationArgs, ModelArgs, SpeculationArgs, open_images};
use crate::results::readable::CUT_OFF;
use crate::terminal::note;

const HELP: &str = "Ctrl-C ends a reply, /clear starts again, and Ctrl-D or /exit leaves.";
/// More tokens than any context holds.
const NO_LIMIT: &str = "1000000000";
/// What a shell reports for a program that SIGINT has ended.
const INTERRUPTED_STATUS: i32 = 130;

/// The signal handler clears this to end a reply.
static IS_REPLYING: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "Example:\n  furcate chat --model Qwen/Qwen3-0.6B",
    mut_arg("max_tokens", |arg| arg
        .default_value(NO_LIMIT)
        .hide_default_value(true)
        .help("The most tokens of a reply [default: no limit]")),
    mut_arg("sampling", |arg| arg.default_value("model"))
)]
pub struct Args {
    /// A system message.
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// An image that goes with the first message. Repeat it for several.
    #[arg(long, value_name = "FILE")]
    image: Vec<PathBuf>,
    /// Say after each reply how many tokens were read, and how many of those were cached.
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    generation: GenerationArgs,
    #[command(flatten)]
    speculation: SpeculationArgs,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: &Args) -> Result<()> {
    args.model.name()?;
    let settings = args.generation.settings()?;
    let mut images = open_images(&args.image)?;
    let speculation = args.speculation.settings();
    let engine = args.model.open(|load| speculation.load_drafters(load))?;
    // The checkpoint's sampling is only the default here, so it is no error that it has none.
    let base_sampling = settings.sampling.read(engine.checkpoint());
    let mut request = settings.request(&base_sampling.unwrap_or_default())?;
    let mut stepper = engine.stepper(&speculation.options());

    let mut editor = DefaultEditor::new()?;
    // At the prompt the editor takes Ctrl-C as a key, so a signal there means to leave.
    ctrlc::set_handler(|| {
        if !IS_REPLYING.swap(false, Ordering::SeqCst) {
            std::process::exit(INTERRUPTED_STATUS);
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
                let mut conversation = messages.clone();
                conversation.push(Message::new("user", line).with_images(&images));
                images.clear();
                if let Start::Chat(chat) = &mut request.start {
                    chat.messages.clone_from(&conversation);
                }
                // A message that got no reply is forgotten.
                if let Some(reply) = print_reply(&mut stepper, &request, args.verbose)? {
                    messages = conversation;
                    messages.push(reply);
                }
            }
        }
    }
}

/// Prints a reply, and returns as much of it as was said.
fn print_reply(
    stepper: &mut Stepper,
    request: &GenerateRequest,
    is_verbose: bool,
) -> Result<Option<Message>> {
    let mut said = Parts::default();
    IS_REPLYING.store(true, Ordering::SeqCst);
    let ending = stream_reply(stepper, request, &mut said)?;
    IS_REPLYING.store(false, Ordering::SeqCst);
    writeln!(io::stdout())?;
    match ending {
        Some(Ok(completion)) => {
            if completion.finish == Finish::Length {
                note(CUT_OFF);
            }
            if let Some(violation) = &completion.violation {
                note(format_args!("error: {violation}"));
            }
            if is_verbose {
                let read = completion.prompt_tokens;
                let cached = completion.cached_tokens;
                note(format_args!("[{read} tokens read, {cached} cached]"));
            }
        }
        Some(Err(error)) => note(format_args!("error: {}", explain(&error))),
        None => {}
    }
    if said == Parts::default() {
        return Ok(None);
    }
    let mut message = Message::new("assistant", &said.content);
    let reasoning = said.reasoning_content.into();
    message.fields.insert("reasoning_content".into(), reasoning);
    Ok(Some(message))
}

/// Returns `None` after Ctrl-C. The passes run on this thread, so that is seen after any of them,
/// even in a long prefill.
fn stream_reply(
    stepper: &mut Stepper,
    request: &GenerateRequest,
    said: &mut Parts,
) -> io::Result<Option<furcate_core::Result<Completion>>> {
    let mut ticket = match stepper.submit(request.clone()) {
        Ok(ticket) => ticket,
        Err(error) => return Ok(Some(Err(error))),
    };
    while IS_REPLYING.load(Ordering::SeqCst) {
        stepper.step();
        while let Some(piece) = ticket.try_piece() {
            print_piece(said, &piece.parts)?;
        }
        if ticket.is_done() {
            return Ok(Some(ticket.wait()));
        }
    }
    Ok(None)
}

/// Reasoning is dimmed on a terminal, and elsewhere goes to standard error.
fn print_piece(said: &mut Parts, piece: &Parts) -> io::Result<()> {
    said.reasoning_content += &piece.reasoning_content;
    let starts_answer = said.content.is_empty() && !piece.content.is_empty();
    let follows_thought = starts_answer && !said.reasoning_content.is_empty();
    let gap = if follows_thought { "\n\n" } else { "" };
    said.content += &piece.content;

    let mut out = io::stdout();
    let thought = printable(&piece.reasoning_content);
    if !out.is_terminal() || std::env::var_os("NO_COLOR").is_some() {
        write!(io::stderr(), "{thought}{gap}")?;
    } else if !thought.is_empty() || follows_thought {
        write!(out, "\x1b[2m{thought}\x1b[0m{gap}")?;
    }
    write!(out, "{}", printable(&piece.content))?;
    out.flush()
}
