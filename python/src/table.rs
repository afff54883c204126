//! Tables. Python sends the cells of the columns that are read, each row as a JSON array.

use std::sync::Arc;

use furcate_core::json::Json;
use furcate_core::{Error, Result};
use furcate_engine::{Question, QuestionKind};
use furcate_records::{AnswerColumns, Kind, Table};
use furcate_tables::internal::{RowWork, TextAnswers, TextBatch, low_label_mass_warning};
use pyo3::prelude::*;
use serde_json::json;

use crate::call::{Call, Notes, Output};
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
    start: ForkSafe<Box<dyn Fn(Vec<String>) -> Call + Send + Sync>>,
}

#[pymethods]
impl Columns {
    #[new]
    fn new(
        py: Python,
        header: Vec<String>,
        column: Selection,
        questions: Option<&str>,
    ) -> PyResult<Self> {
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
                questions: match questions {
                    Some(questions) => Question::all_from_json(&Json::parse(questions)?)?,
                    None => Vec::new(),
                },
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

    /// Refuses a table that has the column `name`, or `error`.
    fn check_new(&self, py: Python, name: &str) -> PyResult<()> {
        detached(py, || self.added_one(name).map(drop))
    }

    /// The names and types of the columns that answers add.
    fn schema(&self, py: Python, marks_unsure: bool) -> PyResult<Vec<(String, &'static str)>> {
        let added = detached(py, || self.added(marks_unsure))?;
        let types = added.kinds.iter().map(|kind| match kind {
            Kind::Text => "text",
            Kind::List | Kind::Vector(_) => "list",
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

    pub fn added_one(&self, name: &str) -> Result<AnswerColumns> {
        AnswerColumns::of_one(
            name,
            Kind::Number,
            &empty_table(&self.header),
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
    /// Rows come with the cells of the text's columns, and then those of `other_column`.
    pub fn new(
        work: impl RowWork + 'static,
        columns: &Columns,
        other_column: Option<String>,
        added: AnswerColumns,
    ) -> Self {
        let text_count = columns.text_columns.len();
        let header = Vec::from_iter(columns.text_columns.iter().cloned().chain(other_column));
        let shared = Arc::new((work, added));
        let start = move |rows: Vec<String>| {
            let header = header.clone();
            let shared = shared.clone();
            Call::new(|notes| async move {
                let (work, added) = &*shared;
                answer_table(table_of(header, text_count, &rows), work, added, notes).await
            })
        };
        Self {
            start: ForkSafe::new(Box::new(start)),
        }
    }
}

#[pymethods]
impl Answerer {
    /// Its result has the added cells of each row, and its notes count the rows that are done.
    fn answer(&self, rows: Vec<String>) -> Call {
        (self.start)(rows)
    }
}

async fn answer_table(
    table: Table,
    work: &impl RowWork,
    added: &AnswerColumns,
    notes: Notes,
) -> Result<Output> {
    let mut remaining = table.rows.peekable();
    let mut cells_by_row = Vec::new();
    while remaining.peek().is_some() {
        let mut rows = Vec::new();
        let mut texts = TextBatch::default();
        while !texts.is_full()
            && let Some(row) = remaining.next()
        {
            let row = row?;
            texts.push(row.text(&table.text_columns));
            rows.push(row);
        }
        let answered = work.answer_rows(&rows, &texts).await;
        for result in answered.results {
            cells_by_row.push(match result {
                Ok(answers) => answers.cells.clone(),
                Err(error) => TextAnswers::failed(added, message(&error)).cells,
            });
        }
        if let Some(warning) = low_label_mass_warning(answered.doubtful.as_slice(), "readout") {
            notes.warn(warning);
        }
        notes.send(json!({"rows": rows.len()}));
    }
    Output::json(&cells_by_row)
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
