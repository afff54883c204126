//! The columns that answers add to a table.

use std::collections::HashSet;

use furcate_core::Result;
use furcate_core::json::Json;
use furcate_decide::{Answer, Question, QuestionKind, ValueFormat};

use crate::error::bail;
use crate::header::cell_text;
use crate::table::{Row, Table};

/// What stands between tags, where a cell holds no list.
pub(crate) const TAG_SEPARATOR: &str = "; ";

/// The columns that answers add to a table: some for each question, and `error`.
#[derive(Clone, Debug)]
pub struct AnswerColumns {
    /// Their names.
    pub names: Vec<String>,
    /// The types of their cells.
    pub kinds: Vec<Kind>,
    /// One for each question.
    pub(crate) questions: Vec<QuestionColumns>,
    /// The names of each question's options.
    pub(crate) options: Vec<Vec<String>>,
    folded_names: HashSet<String>,
    table_name: String,
}

/// Where one question's cells are among the added ones.
#[derive(Clone, Copy, Debug)]
pub(crate) struct QuestionColumns {
    /// Its probabilities follow.
    pub answer: usize,
    pub unsure: Option<usize>,
}

impl QuestionColumns {
    /// An answer may be empty, but it always has a probability beside it.
    pub fn is_answered(&self, cells: &[Json]) -> bool {
        cells[self.answer + 1] != Json::Null
    }

    pub fn is_unsure(&self, cells: &[Json]) -> bool {
        self.unsure
            .is_some_and(|index| cells[index] == Json::Bool(true))
    }
}

/// The type of a column's cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A string.
    Text,
    /// Strings.
    List,
    /// So many 32-bit floats. Only Parquet needs their number.
    Vector(usize),
    /// A float.
    Number,
    /// A whole number.
    Integer,
    /// One that a float may not hold.
    LongInteger,
    /// A day, as `2024-03-05`.
    Date,
    /// True or false.
    Flag,
}

fn folded(name: &str) -> String {
    name.trim().to_lowercase()
}

impl AnswerColumns {
    /// Refuses names that the table has, or that would appear twice.
    pub fn new(
        questions: &[Question],
        marks_unsure: bool,
        table: &Table,
        table_name: String,
    ) -> Result<Self> {
        let mut columns = Self::none(table_name);
        for question in questions {
            columns.add_question(question, marks_unsure)?;
        }
        columns.with_error_column(table)
    }

    /// One column that no question gives, and `error`.
    pub fn of_one(name: &str, kind: Kind, table: &Table, table_name: String) -> Result<Self> {
        let mut columns = Self::none(table_name);
        columns.add(name.to_owned(), kind)?;
        columns.with_error_column(table)
    }

    fn none(table_name: String) -> Self {
        Self {
            names: Vec::new(),
            kinds: Vec::new(),
            questions: Vec::new(),
            options: Vec::new(),
            folded_names: HashSet::new(),
            table_name,
        }
    }

    fn with_error_column(mut self, table: &Table) -> Result<Self> {
        self.add("error".to_owned(), Kind::Text)?;
        self.refuse_taken(table.header.iter())?;
        Ok(self)
    }

    fn add_question(&mut self, question: &Question, marks_unsure: bool) -> Result<()> {
        let id = &question.id;
        let answer = self.add(id.clone(), kind(question))?;
        if question.kind == QuestionKind::Tags {
            for tag in &question.options {
                self.add(format!("{id}_{}_probability", tag.name), Kind::Number)?;
            }
        } else {
            self.add(format!("{id}_probability"), Kind::Number)?;
        }
        let mut unsure = None;
        if marks_unsure {
            unsure = Some(self.add(format!("{id}_unsure"), Kind::Flag)?);
        }
        self.questions.push(QuestionColumns { answer, unsure });
        let names = question.options.iter().map(|option| option.name.clone());
        self.options.push(names.collect());
        Ok(())
    }

    /// Returns the new column's index.
    fn add(&mut self, name: String, kind: Kind) -> Result<usize> {
        if !self.folded_names.insert(folded(&name)) {
            bail!("two of the added columns would be named {name:?}; give the question another id");
        }
        self.names.push(name);
        self.kinds.push(kind);
        Ok(self.names.len() - 1)
    }

    /// Refuses a row that has one of the names. In JSON, each row has its own.
    pub fn check(&self, row: &Row) -> Result<()> {
        self.refuse_taken(row.cells.iter().map(|(name, _)| name))
    }

