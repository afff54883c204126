//! `furcate rerank`: how well each document, or each row of a table, fits a query.

use std::path::PathBuf;

use anyhow::Result;
use furcate_engine::RerankRequest;
use furcate_tables::{Query, RecordRun, RerankRun};

use crate::flags::{ColumnArgs, ModelArgs, OutputArgs};
use crate::results::{Printer, readable};

const DEFAULT_QUERY_COLUMN: &str = "query";

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    furcate rerank --model Qwen/Qwen3-Reranker-0.6B examples/searches.jsonl\n  \
    furcate rerank --model Qwen/Qwen3-Reranker-0.6B examples/new-tickets.csv --query 'charged twice'")]
pub struct Args {
    /// Lines of {"id"?, "query", "documents": […], "instruction"?}, or a table with a document in
    /// each row. - is standard input.
    file: PathBuf,
    /// What makes a document relevant [default: that it answers a web search].
    #[arg(long, value_name = "TEXT")]
    instruction: Option<String>,
    /// Cut a document that is too long, instead of refusing it.
    #[arg(long)]
    truncate: bool,
    /// The query for all rows.
    #[arg(
        long,
        value_name = "TEXT",
        allow_hyphen_values = true,
        help_heading = "Tables"
    )]
    query: Option<String>,
    /// The column that has each row's query [default: query].
    #[arg(
        long,
        value_name = "NAME",
        conflicts_with = "query",
        help_heading = "Tables"
    )]
    query_column: Option<String>,
    #[command(flatten)]
    table: ColumnArgs,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    output: OutputArgs,
}

impl Args {
    /// What a table's rows are scored for. A file of records has none.
    fn table_query(&self) -> Option<Query> {
        match (&self.query, &self.query_column) {
            (Some(text), _) => Some(Query::Text(text.clone())),
            (None, Some(column)) => Some(Query::Column(column.clone())),
            (None, None) => {
                let is_table = self.table.is_table(&self.file);
                is_table.then(|| Query::Column(DEFAULT_QUERY_COLUMN.to_owned()))
            }
        }
    }
}

pub fn run(args: &Args) -> Result<()> {
    args.model.name()?;
    let output = args.output.options();
    let table = args.table.options();
    let mut settings = RerankRequest::default();
    settings.instruction.clone_from(&args.instruction);
    settings.truncate = args.truncate;
    let open = || args.model.open(|load| output.restore_kv_type(load));
    let mut printer = Printer::new(&output);

    let Some(query) = args.table_query() else {
        let run = RecordRun::new(&args.file, table.encoding.as_deref(), &output)?;
        let engine = open()?;
        let summary = run.rerank(&engine, &settings, &mut printer)?;
        return printer.finish(&summary, &engine, "read");
    };
    let run = RerankRun::new(&args.file, query, &table, &output)?;
    let engine = open()?;
    printer.heading = readable::table_row(&table.column, &["score".to_owned()]);
    let summary = run.rerank(&engine, &settings, &mut printer)?;
    printer.finish(&summary, &engine, "read")
}
