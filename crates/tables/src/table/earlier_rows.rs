//! Reads back the rows that a resumed file holds already, in step with those of the input.

use std::iter::Peekable;

use furcate_core::json::Json;
use furcate_core::{Error, Result};
use furcate_records::resume::Found;
use furcate_records::{AnswerColumns, Row, TableWriter};

use super::journal::Journal;
use crate::run::Tally;

type Rows = Box<dyn Iterator<Item = Result<Row>> + Send>;

pub(super) struct EarlierRows<'a> {
    /// What wrote the rows, unless the file is a journal.
    row_writer: Option<&'a TableWriter>,
    columns: &'a AnswerColumns,
    input_rows: Peekable<Rows>,
    /// Whether the file should have a header, and none was found so far.
    pub lacks_header: bool,
    pub tally: Tally,
}

impl<'a> EarlierRows<'a> {
    pub fn new(
        row_writer: Option<&'a TableWriter>,
        has_header: bool,
        columns: &'a AnswerColumns,
        input_rows: Rows,
    ) -> Self {
        Self {
            row_writer,
            columns,
            input_rows: input_rows.peekable(),
            lacks_header: has_header,
            tally: Tally::default(),
        }
    }

    /// Takes the lines since the last row. A cell with line breaks makes a row span several.
    pub fn read(&mut self, lines: &[u8], journal: &mut Journal) -> Result<Found> {
        if self.lacks_header
            && let Some(writer) = self.row_writer
        {
            if !writer.read_header_back(lines)? {
                return Ok(Found::Part);
            }
            self.lacks_header = false;
            return Ok(Found::Identified);
        }

        let row = match self.input_rows.peek() {
            Some(Ok(row)) => row,
            Some(Err(error)) => return Err(error.clone()),
            None => return Err(Error::input("the input has no row for this")),
        };
        let (cells, found) = match self.row_writer {
            Some(writer) => match writer.read_back(row, lines)? {
                Some(cells) => (cells, Found::Identified),
                None => return Ok(Found::Part),
            },
            None => (self.columns.from_line(lines)?, Found::Anonymous),
        };
        self.input_rows.next();
        let error_cell = cells.last();
        self.tally.add(error_cell != Some(&Json::Null));
        journal.add(&cells)?;
        Ok(found)
    }
}
