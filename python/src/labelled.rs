//! `eval` and `fit answers`, on a table in memory.

use std::path::Path;

use anyhow::Result;
use furcate_cli::comparison::Comparison;
use furcate_cli::quality::fit_json;
use furcate_cli::questions::{examples, leave_out_extractions};
use furcate_engine::{Engine, FitProgress, Question, Readout};
use furcate_records::{LabelledRow, Table, check_new_file, write_whole};

use crate::call::{Notes, Output};
use crate::keywords::EvalFlags;

pub struct Labelled {
    pub table: Table,
    pub questions: Vec<Question>,
}

impl Labelled {
    fn read(self, notes: &Notes) -> Result<(Vec<Question>, Vec<LabelledRow>)> {
        let (questions, remarks) = leave_out_extractions(self.questions)?;
        remarks.into_iter().for_each(|remark| notes.warn(remark));
        let rows = self
            .table
            .labelled_rows(&questions, usize::MAX, |row| format!("row {row}"))?;
        Ok((questions, rows))
    }
}

pub fn evaluate(
    engine: &Engine,
    table: Labelled,
    flags: &EvalFlags,
    notes: &Notes,
) -> Result<Output> {
    let (questions, rows) = table.read(notes)?;
    let mut comparison =
        Comparison::new(flags.prompts.read(Readout::default())?, &questions, rows)?;
    let (total, mut findings) = (comparison.examples.len() as u64, Vec::new());
    for arm in comparison.arms(engine, &flags.readout)? {
        let progress = &mut |done| notes.step(&arm.name, done as u64, total);
        findings.extend(comparison.measure(&arm, "row", progress)?);
    }
    let lines = findings
        .iter()
        .map(|own| own.to_json(flags.accuracy, flags.prompts.min_probability));
    Output::json(&Vec::from_iter(lines))
}

pub fn fit(
    engine: &Engine,
    table: Labelled,
    out: &Path,
    force: bool,
    notes: &Notes,
) -> Result<Output> {
    check_new_file(out, &[], force)?;
    let (asked, rows) = table.read(notes)?;
    let (questions, (examples, _)) = (
        Vec::from_iter(asked.iter().flat_map(Question::parts)),
        examples(rows),
    );
    let fitted = engine.fit_heads(&questions, &examples, &mut |step| match step {
        FitProgress::Read(done) => notes.step("reading", done as u64, examples.len() as u64),
        FitProgress::Solved(done) => notes.step("solving", done as u64, questions.len() as u64),
        _ => {}
    })?;
    write_whole(out, fitted.heads.to_bytes())?;
    let lines = fitted
        .reports
        .iter()
        .zip(&questions)
        .map(|(report, own)| fit_json(report, own));
    Output::json(&Vec::from_iter(lines))
}
