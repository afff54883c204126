//! Python's keywords are the command's flags.

use std::cmp::Reverse;
use std::sync::LazyLock;

use anyhow::{Result, bail};
use clap::{CommandFactory, Parser};
use furcate_cli::model::{ModelArgs, count_up_to, one_of};
use furcate_cli::questions::{PromptArgs, share};
use furcate_cli::settings::Settings;
use furcate_cli::speculation::SpeculationArgs;
use furcate_engine::Readout;

/// Each keyword with a value. One with several values comes several times.
pub type Keywords = Vec<(String, String)>;

#[derive(Parser)]
pub struct EngineFlags {
    #[arg(long, default_value_t = 16, value_parser = count_up_to(4096))]
    pub batch_size: usize,
    #[command(flatten)]
    pub model: ModelArgs,
    #[command(flatten)]
    pub speculation: SpeculationArgs,
    #[command(flatten)]
    pub settings: Settings,
}

#[derive(Parser)]
pub struct PromptFlags {
    #[arg(long, default_value_t, value_parser = one_of::<Readout>(Readout::NAMES))]
    pub readout: Readout,
    #[command(flatten)]
    pub prompts: PromptArgs,
}

#[derive(Parser)]
pub struct EvalFlags {
    #[arg(long, value_delimiter = ',', value_parser = one_of::<Readout>(Readout::NAMES))]
    pub readout: Vec<Readout>,
    #[arg(long, value_parser = share)]
    pub accuracy: f64,
    #[command(flatten)]
    pub prompts: PromptArgs,
}

pub fn parse<T: Parser>(keywords: &Keywords) -> Result<T> {
    let (command, mut words) = (T::command(), vec![String::new()]);
    for (name, value) in keywords {
        let Some(argument) = command.get_arguments().find(|own| own.get_id() == name) else {
            bail!("there is no keyword {name:?}");
        };
        let flag = format!("--{}", argument.get_long().unwrap_or_default());
        match (argument.get_action().takes_values(), &value[..]) {
            (false, "false") => {}
            (false, "true") => words.push(flag),
            _ => words.push(format!("{flag}={value}")),
        }
    }
    T::try_parse_from(words).or_else(|error| {
        let text = error.to_string();
        let lines = text
            .trim_start_matches("error: ")
            .lines()
            .take_while(|line| !line.is_empty());
        bail!(Vec::from_iter(lines.map(str::trim)).join(" "))
    })
}

/// A message, with keywords where it named flags.
pub fn for_flags(message: String) -> String {
    static FLAGS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let commands = [EngineFlags::command(), EvalFlags::command()];
        let flags = commands
            .iter()
            .flat_map(|own| own.get_arguments().flat_map(|own| own.get_long()));
        let mut flags = Vec::from_iter(flags.chain(["out", "force"]).map(str::to_owned));
        flags.sort_by_key(|flag| Reverse(flag.len()));
        flags
    });
    FLAGS.iter().fold(message, |text, flag| {
        text.replace(&format!("--{flag}"), &flag.replace('-', "_"))
    })
}
