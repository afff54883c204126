//! Tables. Python sends the cells of the columns that are read, each row as a JSON array.

use std::sync::Arc;

use anyhow::{Result, ensure};
use furcate_cli::answerer::{self, is_full_batch};
use furcate_core::json::Json;
use furcate_engine::{Question, QuestionKind};
use furcate_records::{AnswerColumns, Kind, Table};
use pyo3::prelude::*;
use serde_json::json;

use crate::call::{Call, Output};
use crate::failure::{detached, message};
use crate::labelled::Labelled;
use crate::process::Unforked;

/// A table's header, with the questions about it.
#[pyclass(frozen, module = "furcate._native")]
pub struct Columns {
    header: Vec<String>,
    text_columns: Vec<String>,
    pub questions: Vec<Question>,
}

#[derive(FromPyObject)]
enum Selection {
    /// One name, or several between commas.
    Listed(String),
    Each(Vec<String>),
}

#[pyclass(frozen, module = "furcate._native")]
pub struct Answerer {
    answerer: Unforked<Arc<answerer::Answerer>>,
    text_columns: Vec<String>,
}

#[pymethods]
impl Columns {
    #[new]
    fn new(py: Python, header: Vec<String>, column: Selection, questions: &str) -> PyResult<Self> {
        detached(py, || {
            let text_columns = match column {
                Selection::Listed(column) => without_rows(&header).listed(&column),
                Selection::Each(columns) => columns,
            };
            ensure!(
                !text_columns.is_empty(),
                "column is empty; name the one that holds the texts"
            );
            let questions = Question::all_from_json(&Json::parse(questions)?)?;
            Ok(Self {
                header,
                text_columns,
                questions,
            })
        })
    }

    /// Where the text is and, in a `labelled` table, after it the right answers.
    fn positions(&self, py: Python, labelled: bool) -> PyResult<Vec<usize>> {
        detached(py, || {
            let table = without_rows(&self.header);
            let read = if labelled {
                self.with_labels()
            } else {
                self.text_columns.clone()
            };
            read.iter().map(|name| Ok(table.position(name)?)).collect()
        })
    }

    /// The names and types of the columns that answers add.
    fn schema(&self, py: Python, marks_unsure: bool) -> PyResult<Vec<(String, &'static str)>> {
        let added = detached(py, || self.added(marks_unsure))?;
        let types = added.kinds.iter().map(|kind| match kind {
            Kind::Text => "text",
            Kind::List => "list",
            Kind::Number | Kind::Integer | Kind::LongInteger => "number",
            Kind::Date => "date",
            Kind::Flag => "flag",
        });
        Ok(added.names.iter().cloned().zip(types).collect())
    }
}

impl Columns {
    pub fn added(&self, marks_unsure: bool) -> Result<AnswerColumns> {
        let table = without_rows(&self.header);
        Ok(AnswerColumns::new(
            &self.questions,
            marks_unsure,
            &table,
            "the table".to_owned(),
        )?)
    }

    pub fn labelled(&self, rows: Vec<String>) -> Labelled {
        let table = with_rows(self.with_labels(), self.text_columns.len(), &rows);
        Labelled {
            table,
            questions: self.questions.clone(),
        }
    }

    fn with_labels(&self) -> Vec<String> {
        let labelled = self
            .questions
            .iter()
            .filter(|own| own.kind != QuestionKind::Extract);
        self.text_columns
            .iter()
            .chain(labelled.map(|own| &own.id))
            .cloned()
            .collect()
    }
}

impl Answerer {
    pub fn new(answerer: answerer::Answerer, columns: &Columns) -> Self {
        let text_columns = columns.text_columns.clone();
        Self {
            answerer: Unforked::new(Arc::new(answerer)),
            text_columns,
        }
    }
}

#[pymethods]
impl Answerer {
    /// Its result has the added cells of each row, and its notes count the rows that are done.
    fn answer(&self, rows: Vec<String>) -> Call {
        let (answerer, columns) = (self.answerer.clone(), self.text_columns.clone());
        Call::new(|notes| async move {
            let mut rows = with_rows(columns.clone(), columns.len(), &rows)
                .rows
                .peekable();
            let mut cells = Vec::new();
            while rows.peek().is_some() {
                let (mut texts, mut bytes) = (Vec::new(), 0);
                while !is_full_batch(texts.len(), bytes)
                    && let Some(row) = rows.next()
                {
                    let text = row?.text(&columns);
                    bytes += text.as_ref().map_or(0, String::len);
                    texts.push(text);
                }
                let (results, warning) = answerer.answer(&texts).await;
                let failed =
                    |error: furcate_core::Error| answerer.shown(&[], Some(message(&error.into())));
                cells.extend(
                    results
                        .into_iter()
                        .map(|own| own.unwrap_or_else(failed).cells.clone()),
                );
                warning.into_iter().for_each(|warning| notes.warn(warning));
                notes.send(json!({"rows": texts.len()}));
            }
            Output::json(&cells)
        })
    }
}

fn without_rows(header: &[String]) -> Table {
    with_rows(header.to_vec(), 0, &[])
}

fn with_rows(header: Vec<String>, text_count: usize, rows: &[String]) -> Table {
    let cells = |row: &String| match Json::parse(row)? {
        Json::Array(cells) => Ok(cells),
        // The reason that Python could not write the row.
        other => Err(furcate_core::Error::input(other.as_str()?)),
    };
    Table::of_rows(header, text_count, rows.iter().map(cells).collect())
}
