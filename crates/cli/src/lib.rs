//! The `furcate` command, which parses arguments and prints. It is a library only so that the
//! Python package can install it as a script, and promises no stability.
#![doc(hidden)]

mod commands;
mod failure;
mod flags;
mod likely_command;
mod next_command;
mod quality;
mod results;
mod suggestions;
mod terminal;
mod word_wrap;

use std::ffi::OsString;
use std::io::{self, Write};

use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{
    bench, cache, chat, decide, devices, embed, eval, fit, generate, models, pull, report, rerank,
    score, serve,
};

use crate::failure::BadUsage;
pub use crate::flags::REMOTE_STAGES;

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
    /// Measure the answers on a labelled table.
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
    /// Turn texts into vectors, for search.
    Embed(embed::Args),
    /// Score how well documents fit a query.
    Rerank(rerank::Args),
    /// Serve models over HTTP, with OpenAI's and Anthropic's APIs, and one for questions.
    Serve(serve::Args),
    /// Run a benchmark, print its table and write its report.
    #[command(subcommand, after_help = "Example:\n  furcate bench native")]
    Bench(bench::Benchmark),
    /// Show, chart and compare benchmark reports.
    #[command(subcommand, after_help = report::EXAMPLE)]
    Report(report::Action),
    /// Download a model.
    Pull(pull::Args),
    /// List the downloaded models, with their sizes and whether furcate runs them, or delete one.
    Models(models::Args),
    /// Show or clear the states that --cache-dir keeps on disk.
    Cache(cache::Args),
    /// List the back ends and devices, or check one.
    Devices(devices::Args),
    /// Print the script that completes furcate's arguments in a shell.
    #[command(after_help = "Example:\n  source <(furcate completions bash)")]
    Completions {
        /// The shell.
        shell: clap_complete::Shell,
    },
}

/// Runs a command line, and returns its exit status.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let arguments = Vec::from_iter(arguments);
    let words = arguments
        .iter()
        .skip(1)
        .map(|word| word.to_string_lossy().into_owned());
    let words = Vec::from_iter(words);
    if let Some(likely) = likely_command::for_other_programs_command(&words) {
        let message = format!("there is no command {}\nTry: {likely}", words[0]);
        return failure::report(&BadUsage(message).into(), &words);
    }
    let outcome = match Cli::parse_from(arguments).command {
        Command::Decide(args) => decide::run(&args),
        Command::Eval(args) => eval::run(&args),
        Command::Fit(target) => fit::run(&target),
        Command::Score(args) => score::run(&args),
        Command::Generate(args) => generate::run(&args),
        Command::Chat(args) => chat::run(args),
        Command::Embed(args) => embed::run(&args),
        Command::Rerank(args) => rerank::run(&args),
        Command::Serve(args) => serve::run(&args),
        Command::Bench(benchmark) => bench::run(&benchmark),
        Command::Pull(args) => pull::run(&args),
        Command::Models(args) => models::run(&args),
        Command::Cache(args) => cache::run(&args),
        Command::Devices(args) => devices::run(&args),
        Command::Report(action) => report::run(&action),
        Command::Completions { shell } => print_completions(shell),
    };
    io::stdout().flush().ok();
    match outcome {
        Ok(()) => 0,
        Err(error) => failure::report(&error, &words),
    }
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // clap_complete would panic if it wrote straight to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "furcate", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

#[test]
fn each_commands_help_has_an_example_that_parses() {
    let mut commands: Vec<_> = Cli::command().get_subcommands().cloned().collect();
    while let Some(command) = commands.pop() {
        let help = command.get_after_help();
        let help = help.unwrap_or_else(|| panic!("{command} has no example"));
        for example in help.to_string().lines().skip(1) {
            let line = example[example.find("furcate").unwrap()..].trim_end_matches(')');
            let mut words = Vec::new();
            for (index, part) in line.split('\'').enumerate() {
                let is_quoted = index % 2 == 1;
                if is_quoted {
                    words.push(part);
                } else {
                    words.extend(part.split_whitespace());
                }
            }
            Cli::try_parse_from(words).unwrap_or_else(|error| panic!("{example}: {error}"));
        }
        commands.extend(command.get_subcommands().cloned());
    }
}
