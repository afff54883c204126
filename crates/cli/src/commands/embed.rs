//! `furcate embed`: a vector for one text, each record, or each row of a table.

use std::path::PathBuf;

use anyhow::Result;
use clap::ArgGroup;
use furcate_core::json::Json;
use furcate_engine::{EmbedRequest, PoolingMode};
use furcate_records::Form;
use furcate_tables::{EmbedRun, RecordRun};

use crate::flags::parsers::{count, one_of};
use crate::flags::{ColumnArgs, ModelArgs, OutputArgs};
use crate::results::{Printer, readable};

#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("input").required(true),
    after_help = "Examples:\n  \
        furcate embed --model Qwen/Qwen3-Embedding-0.6B examples/new-tickets.csv --out vectors.parquet\n  \
        furcate embed --model Qwen/Qwen3-Embedding-0.6B --prompt-name query --text 'Where is my parcel?'"
)]
pub struct Args {
    /// Lines of {"id"?, "text", "prompt_name"?, "instruction"?, "dimensions"?}, or a table: CSV,
    /// TSV, a workbook or Parquet. - is standard input.
    #[arg(group = "input")]
    file: Option<PathBuf>,
    /// One text, instead of a file.
    #[arg(long, group = "input", allow_hyphen_values = true, conflicts_with_all = ["column", "sheet"])]
    text: Option<String>,
    /// One of the checkpoint's prompts, which goes before each text. Queries usually need `query`.
    #[arg(long, value_name = "NAME")]
    prompt_name: Option<String>,
    /// Embed the texts as queries for this task, in Qwen3-Embedding's wording.
    #[arg(long, value_name = "TEXT", conflicts_with = "prompt_name")]
    instruction: Option<String>,
    /// Keep only the first N values of each vector.
    #[arg(long, value_name = "N", value_parser = count())]
    dimensions: Option<usize>,
    /// Cut a text that is too long, instead of refusing it.
    #[arg(long)]
    truncate: bool,
    /// How the model was trained to pool [default: as its files say].
    #[arg(long, value_parser = one_of::<PoolingMode>(PoolingMode::NAMES))]
    pooling: Option<PoolingMode>,
    #[command(flatten)]
    table: ColumnArgs,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: &Args) -> Result<()> {
    args.model.name()?;
    let output = args.output.options();
    let table = args.table.options();
    let mut settings = EmbedRequest::default();
    settings.prompt_name.clone_from(&args.prompt_name);
    settings.instruction.clone_from(&args.instruction);
    settings.dimensions = args.dimensions;
    settings.truncate = args.truncate;
    let open = || {
        args.model.open(|load| {
            load.pooling = args.pooling;
            output.restore_kv_type(load);
        })
    };
    let mut printer = Printer::new(&output);

    // Records are rows too, so they can go to a table.
    let asked_form = output
        .out
        .as_deref()
        .map(Form::named_by)
        .transpose()?
        .flatten();
    let writes_table = asked_form.is_some_and(|form| form != Form::Json);
    let records = match &args.file {
        Some(file) if writes_table || args.table.is_table(file) => {
            let run = EmbedRun::new(file, &table, &output)?;
            let engine = open()?;
            printer.heading = readable::table_row(&table.column, &["embedding".to_owned()]);
            let summary = run.embed(&engine, &settings, &mut printer)?;
            return printer.finish(&summary, &engine, "read");
        }
        Some(file) => RecordRun::new(file, table.encoding.as_deref(), &output)?,
        None => {
            let text = Json::String(args.text.clone().unwrap_or_default());
            RecordRun::of_one(Json::Object(vec![("text".to_owned(), text)]), &output)?
        }
    };
    let engine = open()?;
    let summary = records.embed(&engine, &settings, &mut printer)?;
    printer.finish(&summary, &engine, "read")
}
