//! `furcate score`: the log-probabilities of each record's choices.

use std::path::PathBuf;

use anyhow::Result;
use furcate_engine::Strategy;
use furcate_engine::settings::ModelSettings;
use furcate_tables::RecordRun;

use crate::flags::parsers::{one_of, within};
use crate::flags::{InputArgs, ModelArgs, OutputArgs};
use crate::results::{Printer, readable};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  furcate score --model Qwen/Qwen3-0.6B examples/choices.jsonl")]
pub struct Args {
    /// Lines of {"id"?, "context", "choices": […], "gold"?}; - is standard input.
    file: PathBuf,
    /// shared computes each context once. All three give the same bits.
    #[arg(long, default_value_t, value_parser = one_of::<Strategy>(Strategy::NAMES))]
    strategy: Strategy,
    /// The rows of a padded batch, or the records that are packed together.
    #[arg(long, value_name = "N", default_value_t = ModelSettings::default().batch_size, value_parser = within(ModelSettings::BATCH_SIZES))]
    batch_size: usize,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: &Args) -> Result<()> {
    args.model.name()?;
    let output = args.output.options();
    let run = RecordRun::new(&args.file, args.input.encoding.as_deref(), &output)?;
    let engine = args.model.open(|load| output.restore_kv_type(load))?;
    let engine = engine.with_limits(|limits| limits.batch_size = args.batch_size);

    let mut printer = Printer::new(&output);
    printer.heading = readable::score_row("id", "prediction", "gold", "log-probabilities");
    let summary = run.score(&engine, args.strategy, &mut printer)?;
    printer.finish(&summary, &engine, "computed")
}
