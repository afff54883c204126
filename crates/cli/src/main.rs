//! The `furcate` command: arguments, files and progress.

mod commands;
mod input;
mod model;
mod output;
mod run;
mod speculation;
mod terminal;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::commands::{bench, decide, devices, generate, score};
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
    /// Answer questions about a text, reading the text once.
    Decide(decide::Args),
    /// Score the choices of multiple-choice records.
    Score(score::Args),
    /// Continue prompts and answer chats.
    Generate(generate::Args),
    /// Run a benchmark, print its table and write its report.
    #[command(subcommand)]
    Bench(bench::Benchmark),
    /// List the back ends and devices, or check one.
    Devices(devices::Args),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Decide(args) => decide::run(&args),
        Command::Score(args) => score::run(&args),
        Command::Generate(args) => generate::run(&args),
        Command::Bench(benchmark) => bench::run(&benchmark),
        Command::Devices(args) => devices::run(&args),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        // Whoever was reading has seen enough.
        return ExitCode::SUCCESS;
    }
    note(format_args!("error: {error:#}"));
    ExitCode::from(if error.is::<BadUsage>() { 2 } else { 1 })
}

/// A mistake in the arguments that their parser cannot see.
#[derive(Debug)]
struct BadUsage(String);

impl std::fmt::Display for BadUsage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadUsage {}
