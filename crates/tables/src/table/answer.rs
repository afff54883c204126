//! A run that asks the same questions about each row of a table.

use std::path::Path;
use std::sync::Arc;

use furcate_core::Result;
use furcate_engine::{Engine, Question};
use furcate_records::{AnswerColumns, Source, Table};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::options::AnswerOptions;
use super::plan::TablePlan;
use crate::answerer::Answerer;
use crate::observer::Observer;
use crate::prompts::Prompts;
use crate::summary::RunSummary;

/// A run that asks the same questions about each row of a table, checked and ready for a model.
pub struct TableRun {
    /// The input, at its first row.
    table: Table,
    plan: TablePlan,
    prompts: Prompts,
}

impl TableRun {
    /// Refuses what would stop the run, before any model is loaded. For that it reads the whole of
    /// a file once. The input `-` is standard input.
    pub fn new(input: &Path, questions: &[Question], options: &AnswerOptions) -> Result<Self> {
        let prompts = options.prompts.read_for(&options.output)?;
        prompts.check_questions(questions)?;
        let marks_unsure = options.prompts.min_probability.is_some();
        let columns = |table: &Table, source: &Source| {
            AnswerColumns::new(questions, marks_unsure, table, source.name())
        };
        let (table, mut plan) = TablePlan::new(input, options, columns)?;
        plan.questions = questions.to_vec();
        let thresholds = prompts.options.min_probabilities();
        plan.min_probabilities = questions
            .iter()
            .map(|question| thresholds.of(&question.id))
            .collect();
        Ok(Self {
            table,
            plan,
            prompts,
        })
    }

    /// Answers the rows. One that is bad gets an error in its place, and the others go on.
    pub fn answer(self, engine: &Engine, observer: &mut dyn Observer) -> Result<RunSummary> {
        let Self {
            table,
            plan,
            prompts,
        } = self;
        let options = &plan.options;
        let engine = prompts.attach_heads(engine)?;
        let answerer = Answerer::new(
            engine.clone(),
            Arc::new(prompts.decider(&engine)?),
            plan.questions.clone(),
            options.strategy(),
            plan.added_columns.clone(),
        );
        // `FILE.resume` stores this, so it cannot change.
        let questions_digest = format!("{:x}", Sha256::digest(format!("{:?}", plan.questions)));
        let identity = json!([
            "table",
            prompts.identity(),
            [options.table.column, options.table.sheet, questions_digest],
            options.output.json,
            options.decimal_comma
        ]);
        plan.run(table, &engine, identity, &answerer, observer)
    }
}