    /// The cells of a row. Without answers, they are empty.
    pub fn cells(&self, answers: &[Answer], error: Option<String>) -> Vec<Json> {
        let probability_cell = |probability: f64| Json::Number(format!("{probability:.6}"));
        let mut cells = Vec::new();
        for (answer, columns) in answers.iter().zip(&self.questions) {
            let kind = self.kinds[columns.answer];
            cells.push(answer_cell(answer, kind));
            if kind == Kind::List {
                cells.extend(answer.probabilities.iter().copied().map(probability_cell));
            } else {
                cells.push(probability_cell(answer.probability()));
            }
            if columns.unsure.is_some() {
                cells.push(Json::Bool(answer.unsure));
            }
        }
        cells.resize(self.names.len() - 1, Json::Null);
        cells.push(error.map_or(Json::Null, Json::String));
        cells
    }

    /// Whether a row's `cells` hold answers. One with an empty text or an error has none.
    pub fn is_answered(&self, cells: &[Json]) -> bool {
        if self.questions.is_empty() {
            return cells[0] != Json::Null;
        }
        self.questions
            .iter()
            .any(|columns| columns.is_answered(cells))
    }

    /// Whether any answer among a row's `cells` is marked as unsure.
    pub fn is_unsure(&self, cells: &[Json]) -> bool {
        self.questions
            .iter()
            .any(|columns| columns.is_unsure(cells))
    }

    /// How many of a row's unsure answers are expected to be wrong. Each tag counts by itself.
    pub(crate) fn doubt(&self, cells: &[Json]) -> f64 {
        let mut doubt = 0.0;
        for columns in &self.questions {
            let Some(unsure) = columns.unsure.filter(|_| columns.is_unsure(cells)) else {
                continue;
            };
            for cell in &cells[columns.answer + 1..unsure] {
                let probability: f64 = cell_text(cell).parse().unwrap_or(0.0);
                doubt += match self.kinds[columns.answer] {
                    Kind::List => probability.min(1.0 - probability),
                    _ => 1.0 - probability,
                };
            }
        }
        doubt
    }

    /// A row's cells as a line of a journal.
    pub fn to_line(cells: &[Json]) -> String {
        format!("{}\n", Json::Array(cells.to_vec()))
    }

    /// The cells of such a line.
    pub fn from_line(&self, line: &[u8]) -> Result<Vec<Json>> {
        match Json::parse(&String::from_utf8_lossy(line))? {
            Json::Array(cells) if cells.len() == self.names.len() => Ok(cells),
            other => Err(other.expected("a cell for each added column")),
        }
    }

    /// A cell for a table without lists. A vector is written as JSON.
    pub(crate) fn flat(cell: &Json) -> Json {
        let Json::Array(tags) = cell else {
            return cell.clone();
        };
        if let Some(Json::Number(_)) = tags.first() {
            return Json::String(cell.to_string());
        }
        Json::String(Vec::from_iter(tags.iter().map(cell_text)).join(TAG_SEPARATOR))
    }

    fn refuse_taken<'a>(&self, mut names: impl Iterator<Item = &'a String>) -> Result<()> {
        if let Some(name) = names.find(|name| self.folded_names.contains(&folded(name))) {
            let remedy = if self.questions.is_empty() {
                "rename it"
            } else {
                "rename it, or give the question another id"
            };
            bail!(
                "{} already has a column {name:?}; {remedy}",
                self.table_name
            );
        }
        Ok(())
    }
}

fn answer_cell(answer: &Answer, kind: Kind) -> Json {
    let text = |text: &str| Json::String(text.to_owned());
    match (kind, &answer.value) {
        (Kind::List, _) => Json::Array(answer.tags().into_iter().map(text).collect()),
        (Kind::Number, Some(digits)) => Json::Number(digits.clone()),
        (_, None) if answer.question.kind == QuestionKind::Extract => Json::Null,
        _ => text(answer.best()),
    }
}

fn kind(question: &Question) -> Kind {
    match (question.kind, question.format) {
        (QuestionKind::Tags, _) => Kind::List,
        (QuestionKind::Extract, ValueFormat::Number) => Kind::Number,
        (QuestionKind::Extract, ValueFormat::Date) => Kind::Date,
        _ => Kind::Text,
    }
}
