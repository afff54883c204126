//! Reads the texts of a table with their right answers, as examples.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use furcate_core::{Error, ErrorDetail, Result};
use furcate_engine::{Example, Question, QuestionKind};
use furcate_records::{LabelValues, LabelledRow, Source, Table, comparable_value};

use crate::input::TableOptions;
use crate::prompts::fitted_parts;

/// The rows of a table that have a text and a right answer. Column Q holds the answers to
/// question Q.
#[derive(Clone, Debug)]
pub struct LabelledTable {
    pub(super) asked: Vec<Question>,
    /// What is measured. The examples have a label for each.
    pub(super) parts: Vec<Part>,
    /// For each part, what a head is fitted on.
    pub(super) questions: Vec<Question>,
    pub(super) examples: Vec<Example>,
    /// One for each example.
    pub(super) details: Vec<RowDetails>,
    /// What the rows' numbers count: `line` in a file, and `row` in memory.
    pub(super) unit: &'static str,
}

/// A question, or one tag of it.
#[derive(Clone, Debug)]
pub(super) struct Part {
    pub question: Question,
    /// The id of the whole question.
    pub asked_id: String,
}

/// What is known of a row besides its example.
#[derive(Clone, Debug)]
pub(super) struct RowDetails {
    pub number: usize,
    /// For each part, the right value, if it is an extraction that has one.
    pub values: Vec<Option<String>>,
}

pub(super) fn is_extraction(question: &Question) -> bool {
    question.kind == QuestionKind::Extract
}

impl LabelledTable {
    /// Reads the first `limit` rows, or all. Only an extraction may lack its column.
    pub fn read(
        path: &Path,
        questions: &[Question],
        options: &TableOptions,
        limit: Option<usize>,
    ) -> Result<Self> {
        Self::of_source(&options.labelled_source(path)?, questions, options, limit)
    }

    /// Reads tables for one question, whose options are the values in the column `labels`. If they
    /// all say yes or no, it is a `noul`. The tables are [appended](Self::append) in order.
    pub fn read_asking(
        paths: &[PathBuf],
        instructions: &str,
        labels: &str,
        options: &TableOptions,
        limit: Option<usize>,
    ) -> Result<Self> {
        let mut values = LabelValues::new(labels, instructions);
        let mut sources = Vec::new();
        for path in paths {
            let mut source = options.labelled_source(path)?;
            source.keep()?;
            let table = options.table(&source)?;
            let needs_labels = |error: Error| {
                let error = error.at(format_args!("{} needs a column of labels", source.name()));
                error.with_detail(ErrorDetail::Settings(&["labels"]))
            };
            table.require(labels).map_err(needs_labels)?;
            // All rows count, so that a limit does not change the question.
            values.add(table)?;
            sources.push(source);
        }
        let questions = [values.into_question()?];
        let mut all = Self::of_rows(Vec::new(), &questions, "line");
        for source in &sources {
            all.append(Self::of_source(source, &questions, options, limit)?);
        }
        Ok(all)
    }

    /// As [`read`](Self::read), for a table in memory, whose rows are known by their index.
    #[doc(hidden)]
    pub fn of_table(table: Table, questions: &[Question]) -> Result<Self> {
        require_labels(&table, questions)?;
        let rows = table.labelled_rows(questions, usize::MAX, |index| format!("row {index}"))?;
        Ok(Self::of_rows(rows, questions, "row"))
    }

    fn of_source(
        source: &Source,
        questions: &[Question],
        options: &TableOptions,
        limit: Option<usize>,
    ) -> Result<Self> {
        let table = options.table(source)?;
        let name = source.name();
        require_labels(&table, questions).map_err(|error| {
            error.at(format_args!(
                "{name} needs the right answers to each question"
            ))
        })?;
        let place = |line| format!("{name}, line {line}");
        let rows = table.labelled_rows(questions, limit.unwrap_or(usize::MAX), place)?;
        Ok(Self::of_rows(rows, questions, "line"))
    }

    fn of_rows(rows: Vec<LabelledRow>, questions: &[Question], unit: &'static str) -> Self {
        let mut parts = Vec::new();
        for asked in questions {
            parts.extend(asked.parts().into_iter().map(|question| Part {
                question,
                asked_id: asked.id.clone(),
            }));
        }
        let mut examples = Vec::new();
        let mut details = Vec::new();
        for row in rows {
            examples.push(Example::new(row.text, row.labels));
            details.push(RowDetails {
                number: row.line,
                values: row.values,
            });
        }
        Self {
            asked: questions.to_vec(),
            parts,
            questions: fitted_parts(questions),
            examples,
            details,
            unit,
        }
    }

