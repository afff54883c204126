//! Questions that the user does not write. Each function gives them as JSON.

use std::path::PathBuf;

use furcate_core::Result;
use furcate_engine::{Question, Request};
use furcate_records::LabelValues;
use furcate_tables::read_heads_questions;
use pyo3::prelude::*;

use crate::call::to_json;
use crate::failure::detached;
use crate::table::{empty_table, table_of};

/// Those that a file of heads was fitted for.
#[pyfunction]
pub fn questions_of_heads(py: Python, path: PathBuf) -> PyResult<String> {
    detached(py, || as_json(read_heads_questions(&path)?))
}

/// One whose options are the values in the column `labels`. Each of `rows` has only that cell.
#[pyfunction]
pub fn question_of_labels(
    py: Python,
    instructions: String,
    labels: String,
    rows: Vec<String>,
) -> PyResult<String> {
    detached(py, || {
        let mut values = LabelValues::new(&labels, &instructions);
        values.add(table_of(vec![labels.clone()], 0, &rows))?;
        as_json(vec![values.into_question()?])
    })
}

/// Where a column is in a header.
#[pyfunction]
pub fn column_position(py: Python, header: Vec<String>, column: String) -> PyResult<usize> {
    detached(py, || empty_table(&header).position(&column))
}

fn as_json(questions: Vec<Question>) -> Result<String> {
    to_json(&Request::new("", questions))
}
