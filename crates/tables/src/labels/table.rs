//! Reads the texts of a table with their right answers, as examples.

use std::collections::HashMap;
use std::path::Path;

use furcate_core::{Error, Result};
use furcate_engine::{
    Engine, Example, FitProgress, Fitted, Question, QuestionKind, check_examples,
};
use furcate_records::{LabelledRow, Table};

use crate::input::TableOptions;
use crate::prompts::question_parts;

/// The rows of a table that have a text and a right answer. Column Q holds the answers to
/// question Q.
#[derive(Clone, Debug)]
pub struct LabelledTable {
    pub(super) asked: Vec<Question>,
    pub(super) questions: Vec<Question>,
    pub(super) examples: Vec<Example>,
    /// Where each example came from, such as `line 3`.
    pub(super) places: Vec<String>,
}

/// Keeps the questions that have options, since only those have right answers to pick. `remark`
/// gets a sentence about each of the others.
pub fn leave_out_extractions(
    mut questions: Vec<Question>,
    mut remark: impl FnMut(String),
) -> Result<Vec<Question>> {
    let extracts = |question: &Question| question.kind == QuestionKind::Extract;
    if questions.iter().all(extracts) {
        let message = "extractions cannot be measured or fitted; ask a question with options";
        return Err(Error::input(message));
    }
    for question in questions.extract_if(.., |question| extracts(question)) {
        remark(format!("{} extracts, and is left out.", question.id));
    }
    Ok(questions)
}

impl LabelledTable {
    /// Reads the first `limit` rows, or all. The questions must have options.
    pub fn read(
        path: &Path,
        questions: &[Question],
        options: &TableOptions,
        limit: Option<usize>,
    ) -> Result<Self> {
        let source = options.source(path)?;
        let table = options.table(&source)?;
        let name = source.name();
        for question in questions {
            table.require(&question.id).map_err(|error| {
                error.at(format_args!(
                    "{name} needs the right answers to each question"
                ))
            })?;
        }
        let place = |line| format!("{name}, line {line}");
        let rows = table.labelled_rows(questions, limit.unwrap_or(usize::MAX), place)?;
        Ok(Self::of_rows(rows, questions, "line"))
    }

    /// The same for a table in memory, whose rows are known by their index.
    #[doc(hidden)]
    pub fn of_table(table: Table, questions: &[Question]) -> Result<Self> {
        let rows = table.labelled_rows(questions, usize::MAX, |index| format!("row {index}"))?;
        Ok(Self::of_rows(rows, questions, "row"))
    }

    fn of_rows(rows: Vec<LabelledRow>, questions: &[Question], unit: &str) -> Self {
        let places = rows
            .iter()
            .map(|row| format!("{unit} {}", row.line))
            .collect();
        let examples = rows
            .into_iter()
            .map(|row| Example::new(row.text, row.labels));
        Self {
            asked: questions.to_vec(),
            questions: question_parts(questions),
            examples: examples.collect(),
            places,
        }
    }

    /// The questions that the examples' labels are for. Each tag is a question of its own.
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
        let places = std::mem::take(&mut self.places);
        for (mut example, place) in examples.into_iter().zip(places) {
            if let Some(correction) = corrections.get(&example.text) {
                for (label, later_label) in example.labels.iter_mut().zip(&correction.labels) {
                    if later_label.is_some() {
                        *label = None;
                    }
                }
            }
            if example.labels.iter().any(Option::is_some) {
                self.examples.push(example);
                self.places.push(place);
            }
        }
        self.examples.extend(later.examples);
        self.places.extend(later.places);
    }

    /// Refuses examples that are too few to fit heads on, before any model is loaded.
    pub fn check_for_fit(&self) -> Result<()> {
        check_examples(&self.questions, &self.examples)
    }

    /// Fits an answer head for each of its [`questions`](Self::questions).
    pub fn fit_heads(
        &self,
        engine: &Engine,
        progress: &mut dyn FnMut(FitProgress),
    ) -> Result<Fitted> {
        engine.fit_heads(&self.questions, &self.examples, progress)
    }
}
