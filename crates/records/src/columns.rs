//! The columns of a file that is written whole. Any row of JSON may bring new ones.

use std::collections::HashMap;

use furcate_core::json::Json;
use furcate_core::{Error, Result};

use crate::answer_columns::{AnswerColumns, Kind};
use crate::form::Form;
use crate::header::is_blank;
use crate::table::{Row, Table};

/// As many as a sheet holds. Every row has a place for each, so more would take quadratic time.
pub(crate) const MAX_COLUMNS: usize = 1 << 14;
/// A float holds every whole number of this many digits.
const EXACT_DIGITS: usize = 15;

/// A row, and the cells that its answers add.
pub(crate) struct AnsweredRow {
    pub row: Row,
    pub answers: Vec<Json>,
}

pub(crate) struct Columns {
    names: Vec<String>,
    /// The narrowest kind that holds each column's cells, once it has one.
    kinds: Vec<Option<Kind>>,
    /// By key, where rows are JSON objects. Other rows have a cell for each column, in order.
    positions: Option<HashMap<String, usize>>,
    added_count: usize,
}

impl Columns {
    pub fn new(table: &Table, added: &AnswerColumns) -> Self {
        let has_keys = table.form == Form::Json;
        Self {
            names: table.header.clone(),
            kinds: vec![None; table.header.len()],
            positions: has_keys.then(|| table.header.iter().cloned().zip(0..).collect()),
            added_count: added.names.len(),
        }
    }

    pub fn add(&mut self, row: &Row) -> Result<()> {
        for (index, (name, cell)) in row.cells.iter().enumerate() {
            if let Some(positions) = &mut self.positions
                && !positions.contains_key(name)
            {
                positions.insert(name.clone(), self.names.len());
                self.names.push(name.clone());
                self.kinds.push(None);
            }
            let column = self.position(index, name);
            self.kinds[column] = widened(self.kinds[column], cell);
        }
        if self.positions.is_some() && self.names.len() + self.added_count > MAX_COLUMNS {
            return Err(Error::limit(format!(
                "line {}: the rows' keys make more than {MAX_COLUMNS} columns; write .jsonl",
                row.line
            )));
        }
        Ok(())
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn kinds(&self) -> impl Iterator<Item = Kind> {
        self.kinds.iter().map(|kind| kind.unwrap_or(Kind::Text))
    }

    /// The column of the cell with this index and name, in a row that was added.
    pub fn position(&self, index: usize, name: &str) -> usize {
        self.positions
            .as_ref()
            .and_then(|positions| positions.get(name).copied())
            .unwrap_or(index)
    }

    /// The row with a cell for each column, in their order.
    pub fn with_every_cell(&self, mut answered: AnsweredRow) -> AnsweredRow {
        let mut cells = vec![(String::new(), Json::Null); self.names.len()];
        for (index, (name, cell)) in answered.row.cells.into_iter().enumerate() {
            let column = self.position(index, &name);
            cells[column] = (name, cell);
        }
        answered.row.cells = cells;
        answered
    }
}

fn widened(kind: Option<Kind>, cell: &Json) -> Option<Kind> {
    let of_cell = match cell {
        _ if is_blank(cell) => return kind,
        Json::Bool(_) => Kind::Flag,
        Json::Number(digits) if digits.contains(['.', 'e', 'E']) => Kind::Number,
        Json::Number(digits) if digits.len() <= EXACT_DIGITS => Kind::Integer,
        Json::Number(digits) if digits.parse::<i64>().is_ok() => Kind::LongInteger,
        _ => Kind::Text,
    };
    Some(match (kind.unwrap_or(of_cell), of_cell) {
        (before, now) if before == now => now,
        (Kind::Integer, wider @ (Kind::Number | Kind::LongInteger))
        | (wider @ (Kind::Number | Kind::LongInteger), Kind::Integer) => wider,
        _ => Kind::Text,
    })
}
