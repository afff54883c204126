//! `evaluate` and `fit_answers`, on a table in memory that holds the right answers.

use std::path::Path;

use furcate_core::Result;
use furcate_engine::{Engine, FitProgress, Question};
use furcate_records::{Table, check_new_file, write_whole};
use furcate_tables::internal::{fit_json, leave_out_extractions};
use furcate_tables::{Evaluation, LabelledTable, PromptSettings};

use crate::call::{Notes, Output};
use crate::keywords::EvalKeywords;

/// A table whose labels are not read yet.
pub struct LabelledRows {
    pub table: Table,
    pub questions: Vec<Question>,
}

impl LabelledRows {
    pub fn evaluate(
        self,
        engine: &Engine,
        prompts: &PromptSettings,
        keywords: &EvalKeywords,
        notes: &Notes,
    ) -> Result<Output> {
        let readouts = keywords.readouts()?;
        let evaluation = Evaluation::new(self.read(notes)?, prompts.read()?)?;
        let row_count = evaluation.row_count() as u64;
        let mut lines = Vec::new();
        for contender in evaluation.contenders(engine, &readouts)? {
            let mut progress = |done| notes.step(&contender.name, done as u64, row_count);
            for finding in evaluation.measure(&contender, &mut progress)? {
                lines.push(finding.to_json(keywords.accuracy, prompts.min_probability));
            }
        }
        Output::json(&lines)
    }

    pub fn fit(self, engine: &Engine, out: &Path, force: bool, notes: &Notes) -> Result<Output> {
        check_new_file(out, &[], force)?;
        let table = self.read(notes)?;
        let row_count = table.examples().len() as u64;
        let question_count = table.questions().len() as u64;
        let fitted = table.fit_heads(engine, &mut |progress| match progress {
            FitProgress::Read(done) => notes.step("reading", done as u64, row_count),
            FitProgress::Solved(done) => notes.step("solving", done as u64, question_count),
            _ => {}
        })?;
        write_whole(out, fitted.heads.to_bytes())?;
        let reports = fitted.reports.iter().zip(table.questions());
        let lines = reports.map(|(report, question)| fit_json(report, question));
        Output::json(&lines.collect::<Vec<_>>())
    }

    fn read(self, notes: &Notes) -> Result<LabelledTable> {
        let questions = leave_out_extractions(self.questions, |remark| notes.warn(remark))?;
        LabelledTable::of_table(self.table, &questions)
    }
}
