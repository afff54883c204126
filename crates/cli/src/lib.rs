//! The `furcate` command: arguments, files and progress. It is a library only so that the Python
//! package can share it, and promises no stability.
#![doc(hidden)]

pub mod answerer;
mod commands;
pub mod comparison;
pub mod failure;
mod input;
pub mod model;
mod output;
pub mod quality;
pub mod questions;
mod run;
pub mod settings;
pub mod speculation;
mod terminal;

use std::ffi::OsString;
use std::io::{self, Write};

use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{
    bench, chat, decide, devices, eval, fit, generate, models, report, score, serve,
};
use crate::failure::{BadUsage, explain_chain};
use crate::terminal::note;

/// Fast, exact inference for Qwen: many questions about one text, scoring and generation.
#[derive(Parser)]
#[command(name = "furcate", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Answer questions about a text, or about each row of a table.
    Decide(decide::Args),
    /// Compare the readouts on a labelled table.
    Eval(eval::Args),
    /// Fit a small head on the frozen model.
    #[command(subcommand, after_help = fit::EXAMPLE)]
    Fit(fit::Target),
    /// Score the choices of multiple-choice records.
    Score(score::Args),
    /// Continue prompts and answer chats.
    Generate(generate::Args),
    /// Talk with a model at the terminal.
    Chat(chat::Args),
    /// Serve the model over HTTP, in OpenAI's and System One's formats.
    Serve(serve::Args),
    /// Run a benchmark, print its table and write its report.
    #[command(subcommand, after_help = "Example:\n  furcate bench native")]
    Bench(bench::Benchmark),
    /// Show, chart and compare benchmark reports.
    #[command(
        subcommand,
        after_help = "Example:\n  furcate report show bench-native.json"
    )]
    Report(report::Action),
    /// List the downloaded models, with their sizes and whether furcate runs them.
    #[command(after_help = "Example:\n  furcate models")]
    Models,
    /// List the back ends and devices, or check one.
    Devices(devices::Args),
    /// Print the script that completes furcate's arguments in a shell.
    #[command(after_help = "Example:\n  source <(furcate completions bash)")]
    Completions {
        /// The shell.
        shell: clap_complete::Shell,
    },
}

/// Runs a command line, and returns its exit code.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let outcome = match Cli::parse_from(arguments).command {
        Command::Decide(args) => decide::run(&args),
        Command::Eval(args) => eval::run(&args),
        Command::Fit(target) => fit::run(&target),
        Command::Score(args) => score::run(&args),
        Command::Generate(args) => generate::run(&args),
        Command::Chat(args) => chat::run(&args),
        Command::Serve(args) => serve::run(&args),
        Command::Bench(benchmark) => bench::run(&benchmark),
        Command::Models => models::run(),
        Command::Devices(args) => devices::run(&args),
        Command::Report(action) => report::run(&action),
        Command::Completions { shell } => completions(shell),
    };
    io::stdout().flush().ok();
    let Err(error) = outcome else { return 0 };
    let mut causes = error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>());
    if causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
        // Whoever was reading has seen enough.
        return 0;
    }
    note(format_args!("error: {}", explain_chain(&error)));
    if error.is::<BadUsage>() { 2 } else { 1 }
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // Written straight to a closed pipe, it would panic.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "furcate", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

#[test]
fn each_commands_help_has_an_example_that_parses() {
    let mut waiting: Vec<_> = Cli::command().get_subcommands().cloned().collect();
    while let Some(command) = waiting.pop() {
        let help = command
            .get_after_help()
            .unwrap_or_else(|| panic!("{command} has none"))
            .to_string();
        for example in help.lines().skip(1) {
            let line = example[example.find("furcate").unwrap()..].trim_end_matches(')');
            let mut words = Vec::new();
            for (index, part) in line.split('\'').enumerate() {
                match index % 2 {
                    0 => words.extend(part.split_whitespace()),
                    _ => words.push(part),
                }
            }
            Cli::try_parse_from(words).unwrap_or_else(|error| panic!("{example}: {error}"));
        }
        waiting.extend(command.get_subcommands().cloned());
    }
}
