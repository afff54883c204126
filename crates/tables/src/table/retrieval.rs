//! Runs that give each row of a table its vector, or its score for a query.

use std::path::Path;

use furcate_core::Result;
use furcate_engine::{EmbedRequest, Engine, RerankRequest};
use furcate_records::{AnswerColumns, Form, Kind, Source, Table};
use serde_json::json;

use super::options::AnswerOptions;
use super::plan::TablePlan;
use crate::conflict::Conflict;
use crate::input::TableOptions;
use crate::observer::Observer;
use crate::output::OutputOptions;
use crate::retrieving::{Query, RowEmbedder, RowReranker};
use crate::summary::RunSummary;

/// A run that adds the column `embedding` to a table, checked and ready for a model.
pub struct EmbedRun {
    table: Table,
    plan: TablePlan,
}

/// A run that adds the column `score` to a table, checked and ready for a model.
pub struct RerankRun {
    table: Table,
    plan: TablePlan,
    query: Query,
}

fn options_of(table: &TableOptions, output: &OutputOptions) -> AnswerOptions {
    AnswerOptions {
        table: table.clone(),
        output: output.clone(),
        ..AnswerOptions::default()
    }
}

impl EmbedRun {
    /// Refuses what would stop the run, before any model is loaded.
    pub fn new(input: &Path, table: &TableOptions, output: &OutputOptions) -> Result<Self> {
        if output.form()? == Some(Form::Workbook) {
            return Err(Conflict::VectorsToWorkbook.into());
        }
        let columns = |table: &Table, source: &Source| {
            AnswerColumns::of_one("embedding", Kind::Vector(0), table, source.name())
        };
        let (table, plan) = TablePlan::new(input, &options_of(table, output), columns)?;
        Ok(Self { table, plan })
    }

    /// Embeds the rows with `settings`. Rows of JSON whose text is `text` are records, and may have
    /// settings of their own.
    pub fn embed(
        mut self,
        engine: &Engine,
        settings: &EmbedRequest,
        observer: &mut dyn Observer,
    ) -> Result<RunSummary> {
        let has_records = self.table.form == Form::Json && self.table.text_columns == ["text"];
        let mut embedder = RowEmbedder::new(engine, settings)?;
        embedder.reads_records = has_records;
        if self.plan.writes_parquet() {
            let first_row = self.plan.assembly().table()?.rows.next().transpose()?;
            let dimensions = embedder.fix_dimensions(first_row.as_ref());
            self.plan.added_columns.kinds[0] = Kind::Vector(dimensions);
        }
        let identity = json!([
            "embed table",
            self.plan.table_identity(),
            embedder.identity()
        ]);
        self.plan
            .run(self.table, engine, identity, &embedder, observer)
    }
}

impl RerankRun {
    /// Refuses what would stop the run, before any model is loaded.
    pub fn new(
        input: &Path,
        query: Query,
        table: &TableOptions,
        output: &OutputOptions,
    ) -> Result<Self> {
        let columns = |table: &Table, source: &Source| {
            if let Query::Column(name) = &query {
                table
                    .require(name)
                    .map_err(|error| error.at(source.name()))?;
            }
            AnswerColumns::of_one("score", Kind::Number, table, source.name())
        };
        let (table, plan) = TablePlan::new(input, &options_of(table, output), columns)?;
        Ok(Self { table, plan, query })
    }

    /// Scores the rows. Of `settings`, the query and the documents play no part.
    pub fn rerank(
        self,
        engine: &Engine,
        settings: &RerankRequest,
        observer: &mut dyn Observer,
    ) -> Result<RunSummary> {
        let reranker = RowReranker::new(engine, self.query, settings)?;
        let identity = json!([
            "rerank table",
            self.plan.table_identity(),
            reranker.identity()
        ]);
        self.plan
            .run(self.table, engine, identity, &reranker, observer)
    }
}
