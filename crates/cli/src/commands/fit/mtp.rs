//! `furcate fit mtp`: fits a head that drafts tokens, on the model's own continuations.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use furcate_core::Error;
use furcate_fit_mtp::{FitOptions, FitStatus, check_prompts, corpus_path, fit};
use furcate_records::check_new_file;
use furcate_tables::internal::{at_record, bare_request};
use serde_json::json;

use crate::failure::{BadUsage, explain};
use crate::flags::parsers::{count, within};
use crate::flags::{InputArgs, ModelArgs};
use crate::terminal::{bar, is_readable, note};

/// Where there is no terminal for a bar, a line of progress comes this often.
const LINE_INTERVAL: Duration = Duration::from_secs(60);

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
    #[arg(long, value_name = "N", default_value_t = FitOptions::default().depth, value_parser = within(1..=8))]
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
    let minutes: f64 = text.parse().unwrap_or_default();
    match Duration::try_from_secs_f64(60.0 * minutes) {
        Ok(time) if !time.is_zero() => Ok(time),
        _ => Err("give a number of minutes above 0"),
    }
}

impl Args {
    fn options(&self) -> FitOptions {
        let mut options = FitOptions::default();
        options.budget = self.minutes;
        options.epochs = self.epochs;
        options.max_tokens = self.max_tokens;
        options.vocabulary = self.draft_vocabulary;
        options.depth = self.draft_depth;
        options.learning_rate = self.learning_rate;
        options.batch_tokens = self.batch_tokens;
        options.resume = self.resume;
        options
    }

    /// Says which prompt or flag an error is about. `lines` are those of the prompts.
    fn locate(&self, error: Error, lines: &[usize]) -> anyhow::Error {
        match error.field() {
            [_list, _index, ..] => {
                let file = self.prompts.display();
                at_record(error, |index| format!("{file}, line {}", lines[index])).into()
            }
            [_setting] => BadUsage::of_setting(&error).into(),
            [] if self.out.is_file() => {
                let head = self.out.display();
                anyhow!("{}. {head} still holds the last good head", explain(&error))
            }
            [] => error.into(),
        }
    }
}

pub fn run(args: &Args) -> Result<()> {
    args.model.name()?;
    let corpus = corpus_path(&args.out);
    for path in [&args.out, &corpus] {
        let may_exist = true;
        check_new_file(path, std::slice::from_ref(&args.prompts), may_exist)?;
        if path.is_file() && !args.resume && !args.force {
            let remedy = "continue the fit with --resume, or start again with --force";
            bail!("{} exists; {remedy}", path.display());
        }
    }
    let source = args.input.open(&args.prompts)?;
    let records = source.parse_records(usize::MAX, bare_request)?;
    let (lines, prompts): (Vec<_>, Vec<_>) = records.into_iter().unzip();
    check_prompts(prompts.len()).context(args.prompts.display().to_string())?;
    let engine = args.model.open(|_| {})?;

    let bar = bar(Some(args.minutes.as_secs()), "{bar:20} {wide_msg}");
    let mut next_line_due = LINE_INTERVAL;
    let fitted = fit(
        &engine,
        &prompts,
        &args.out,
        &args.options(),
        &mut |status| {
            bar.set_position(status.elapsed.as_secs());
            bar.set_message(describe(status));
            if bar.is_hidden() && status.elapsed >= next_line_due {
                note(describe(status));
                next_line_due = status.elapsed + LINE_INTERVAL;
            }
        },
    );
    bar.finish_and_clear();
    let status = fitted.map_err(|error| args.locate(error, &lines))?;

    if is_readable(args.json) {
        writeln!(io::stdout(), "{}", describe(&status))?;
    } else {
        let result = json!({
            "seconds": status.elapsed.as_secs_f64(),
            "prompts": status.prompts,
            "generated_tokens": status.generated_tokens,
            "trained_tokens": status.trained_tokens,
            "held_out_tokens": status.held_out_tokens,
            "acceptance": status.acceptance,
        });
        writeln!(io::stdout(), "{result}")?;
    }
    note(format_args!(
        "Use it with --drafter {}. Only --resume needs {}.",
        args.out.display(),
        corpus.display()
    ));
    Ok(())
}

fn describe(status: &FitStatus) -> String {
    let mut text = format!("{:.0} min: ", status.elapsed.as_secs_f64() / 60.0);
    if status.trained_tokens == 0 {
        let tokens = status.generated_tokens;
        text += &format!("{} prompts continued, {tokens} tokens", status.prompts);
    } else {
        text += &format!("{} tokens trained on", status.trained_tokens);
    }
    if let Some(loss) = status.loss {
        text += &format!(", loss {loss:.2}");
    }
    if let Some(rate) = status.acceptance {
        text += &format!(", {:.1}% of held-out drafts right", 100.0 * rate);
    }
    text
}
