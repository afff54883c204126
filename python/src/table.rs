//! Tables. Python sends the cells of the columns that are read, each row as a JSON array.

use std::sync::Arc;

use furcate_core::json::Json;
use furcate_core::{Error, Result};
use furcate_engine::{Question, QuestionKind};
use furcate_records::{AnswerColumns, Kind, Table};
use furcate_tables::internal::{self, TextBatch, low_label_mass_warning};
use pyo3::prelude::*;
use serde_json::json;

use crate::call::{Call, Output};
use crate::failure::{detached, message};
use crate::labelled::LabelledRows;
use crate::process::ForkSafe;

/// A table's header, with the questions about it.
#[pyclass(frozen, module = "furcate._native")]
pub struct Columns {
    header: Vec<String>,
    text_columns: Vec<String>,
    pub questions: Vec<Question>,
}

/// The columns that hold the text.
#[derive(FromPyObject)]
enum Selection {
    /// One name, or several between commas.
    Text(String),
    List(Vec<String>),
}

#[pyclass(frozen, module = "furcate._native")]
pub struct Answerer {
    answerer: ForkSafe<Arc<internal::Answerer>>,
    text_columns: Vec<String>,
}

#[pymethods]
impl Columns {
    #[new]
    fn new(py: Python, header: Vec<String>, column: Selection, questions: &str) -> PyResult<Self> {
        detached(py, || {
            let text_columns = match column {
                Selection::Text(column) => empty_table(&header).listed(&column),
                Selection::List(columns) => columns,
            };
            if text_columns.is_empty() {
                let message = "column is empty; name the one that holds the texts";
                return Err(Error::input(message));
            }
            Ok(Self {
                header,
                text_columns,
                questions: Question::all_from_json(&Json::parse(questions)?)?,
            })
        })
    }

    /// Where the text's columns are in the header.
    fn text_positions(&self, py: Python) -> PyResult<Vec<usize>> {
        detached(py, || self.positions(&self.text_columns))
    }

    /// The same, followed by the positions of the right answers.
    fn text_and_label_positions(&self, py: Python) -> PyResult<Vec<usize>> {
        detached(py, || self.positions(&self.text_and_label_columns()))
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
        let table = empty_table(&self.header);
        AnswerColumns::new(
            &self.questions,
            marks_unsure,
            &table,
            "the table".to_owned(),
        )
    }

    /// `rows` have the cells at the `text_and_label_positions`.
    pub fn labelled(&self, rows: &[String]) -> LabelledRows {
        LabelledRows {
            table: table_of(self.text_and_label_columns(), self.text_columns.len(), rows),
            questions: self.questions.clone(),
        }
    }

    fn positions(&self, names: &[String]) -> Result<Vec<usize>> {
        let table = empty_table(&self.header);
        names.iter().map(|name| table.position(name)).collect()
    }

    fn text_and_label_columns(&self) -> Vec<String> {
        let mut names = self.text_columns.clone();
        let table = empty_table(&self.header);
        for question in &self.questions {
            // Only an extraction may lack its column.
            if question.kind != QuestionKind::Extract || table.has(&question.id) {
                names.push(question.id.clone());
            }
        }
        names
    }
}

impl Answerer {
    pub fn new(answerer: internal::Answerer, columns: &Columns) -> Self {
        Self {
            answerer: ForkSafe::new(Arc::new(answerer)),
            text_columns: columns.text_columns.clone(),
        }
    }
}

#[pymethods]
impl Answerer {
    /// Its result has the added cells of each row, and its notes count the rows that are done.
    fn answer(&self, rows: Vec<String>) -> Call {
        let answerer = self.answerer.clone();
        let columns = self.text_columns.clone();
        Call::new(|notes| async move {
            let table = table_of(columns.clone(), columns.len(), &rows);
            let mut rows = table.rows.peekable();
            let mut cells_by_row = Vec::new();
            while rows.peek().is_some() {
                let mut batch = TextBatch::default();
                while !batch.is_full()
                    && let Some(row) = rows.next()
                {
                    batch.push(row?.text(&columns));
                }
                let answered = answerer.answer(&batch).await;
                for result in answered.results {
                    let answers = result.unwrap_or_else(|error| answerer.failed(message(&error)));
                    cells_by_row.push(answers.cells.clone());
                }
                if let Some(warning) =
                    low_label_mass_warning(answered.doubtful.as_slice(), "readout")
                {
                    notes.warn(warning);
                }
                notes.send(json!({"rows": batch.texts().len()}));
            }
            Output::json(&cells_by_row)
        })
    }
}

pub fn empty_table(header: &[String]) -> Table {
    table_of(header.to_vec(), 0, &[])
}

/// The first `text_count` columns hold the text.
pub fn table_of(header: Vec<String>, text_count: usize, rows: &[String]) -> Table {
    let cells = |row: &String| match Json::parse(row)? {
        Json::Array(cells) => Ok(cells),
        // Python could not write the row, and says why.
        reason => Err(Error::input(reason.as_str()?)),
    };
    Table::of_rows(header, text_count, rows.iter().map(cells).collect())
}
