//! `evaluate` and `fit_answers`, on a table in memory that holds the right answers.

use std::path::Path;

use furcate_core::Result;
use furcate_engine::{Engine, FitProgress, Question};
use furcate_records::{Table, check_new_file, write_whole};
use furcate_tables::internal::fit_json;
use furcate_tables::{Evaluation, LabelledTable, PromptSettings};

use crate::call::{Notes, Output};
use crate::failure::message;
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
        if let Some(remark) = evaluation.remark_on_repeats() {
            notes.warn(remark);
        }
        let row_count = evaluation.row_count() as u64;
        let mut lines = Vec::new();
        for contender in evaluation.contenders(engine, &readouts)? {
            let mut progress = |done| notes.step(&contender.name, done as u64, row_count);
            for finding in evaluation.measure(&contender, &mut progress)? {
                lines.push(finding.to_json(keywords.accuracy));
            }
        }
        Output::json(&lines)
    }

    pub fn fit(self, engine: &Engine, out: &Path, force: bool, notes: &Notes) -> Result<Output> {
        check_new_file(out, &[], force)?;
        let mut table = self.read(notes)?;
        table.leave_out_unfittable_extractions(|remark| notes.warn(remark));
        let row_count = table.examples().len() as u64;
        let question_count = table.questions().len() as u64;
        let fitted = table.fit_heads(engine, &mut |progress| match progress {
            FitProgress::Read(done) => notes.step("reading", done as u64, row_count),
            FitProgress::Solved(done) => notes.step("solving", done as u64, question_count),
            _ => {}
        })?;
        write_whole(out, fitted.heads.to_bytes())?;

        let mut progress = |done, total| notes.step("without heads", done as u64, total as u64);
        let before = table.quality_without_heads(engine, &fitted.reports, &mut progress);
        let before = before.unwrap_or_else(|error| {
            let cause = message(&error);
            notes.warn(format!("the accuracy without heads is unknown: {cause}"));
            Vec::new()
        });
        let mut lines = Vec::new();
        for (index, (report, question)) in fitted.reports.iter().zip(table.questions()).enumerate()
        {
            lines.push(fit_json(report, question, before.get(index)));
        }
        Output::json(&lines)
    }

    fn read(self, notes: &Notes) -> Result<LabelledTable> {
        let mut table = LabelledTable::of_table(self.table, &self.questions)?;
        table.leave_out_unlabelled_extractions(|remark| notes.warn(remark));
        Ok(table)
    }
}
