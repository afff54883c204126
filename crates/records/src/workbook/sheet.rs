//! One sheet. Only the cells that exist take memory, however far apart they lie.

use std::collections::{BTreeMap, BTreeSet};

use crate::cell::Cell;
use crate::form::Form;
use crate::header::{Line, TITLE_ROWS, cell_text, is_blank};
use crate::table::{Row, Table};

/// More empty columns in a row than this are left out: what follows them is a stray cell.
const WIDEST_GAP: u32 = 16;

/// A cell's row and column, counted from 0.
pub(super) type Position = (u32, u32);

pub(super) struct Sheet {
    pub name: String,
    /// By row, each cell with its column.
    rows: BTreeMap<u32, Vec<(u32, Cell)>>,
    used_columns: BTreeSet<u32>,
}

impl Sheet {
    pub fn new(name: String) -> Self {
        Self {
            name,
            rows: BTreeMap::new(),
            used_columns: BTreeSet::new(),
        }
    }

    /// A later cell replaces an earlier one at the same position.
    pub fn add(&mut self, (row, column): Position, cell: Cell) {
        if !is_blank(&cell.shown) {
            self.used_columns.insert(column);
            self.rows.entry(row).or_default().push((column, cell));
        }
    }

    /// The rows that may hold the header.
    pub fn first_lines(&self) -> Vec<Line> {
        let columns = self.columns();
        let lines = self.rows.iter().take(TITLE_ROWS).map(|(&row, cells)| Line {
            number: row as usize + 1,
            cells: with_empty_cells(&columns, cells.clone())
                .into_iter()
                .map(|cell| cell.shown)
                .collect(),
        });
        lines.collect()
    }

    /// The row with the index `header`, among those that exist, has the names.
    pub fn into_table(self, header: usize) -> Table {
        let columns = self.columns();
        let mut rows = self.rows.into_iter().skip(header);
        let names = rows
            .next()
            .map(|(_, cells)| with_empty_cells(&columns, cells))
            .unwrap_or_default();
        let names: Vec<String> = names.iter().map(|cell| cell_text(&cell.shown)).collect();
        let header = names.clone();
        let rows = rows.map(move |(row, cells)| {
            Ok(Row::of_cells(
                &names,
                row as usize + 1,
                with_empty_cells(&columns, cells),
            ))
        });
        Table::new(Form::Workbook, header, rows)
    }

    /// The columns that are used, and the narrow gaps between them.
    fn columns(&self) -> Vec<u32> {
        let mut columns: Vec<u32> = Vec::new();
        for &column in &self.used_columns {
            let next = columns.last().map_or(column, |last| last + 1);
            let first = if column - next <= WIDEST_GAP {
                next
            } else {
                column
            };
            columns.extend(first..=column);
        }
        columns
    }
}

/// A cell for each of `columns`.
fn with_empty_cells(columns: &[u32], cells: Vec<(u32, Cell)>) -> Vec<Cell> {
    let mut row = vec![Cell::text(String::new()); columns.len()];
    for (column, cell) in cells {
        row[columns.partition_point(|&other| other < column)] = cell;
    }
    row
}