    /// The questions as they were given.
    pub fn asked(&self) -> &[Question] {
        &self.asked
    }

    /// The questions that the examples' labels are for. Each tag is a question of its own, and an
    /// extraction's is whether the text has the value.
    pub fn questions(&self) -> &[Question] {
        &self.questions
    }

    /// The texts, with their right answers.
    pub fn examples(&self) -> &[Example] {
        &self.examples
    }

    /// Adds the rows of a table with the same questions. Where both label the same text for a
    /// question, the `later` table's answer counts.
    pub fn append(&mut self, later: Self) {
        let corrections: HashMap<&String, &Example> = later
            .examples
            .iter()
            .map(|example| (&example.text, example))
            .collect();
        let examples = std::mem::take(&mut self.examples);
        let details = std::mem::take(&mut self.details);
        for (mut example, details) in examples.into_iter().zip(details) {
            if let Some(correction) = corrections.get(&example.text) {
                for (label, later_label) in example.labels.iter_mut().zip(&correction.labels) {
                    if later_label.is_some() {
                        *label = None;
                    }
                }
            }
            if example.labels.iter().any(Option::is_some) {
                self.examples.push(example);
                self.details.push(details);
            }
        }
        self.examples.extend(later.examples);
        self.details.extend(later.details);
    }

    /// Drops each label that an earlier row gives the same text, as a fit does. The same text gets
    /// the same answer, which is no more evidence. Returns how many rows had such a label.
    pub(super) fn leave_out_repeats(&mut self) -> usize {
        let mut seen = HashSet::new();
        let mut repeats = 0;
        let examples = std::mem::take(&mut self.examples);
        let details = std::mem::take(&mut self.details);
        for (mut example, details) in examples.into_iter().zip(details) {
            let text: Rc<str> = example.text.trim().into();
            let mut is_repeat = false;
            for (part, label) in example.labels.iter_mut().enumerate() {
                let value = details.values[part].as_deref().map(comparable_value);
                if label.is_some() && !seen.insert((text.clone(), part, *label, value)) {
                    *label = None;
                    is_repeat = true;
                }
            }
            repeats += usize::from(is_repeat);
            if example.labels.iter().any(Option::is_some) {
                self.examples.push(example);
                self.details.push(details);
            }
        }
        repeats
    }

    /// Drops the extractions that have no column. `remark` gets a sentence about each.
    pub fn leave_out_unlabelled_extractions(&mut self, remark: impl FnMut(String)) {
        let objection = |table: &Self, part: usize| {
            let id = &table.parts[part].asked_id;
            (!table.has_labels(part)).then(|| format!("{id} has no column, and is left out."))
        };
        self.leave_out_extractions(objection, remark);
    }

    pub(super) fn has_labels(&self, part: usize) -> bool {
        let mut labels = self.examples.iter().map(|example| example.labels[part]);
        labels.any(|label| label.is_some())
    }

    /// Drops each extraction to which there is an `objection`. The last question stays, so that
    /// its fault is reported as an error.
    pub(super) fn leave_out_extractions(
        &mut self,
        objection: impl Fn(&Self, usize) -> Option<String>,
        mut remark: impl FnMut(String),
    ) {
        let mut part = 0;
        while part < self.parts.len() && self.parts.len() > 1 {
            if is_extraction(&self.parts[part].question)
                && let Some(sentence) = objection(self, part)
            {
                remark(sentence);
                self.remove_part(part);
            } else {
                part += 1;
            }
        }
    }

    fn remove_part(&mut self, part: usize) {
        self.parts.remove(part);
        self.questions.remove(part);
        for (example, details) in self.examples.iter_mut().zip(&mut self.details) {
            example.labels.remove(part);
            details.values.remove(part);
        }
    }
}

/// Each question with options needs its column, and so does one question at least.
fn require_labels(table: &Table, questions: &[Question]) -> Result<()> {
    let has_column = |question: &Question| table.has(&question.id);
    let has_any = questions.iter().any(has_column);
    for question in questions {
        if !is_extraction(question) || has_column(question) || !has_any {
            table.require(&question.id)?;
        }
    }
    Ok(())
}
