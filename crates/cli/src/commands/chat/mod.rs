//! `furcate chat`: a conversation at the terminal.

mod reply;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::Result;
use clap::Arg;
use furcate_core::Tokenizer;
use furcate_engine::{Image, Message, Start};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use self::reply::{handle_interrupts, print_reply};
use crate::failure::explain;
use crate::flags::{GenerationArgs, ModelArgs, SpeculationArgs, open_images};
use crate::terminal::note;

const GREETING: &str = "Type a message, /help for the commands, or /exit to leave.";
const HELP: &str = "\
/image FILE  Send this image with the next message
/clear       Start again
/help        Show this
/exit        Leave, as Ctrl-D does
Ctrl-C ends a reply. To send a word that starts with a slash, put a space before it.";
/// More tokens than any context holds.
const NO_LIMIT: &str = "1000000000";

#[derive(clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "Example:\n  furcate chat Qwen/Qwen3-0.6B",
    mut_arg("max_tokens", |arg| arg
        .default_value(NO_LIMIT)
        .hide_default_value(true)
        .help("The most tokens of a reply [default: no limit]")),
    mut_arg("sampling", |arg| arg.default_value("model")),
    mut_args(with_checkpoints_default)
)]
pub struct Args {
    /// The model, as for --model.
    #[arg(id = "named_model", value_name = "MODEL")]
    name: Option<String>,
    /// A system message.
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// An image that goes with the first message. Repeat it for several.
    #[arg(long, value_name = "FILE")]
    image: Vec<PathBuf>,
    /// Say after each reply how many tokens were read, cached and written, and how fast.
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    generation: GenerationArgs,
    #[command(flatten)]
    speculation: SpeculationArgs,
    #[command(flatten)]
    model: ModelArgs,
}

/// A chat samples as its checkpoint says, so `generate`'s defaults hold only where that says nothing.
fn with_checkpoints_default(arg: Arg) -> Arg {
    let id = arg.get_id().as_str();
    let is_sampling =
        ["temperature", "top_k", "top_p", "min_p"].contains(&id) || id.ends_with("_penalty");
    match arg.get_help().filter(|_| is_sampling) {
        Some(help) => {
            let help = help
                .to_string()
                .replace("[default: ", "[default: the checkpoint's, or ");
            arg.help(help)
        }
        None => arg,
    }
}

/// What the user has typed.
enum Line<'a> {
    Empty,
    Message,
    Command { name: &'a str, argument: &'a str },
}

impl<'a> Line<'a> {
    /// A path such as `/etc/hosts` starts a message, and is no command.
    fn of(line: &'a str) -> Self {
        let (word, argument) = line.split_once(' ').unwrap_or((line.trim_end(), ""));
        let is_name = |name: &str| name == "?" || name.chars().all(char::is_alphabetic);
        match word.strip_prefix('/') {
            Some(name) if is_name(name) => Self::Command {
                name,
                argument: argument.trim(),
            },
            _ if line.trim().is_empty() => Self::Empty,
            _ => Self::Message,
        }
    }
}

pub fn run(mut args: Args) -> Result<()> {
    args.model.model = args.name.take().or(args.model.model);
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
    handle_interrupts()?;
    if io::stdin().is_terminal() {
        note(GREETING);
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
        match Line::of(&line) {
            Line::Empty => {}
            Line::Command { name, argument } => match name {
                "exit" | "quit" | "bye" => return Ok(()),
                "help" | "?" => note(HELP),
                "clear" => {
                    messages.clone_from(&opening);
                    images.clear();
                }
                "image" => images.extend(attach(argument, engine.checkpoint().tokenizer())),
                _ => note(format_args!(
                    "There is no command /{name}; /help lists them."
                )),
            },
            Line::Message => {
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

fn attach(argument: &str, tokenizer: &Tokenizer) -> Option<Image> {
    // A terminal quotes the name of a file that is dropped on it.
    let path = match shlex::split(argument).as_deref() {
        Some([path]) if !PathBuf::from(argument).exists() => path.clone(),
        _ => argument.to_owned(),
    };
    let image = tokenizer.image_layout().and_then(|_| Image::open(path));
    match &image {
        Ok(_) => note("It goes with your next message."),
        Err(error) => note(format_args!("error: {}", explain(error))),
    }
    image.ok()
}
