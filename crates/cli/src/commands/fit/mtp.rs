use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use furcate_fit_mtp::{FitOptions, FitStatus, check_prompts, corpus_path, fit};
use furcate_records::check_new_file;
use serde_json::json;

use crate::commands::generate::bare_request;
use crate::failure::{BadUsage, at_record, explain, explain_chain, flag};
use crate::input::InputArgs;
use crate::model::{ModelArgs, count};
use crate::terminal::{bar, note};

/// Where there is no terminal for a bar, a line comes this often.
const LINE_EVERY: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  furcate fit mtp --prompts prompts.jsonl --out head.safetensors --minutes 60"
)]
pub struct Args {
    /// An input file of `generate`, with prompts of the kinds that the head will meet.
    #[arg(long, value_name = "FILE")]
    prompts: PathBuf,
    /// The head's file. The continuations go to HEAD.corpus.
    #[arg(long, value_name = "HEAD")]
    out: PathBuf,
    /// Go on from those files.
    #[arg(long, conflicts_with = "force")]
    resume: bool,
    /// Overwrite those files.
    #[arg(long)]
    force: bool,
    /// The time for the whole fit, earlier stretches included.
    #[arg(long, value_name = "N", default_value = "60", value_parser = minutes)]
    minutes: Duration,
    /// The most times that training goes through the continuations.
    #[arg(long, value_name = "N", default_value_t = FitOptions::default().epochs, value_parser = count())]
    epochs: usize,
    /// The most tokens of a continuation.
    #[arg(long, value_name = "N", default_value_t = FitOptions::default().max_tokens, value_parser = count())]
    max_tokens: usize,
    /// How many of the output's commonest tokens the head chooses among.
    #[arg(long, value_name = "N", default_value_t = FitOptions::default().vocabulary, value_parser = count())]
    draft_vocabulary: usize,
    /// The drafts in a row that the head learns.
    #[arg(long, value_name = "N", default_value_t = FitOptions::default().depth, value_parser = crate::model::count_up_to(8))]
    draft_depth: usize,
    /// The optimiser's rate.
    #[arg(long, value_name = "X", default_value_t = FitOptions::default().learning_rate)]
    learning_rate: f32,
    /// The tokens that one step learns from.
    #[arg(long, value_name = "N", default_value_t = FitOptions::default().batch_tokens, value_parser = count())]
    batch_tokens: usize,
    /// Write the result as JSON, even to a terminal.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    model: ModelArgs,
}

fn minutes(text: &str) -> Result<Duration, &'static str> {
    let time = text
        .parse()
        .ok()
        .and_then(|minutes: f64| Duration::try_from_secs_f64(60.0 * minutes).ok());
    time.filter(|time| !time.is_zero())
        .ok_or("give a number of minutes above 0")
}

pub fn run(args: &Args) -> Result<()> {
    args.model.name()?;
    let corpus = corpus_path(&args.out);
    for path in [&args.out, &corpus] {
        check_new_file(path, std::slice::from_ref(&args.prompts), true)?;
        if path.is_file() && !args.resume && !args.force {
            bail!(
                "{} exists; continue the fit with --resume, or start again with --force",
                path.display()
            );
        }
    }
    let numbered = args
        .input
        .open(&args.prompts)?
        .parse_records(usize::MAX, bare_request)?;
    let (lines, prompts): (Vec<_>, Vec<_>) = numbered.into_iter().unzip();
    check_prompts(prompts.len()).with_context(|| args.prompts.display().to_string())?;
    let mut options = FitOptions::default();
    (options.budget, options.epochs, options.max_tokens) =
        (args.minutes, args.epochs, args.max_tokens);
    (options.vocabulary, options.learning_rate) = (args.draft_vocabulary, args.learning_rate);
    (options.batch_tokens, options.resume) = (args.batch_tokens, args.resume);
    options.depth = args.draft_depth;
    let engine = args.model.open()?;

    let (progress, mut next_line) = (
        bar(Some(args.minutes.as_secs()), "{bar:20} {wide_msg}"),
        LINE_EVERY,
    );
    let fitted = fit(&engine, &prompts, &args.out, &options, &mut |status| {
        progress.set_position(status.elapsed.as_secs());
        progress.set_message(describe(status));
        if progress.is_hidden() && status.elapsed >= next_line {
            note(describe(status));
            next_line = status.elapsed + LINE_EVERY;
        }
    });
    drop(progress);
    let status = fitted.map_err(|error| match error.field() {
        [_, _, ..] => {
            let placed = explain_chain(&at_record(error, |nth| format!("line {}", lines[nth])));
            anyhow::anyhow!("{}, {placed}", args.prompts.display())
        }
        [setting] => BadUsage(format!("{}: {}", flag(setting), error.message())).into(),
        _ if args.out.is_file() => {
            anyhow::anyhow!(
                "{}. {} still holds the last good head",
                explain(&error),
                args.out.display()
            )
        }
        _ => error.into(),
    })?;

    let result = json!({
        "seconds": status.elapsed.as_secs_f64(),
        "prompts": status.prompts,
        "generated_tokens": status.generated_tokens,
        "trained_tokens": status.trained_tokens,
        "held_out_tokens": status.held_out_tokens,
        "acceptance": status.acceptance,
    });
    let readable = !args.json && io::stdout().is_terminal();
    writeln!(
        io::stdout(),
        "{}",
        if readable {
            describe(&status)
        } else {
            result.to_string()
        }
    )?;
    note(format_args!(
        "Use it with --drafter {}. Only --resume needs {}.",
        args.out.display(),
        corpus.display()
    ));
    Ok(())
}

fn describe(status: &FitStatus) -> String {
    let work = match status.trained_tokens {
        0 => format!(
            "{} prompts continued, {} tokens",
            status.prompts, status.generated_tokens
        ),
        trained => format!("{trained} tokens trained on"),
    };
    let loss = status
        .loss
        .map(|loss| format!(", loss {loss:.2}"))
        .unwrap_or_default();
    let accepted = status
        .acceptance
        .map(|share| format!(", {:.1}% of held-out drafts right", 100.0 * share));
    format!(
        "{:.0} min: {work}{loss}{}",
        status.elapsed.as_secs_f64() / 60.0,
        accepted.unwrap_or_default()
    )
}
